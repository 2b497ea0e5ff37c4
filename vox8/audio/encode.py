"""Samples to the bytes of each output format, as they are made. WAV and raw PCM need no PyAV."""

import struct
from collections.abc import Callable, Iterable
from contextlib import closing
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple

from vox8.audio.compress import Codec, Compressor, Gatherer
from vox8.audio.pcm import Samples, alaw, pcm16, ulaw
from vox8.errors import InvalidInput
from vox8.system.files import whole_file

_UNKNOWN_SIZE = 0xFFFFFFFF  # what players take for "until the stream ends"
# At their default effort these codecs are slower than the model. Our bit rates are high enough to need less search.
# Without its bit reservoir, an mp3 frame does not lean on the bytes of those before it.
_MP3 = Codec("mp3", "libmp3lame", 128_000, {"compression_level": "7", "reservoir": "0"}, in_pieces=True)
_OPUS = Codec("ogg", "libopus", 64_000, {"compression_level": "5"}, in_pieces=True)
_AAC = Codec("adts", "aac", 96_000, {"aac_coder": "fast"}, in_pieces=True)
_TELEPHONE_RATE = 8000
_RAW: dict[str, Callable[[Samples], bytes]] = {
    "pcm_s16le": pcm16,
    "pcm_f32le": lambda samples: samples.tobytes(),
    "pcm_mulaw": ulaw,
    "pcm_alaw": alaw,
}


class Format(NamedTuple):
    name: str
    media_type: str
    encoding: str
    extensions: tuple[str, ...] = ()
    codec: Codec | None = None
    default_rate: int | None = None  # where the model's own rate may not suit the format

    @property
    def in_pieces(self) -> bool:
        """Whether long audio is encoded faster through a `Gatherer`."""
        return bool(self.codec and self.codec.in_pieces)

    def at_bit_rate(self, bit_rate: int) -> "Format":
        assert self.codec
        return self._replace(codec=self.codec._replace(bit_rate=bit_rate))

    def nearest_rate(self, sample_rate: int) -> int:
        """The lowest rate that the format can hold with no loss, or else its highest."""
        rates = self._rates() or [sample_rate]
        return next((rate for rate in rates if rate >= sample_rate), rates[-1])

    def check_rate(self, sample_rate: int) -> None:
        if self.nearest_rate(sample_rate) != sample_rate:
            choices = ", ".join(map(str, self._rates()))
            raise InvalidInput(f"{self.name} cannot hold a sample_rate of {sample_rate}; choose from {choices}")

    def _rates(self) -> list[int]:
        """The sample rates that the format holds, or none if it holds any."""
        if not self.codec:
            return [self.default_rate] if self.default_rate else []
        import av

        return sorted(av.Codec(self.codec.name, "w").audio_rates or ())

    def encoder(self, sink: IO[bytes], sample_rate: int) -> "Compressor | _Pcm":
        self.check_rate(sample_rate)
        return Compressor(sink, sample_rate, self.codec) if self.codec else _Pcm(sink, sample_rate, self)

    def write(self, sink: IO[bytes], chunks: Iterable[Samples], sample_rate: int) -> None:
        with closing(self.encoder(sink, sample_rate)) as encoder:
            gatherer = Gatherer(sample_rate)
            for chunk in chunks:
                encoder.write(gatherer.feed(chunk) if self.in_pieces else chunk)
            encoder.write(gatherer.flush())

    def encode(self, chunks: Iterable[Samples], sample_rate: int) -> bytes:
        """A finished file."""
        file = BytesIO()
        self.write(file, chunks, sample_rate)
        return file.getvalue()

    def save(self, path: Path, chunks: Iterable[Samples], sample_rate: int) -> None:
        """Writes the file whole or not at all. A device or a named pipe is written in place."""
        with path.open("wb") if path.exists() and not path.is_file() else whole_file(path.resolve()) as file:
            self.write(file, chunks, sample_rate)


FORMATS = {
    each.name: each
    for each in (
        Format("wav", "audio/wav", "pcm_s16le", (".wav",)),
        Format("mp3", "audio/mpeg", "mp3", (".mp3",), _MP3),
        Format("opus", "audio/ogg", "opus", (".opus", ".ogg"), _OPUS, default_rate=48_000),
        Format("aac", "audio/aac", "aac", (".aac",), _AAC),
        Format("flac", "audio/flac", "flac", (".flac",), Codec("flac", "flac")),
        Format("pcm_s16le", "audio/pcm", "pcm_s16le", (".pcm", ".raw")),
        Format("pcm_f32le", "application/octet-stream", "pcm_f32le", (".f32",)),
        Format("ulaw_8000", "audio/basic", "pcm_mulaw", (".ulaw",), default_rate=_TELEPHONE_RATE),
        Format("alaw_8000", "audio/x-alaw-basic", "pcm_alaw", (".alaw",), default_rate=_TELEPHONE_RATE),
    )
}
# MP4's index is written last, so it needs a file that can be rewound.
FILE_FORMATS = FORMATS | {"m4a": Format("m4a", "audio/mp4", "aac", (".m4a",), _AAC._replace(container="ipod"))}


def format_of(path: Path) -> Format:
    for each in FILE_FORMATS.values():
        if path.suffix.lower() in each.extensions:
            return each
    known = " ".join(extension for each in FILE_FORMATS.values() for extension in each.extensions)
    raise InvalidInput(f"cannot tell a format from the name {path}; end it with one of {known}")


class Encoder:
    """Hands back the bytes that each chunk adds to a stream. They may be none, as codecs work in frames."""

    def __init__(self, audio_format: Format, sample_rate: int) -> None:
        self._pipe = _Pipe()
        self._writer = audio_format.encoder(self._pipe, sample_rate)

    def feed(self, samples: Samples) -> bytes:
        self._writer.write(samples)
        return self._pipe.drain()

    def finish(self) -> bytes:
        self._writer.close()
        return self._pipe.drain()


class _Pipe(BytesIO):
    def seekable(self) -> bool:
        return False

    def drain(self) -> bytes:
        written = self.getvalue()
        self.truncate(self.seek(0))
        return written


class _Pcm:
    """Writes raw PCM, G.711 or WAV. In a seekable file, `close` gives the WAV header the true length."""

    def __init__(self, sink: IO[bytes], sample_rate: int, audio_format: Format) -> None:
        self._sink, self._rate, self._format, self._size = sink, sample_rate, audio_format, 0
        if audio_format.name == "wav":
            sink.write(self._header(_UNKNOWN_SIZE))

    def write(self, samples: Samples) -> None:
        self._size += self._sink.write(_RAW[self._format.encoding](samples))

    def close(self) -> None:
        if self._format.name == "wav" and self._sink.seekable():
            self._sink.seek(0)
            self._sink.write(self._header(self._size))

    def _header(self, size: int) -> bytes:
        riff = struct.pack("<4sI4s", b"RIFF", min(size + 36, _UNKNOWN_SIZE), b"WAVE")
        mono_pcm16 = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, self._rate, 2 * self._rate, 2, 16)
        return riff + mono_pcm16 + struct.pack("<4sI", b"data", min(size, _UNKNOWN_SIZE))
