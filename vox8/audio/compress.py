"""FFmpeg's codecs. Those that are slower than a fast card encode long audio in pieces, side by side.

A piece's codec starts a little early and ends a little late, and those packets are dropped. Pieces begin at fixed
frames, so the bytes do not depend on how the audio arrives.
"""

import weakref
from collections import deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np

from vox8.audio.pcm import Samples
from vox8.system.cpus import usable_cpus

_PIECE_FRAMES, _EARLY_FRAMES, _LATE_FRAMES = 256, 16, 4
_PIECE_SECONDS = 6  # about, at 48 kHz
_THREADS = min(8, usable_cpus())  # More would only wait for the interpreter lock.
_NO_SAMPLES = np.zeros(0, np.float32)


class Codec(NamedTuple):
    container: str  # FFmpeg's names
    name: str
    bit_rate: int = 0
    options: Mapping[str, str] = {}
    in_pieces: bool = False  # A seam is no noisier than the frames around it.


class Gatherer:
    """Joins the chunks of long audio, up to a piece for each thread. Short audio is not held at all."""

    def __init__(self, sample_rate: int) -> None:
        self._piece = _PIECE_SECONDS * sample_rate
        self._held: list[Samples] = []
        self._size = self._passed = 0

    def feed(self, chunk: Samples) -> Samples:
        self._held.append(chunk)
        self._size += len(chunk)
        return self.flush() if self._size >= min(self._passed - self._piece, _THREADS * self._piece) else _NO_SAMPLES

    def flush(self) -> Samples:
        held, self._held, self._passed, self._size = self._held, [], self._passed + self._size, 0
        return np.concatenate(held) if held else _NO_SAMPLES


class _Piece:
    def __init__(self, context: Any, first: int, end: float) -> None:
        """A piece of the stream, with its own codec, that keeps the packets from `first` up to `end`."""
        self._context, self._first, self._end = context, first, end
        self._next = max(0, first - _EARLY_FRAMES)
        self._heard = self._next * context.frame_size, (end + _LATE_FRAMES) * context.frame_size

    @property
    def done(self) -> bool:
        return self._next >= self._end

    def encode(self, samples: Samples, position: int, last: bool) -> list[Any]:
        """The packets that `samples`, which start at `position` of the whole audio, add to this piece."""
        import av

        start, stop = max(position, self._heard[0]), int(min(position + len(samples), self._heard[1]))
        packets = []
        if start < stop:
            frame = av.AudioFrame.from_ndarray(samples[None, start - position : stop - position], "flt", "mono")
            frame.sample_rate, frame.pts = self._context.sample_rate, start
            packets += self._context.encode(frame)
        if last or stop == self._heard[1]:
            packets += self._context.encode(None)
        numbered, self._next = enumerate(packets, self._next), self._next + len(packets)
        return [packet for number, packet in numbered if self._first <= number < self._end]


class Compressor:
    def __init__(self, sink: IO[bytes], sample_rate: int, codec: Codec) -> None:
        import av

        # Left alone, FFmpeg holds back a buffer of bytes, and Ogg a second of audio.
        live = {"flush_packets": "1"} | ({"page_duration": "20000"} if codec.container == "ogg" else {})
        self._container = av.open(sink, "w", format=codec.container, container_options={} if sink.seekable() else live)
        # An open container is in a reference cycle, so a cancelled stream's codec would wait for the collector.
        self._close_if_abandoned = weakref.finalize(self, self._container.close)
        self._stream: Any = self._container.add_stream(
            codec.name, sample_rate, dict(codec.options), layout="mono", bit_rate=codec.bit_rate
        )
        self._stream.codec_context.open()
        self._codec, self._position = codec, 0
        self._end = _PIECE_FRAMES if codec.in_pieces else np.inf  # of the latest piece
        self._pieces = deque([_Piece(self._stream.codec_context, 0, self._end)])

    def write(self, samples: Samples) -> None:
        if len(samples):
            self._encode(samples, last=False)

    def close(self) -> None:
        self._close_if_abandoned.detach()
        self._encode(_NO_SAMPLES, last=True)
        self._container.close()

    def _encode(self, samples: Samples, last: bool) -> None:
        start, self._position = self._position, self._position + len(samples)
        while (self._end - _EARLY_FRAMES) * self._stream.frame_size < self._position:
            first, self._end = int(self._end), self._end + _PIECE_FRAMES
            self._pieces.append(_Piece(self._new_context(), first, self._end))
        encode = partial(_Piece.encode, samples=samples, position=start, last=last)
        if len(self._pieces) == 1:
            results = [encode(self._pieces[0])]
        else:
            with ThreadPoolExecutor(_THREADS) as pool:
                results = list(pool.map(encode, self._pieces))
        # Only now, as muxing gives up the interpreter lock for each packet and would have to win it back.
        for packets in results:
            for packet in packets:
                packet.stream = self._stream
            self._container.mux(packets)
        while self._pieces and self._pieces[0].done:
            self._pieces.popleft()

    def _new_context(self) -> Any:
        import av

        context: Any = av.CodecContext.create(self._codec.name, "w")
        for field in ("sample_rate", "layout", "format", "bit_rate", "time_base"):
            setattr(context, field, getattr(self._stream.codec_context, field))
        context.options = dict(self._codec.options)
        context.open()
        return context
