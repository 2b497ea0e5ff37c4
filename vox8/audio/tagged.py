"""Compressed files with tags and a cover, as music players read them."""

import base64
import struct
from collections.abc import Iterable, Mapping
from contextlib import closing
from io import BytesIO
from typing import IO, Any

from vox8.audio.compress import Codec, Compressor, Gatherer
from vox8.audio.pcm import Samples

_FRONT_COVER = 3  # as a picture's type


def write_tagged(
    sink: IO[bytes], chunks: Iterable[Samples], rate: int, codec: Codec, tags: Mapping[str, str], cover: bytes | None
) -> None:
    with closing(_TaggedCompressor(sink, rate, codec, tags, cover)) as compressor:
        gatherer = Gatherer(rate)
        for chunk in chunks:
            compressor.write(gatherer.feed(chunk))
        compressor.write(gatherer.flush())


class _TaggedCompressor(Compressor):
    def __init__(self, sink: IO[bytes], rate: int, codec: Codec, tags: Mapping[str, str], cover: bytes | None) -> None:
        super().__init__(sink, rate, codec)
        self._container.metadata.update(tags)
        if cover and codec.container == "ogg":  # FFmpeg has no picture stream for Ogg.
            self._container.metadata["METADATA_BLOCK_PICTURE"] = _picture_comment(cover)
        elif cover:
            self._attach(cover)

    def _attach(self, cover: bytes) -> None:
        import av

        with av.open(BytesIO(cover), "r", format="png_pipe" if _is_png(cover) else "jpeg_pipe") as image:
            source: Any = image.streams.video[0]
            if not source.width:  # It is damaged, and the muxer would refuse the whole file.
                return
            stream: Any = self._container.add_stream_from_template(source)
        stream.disposition, stream.metadata["comment"] = av.stream.Disposition.attached_pic, "Cover (front)"
        packet = av.Packet(cover)
        packet.stream, packet.pts, packet.dts = stream, 0, 0
        self._container.mux(packet)


def _picture_comment(cover: bytes) -> str:
    """FLAC's picture block, with no description and no stated size."""
    kind = b"image/png" if _is_png(cover) else b"image/jpeg"
    block = struct.pack(">II", _FRONT_COVER, len(kind)) + kind + struct.pack(">20xI", len(cover)) + cover
    return base64.b64encode(block).decode()


def _is_png(image: bytes) -> bool:
    return image.startswith(b"\x89PNG")
