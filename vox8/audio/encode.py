"""Samples to the bytes of each output format, as they are made. WAV and raw PCM need no PyAV."""

import struct
from collections.abc import Iterable
from contextlib import closing
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple, Protocol, cast

from vox8.audio.compress import Codec, Compressor, gathered
from vox8.audio.pcm import pcm16
from vox8.errors import InvalidInput
from vox8.files import draft_of, replace_file
from vox8.runner import Samples

_UNKNOWN_SIZE = 0xFFFFFFFF  # what players take for "until the stream ends"
# At their default effort these codecs are slower than the model. Our bit rates are high enough to need less search.
# Without its bit reservoir, an mp3 frame does not lean on the bytes of those before it.
_MP3 = Codec("mp3", "libmp3lame", 128_000, {"compression_level": "7", "reservoir": "0"}, in_pieces=True)
_OPUS = Codec("ogg", "libopus", 64_000, {"compression_level": "5"}, in_pieces=True)
_AAC = Codec("adts", "aac", 96_000, {"aac_coder": "fast"})


class Encoder(Protocol):
    def write(self, samples: Samples) -> None: ...

    def close(self) -> None:
        """Ends the audio. In a seekable file, the header then states the true length."""


class Format(NamedTuple):
    name: str
    media_type: str
    encoding: str
    extensions: tuple[str, ...] = ()
    codec: Codec | None = None
    default_rate: int | None = None  # where the model's own rate may not suit the format

    @property
    def in_pieces(self) -> bool:
        """Whether long audio is encoded faster if it is `gathered`."""
        return bool(self.codec and self.codec.in_pieces)

    def nearest_rate(self, sample_rate: int) -> int:
        """The lowest rate that the format can hold with no loss, or else its highest."""
        rates = self._rates() or [sample_rate]
        return next((rate for rate in rates if rate >= sample_rate), rates[-1])

    def check_rate(self, sample_rate: int) -> None:
        if self.nearest_rate(sample_rate) != sample_rate:
            choices = ", ".join(map(str, self._rates()))
            raise InvalidInput(f"{self.name} cannot hold a sample_rate of {sample_rate}; choose from {choices}")

    def _rates(self) -> list[int]:
        """None are listed for a format that holds any."""
        if not self.codec:
            return []
        import av

        return sorted(av.Codec(self.codec.name, "w").audio_rates or ())

    def encoder(self, sink: IO[bytes], sample_rate: int) -> Encoder:
        self.check_rate(sample_rate)
        if self.codec:
            return Compressor(sink, sample_rate, self.codec)
        return _Wav(sink, sample_rate) if self.name == "wav" else _Raw(sink, self.encoding)

    def write(self, sink: IO[bytes], chunks: Iterable[Samples], sample_rate: int) -> None:
        with closing(self.encoder(sink, sample_rate)) as encoder:
            for chunk in gathered(chunks, sample_rate) if self.in_pieces else chunks:
                encoder.write(chunk)

    def encode(self, chunks: Iterable[Samples], sample_rate: int) -> bytes:
        """A finished file."""
        file = BytesIO()
        self.write(file, chunks, sample_rate)
        return file.getvalue()

    def save(self, path: Path, chunks: Iterable[Samples], sample_rate: int) -> None:
        """Writes the file whole or not at all. A device or a named pipe is written in place."""
        if path.exists() and not path.is_file():
            with path.open("wb") as device:
                return self.write(device, chunks, sample_rate)
        path = path.resolve()  # through a link, not over it
        with draft_of(path) as draft:
            with draft.open("xb") as file:
                self.write(file, chunks, sample_rate)
            replace_file(draft, path)
        return None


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
    )
}


def format_of(path: Path) -> Format:
    for each in FORMATS.values():
        if path.suffix.lower() in each.extensions:
            return each
    known = " ".join(extension for each in FORMATS.values() for extension in each.extensions)
    raise InvalidInput(f"cannot tell a format from the name {path}; end it with one of {known}")


class StreamEncoder:
    """Hands back the bytes that each chunk adds. They may be none, as codecs work in frames."""

    def __init__(self, audio_format: Format, sample_rate: int) -> None:
        self._pipe = _Pipe()
        self._encoder = audio_format.encoder(cast(IO[bytes], self._pipe), sample_rate)

    def feed(self, samples: Samples) -> bytes:
        self._encoder.write(samples)
        return self._pipe.drain()

    def finish(self) -> bytes:
        self._encoder.close()
        return self._pipe.drain()


class FileEncoder:
    """Holds the bytes until the end, so that the header can state the length."""

    def __init__(self, audio_format: Format, sample_rate: int) -> None:
        self._file = BytesIO()
        self._encoder = audio_format.encoder(self._file, sample_rate)

    def feed(self, samples: Samples) -> int:
        """Returns the size so far."""
        self._encoder.write(samples)
        return self._file.tell()

    def finish(self) -> bytes:
        self._encoder.close()
        return self._file.getvalue()


class _Pipe:
    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def seekable(self) -> bool:
        return False

    def write(self, piece: bytes) -> int:
        self._pieces.append(piece)
        return len(piece)

    def drain(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


class _Raw:
    def __init__(self, sink: IO[bytes], encoding: str) -> None:
        self._sink, self._floats = sink, encoding == "pcm_f32le"

    def write(self, samples: Samples) -> None:
        self._sink.write(samples.tobytes() if self._floats else pcm16(samples))

    def close(self) -> None:
        pass


class _Wav:
    def __init__(self, sink: IO[bytes], sample_rate: int) -> None:
        self._sink, self._rate, self._size = sink, sample_rate, 0
        sink.write(self._header(_UNKNOWN_SIZE))

    def write(self, samples: Samples) -> None:
        self._size += self._sink.write(pcm16(samples))

    def close(self) -> None:
        if self._sink.seekable():
            self._sink.seek(0)
            self._sink.write(self._header(self._size))

    def _header(self, size: int) -> bytes:
        riff = struct.pack("<4sI4s", b"RIFF", min(size + 36, _UNKNOWN_SIZE), b"WAVE")
        mono_pcm16 = struct.pack("<4sIHHIIHH", b"fmt ", 16, 1, 1, self._rate, 2 * self._rate, 2, 16)
        return riff + mono_pcm16 + struct.pack("<4sI", b"data", min(size, _UNKNOWN_SIZE))
