"""AAC in parts that are encoded apart and then only joined.

A frame's transform overlaps its neighbours', so a part must begin and end with a frame of silence. Its packets then
follow another part's with no click and no gap, and the packet that primes the codec is not needed.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from vox8.audio.compress import Codec
from vox8.audio.pcm import Samples

FRAME = 1024  # samples

_SIZE = np.dtype(">u4")  # as MP4 stores it


class AacPart(NamedTuple):
    """A file that holds its packets, and then the size of each."""

    path: Path
    frames: int

    @property
    def packet_bytes(self) -> int:
        return self.path.stat().st_size - self.frames * _SIZE.itemsize

    def packets(self) -> bytes:
        with self.path.open("rb") as file:
            return file.read(self.packet_bytes)

    def sizes(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.packet_bytes)
            return file.read()


def write_part(sink: IO[bytes], chunks: Iterable[Samples], rate: int, codec: Codec) -> None:
    """The chunks must add up to whole frames."""
    import av

    context, sizes, position = _open(rate, codec), list[int](), 0

    def encode(frame: Any) -> None:
        sizes.extend(sink.write(packet) for packet in context.encode(frame) if packet.pts >= 0)

    for chunk in filter(len, chunks):
        frame = av.AudioFrame.from_ndarray(chunk[None], "fltp", "mono")
        frame.sample_rate, frame.pts, position = rate, position, position + len(chunk)
        encode(frame)
    encode(None)
    assert len(sizes) * FRAME == position, "a part is not a whole number of frames"
    sink.write(np.array(sizes, _SIZE).tobytes())


def decoder_config(rate: int, codec: Codec) -> bytes:
    """The AudioSpecificConfig, which a decoder needs before any packet."""
    return bytes(_open(rate, codec).extradata)


def _open(rate: int, codec: Codec) -> Any:
    import av

    context: Any = av.CodecContext.create(codec.name, "w")
    context.sample_rate, context.layout, context.format, context.bit_rate = rate, "mono", "fltp", codec.bit_rate
    context.options = dict(codec.options)
    context.open()
    return context
