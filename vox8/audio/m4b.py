"""Writes an M4B file (ISO 14496-12 with Apple's tags and chapter track) around AAC that is already encoded.

FFmpeg's muxer keeps an index entry for each packet in memory, 170,000 an hour, and takes them one Python call at a
time. Here the index is copied from the parts' files, so time and memory hardly depend on the length.
"""

import struct
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import IO, NamedTuple

from vox8.audio.aac_parts import FRAME, AacPart, decoder_config
from vox8.audio.compress import Codec

_MILLISECONDS = 1000  # the time scale of the movie and of the chapter track
_IDENTITY_MATRIX = struct.pack(">9I", 1 << 16, 0, 0, 0, 1 << 16, 0, 0, 0, 1 << 30)
_UNDETERMINED_LANGUAGE = 0x55C4
_TAG_ATOMS = {"title": "©nam", "album": "©alb", "artist": "©ART", "album_artist": "aART", "genre": "©gen"}
_TEXT, _JPEG, _PNG, _INTEGER = 1, 13, 14, 21  # the types of a tag's data
_AUDIOBOOK = b"\2"  # as a media kind
_MOST_NERO_CHAPTERS = 255


class ChapterMark(NamedTuple):
    title: str
    start: int  # in samples


class _Box(NamedTuple):
    """A box, as the pieces of its bytes. An `AacPart` among them stands for the sizes of its packets."""

    pieces: list[bytes | AacPart]
    size: int


def write_m4b(
    sink: IO[bytes],
    parts: Sequence[AacPart],
    rate: int,
    codec: Codec,
    chapters: Sequence[ChapterMark],
    tags: Mapping[str, str],
    cover: bytes | None,
) -> None:
    """The index comes first, so that a player can start on a file that is still arriving."""
    frames, sizes = sum(part.frames for part in parts), [part.packet_bytes for part in parts]
    length = frames * FRAME * _MILLISECONDS // rate
    starts = [round(chapter.start * _MILLISECONDS / rate) for chapter in chapters]
    titles = [_chapter_sample(chapter.title) for chapter in chapters]
    description = _aac_description(rate, 8 * sum(sizes) * _MILLISECONDS // length, decoder_config(rate, codec))

    def header(data_start: int) -> _Box:
        """The chapters' titles are one chunk at `data_start`, and each part is a chunk after it."""
        offsets = list(accumulate(sizes[:-1], initial=data_start + sum(map(len, titles))))
        audio = _sample_table(description, [(frames, FRAME)], [part.frames for part in parts], parts, offsets)
        lengths = [(1, end - start) for start, end in pairwise([*starts, length])]
        title_sizes = [struct.pack(">I", len(title)) for title in titles]
        text = _sample_table(_text_description(), lengths, [len(titles)], title_sizes, [data_start])
        audio_track = _box(
            "trak",
            _track_header(1, length, is_audio=True),
            _box("tref", _box("chap", struct.pack(">I", 2))),
            _media("soun", rate, frames * FRAME, _full_box("smhd", 0, 0, bytes(4)), audio),
        )
        text_media = _media("text", _MILLISECONDS, length, _text_header(), text)
        text_track = _box("trak", _track_header(2, length, is_audio=False), text_media)
        user_data = _box("udta", *_nero_chapters(chapters, starts), _metadata(tags, cover))
        movie = _box("moov", _movie_header(length), audio_track, text_track, user_data)
        brands = _box("ftyp", b"M4B ", bytes(4), b"M4B M4A mp42isom")
        data_header = struct.pack(">I4sQ", 1, b"mdat", 16 + sum(map(len, titles)) + sum(sizes))
        return _Box([*brands.pieces, *movie.pieces, data_header], brands.size + movie.size + len(data_header))

    for piece in (*header(header(0).size).pieces, *titles):  # Its size does not depend on the offsets.
        sink.write(piece.sizes() if isinstance(piece, AacPart) else piece)
    for part in parts:
        sink.write(part.packets())


def _box(kind: str, *contents: bytes | AacPart | _Box) -> _Box:
    pieces = [piece for each in contents for piece in (each.pieces if isinstance(each, _Box) else [each])]
    size = 8 + sum(4 * piece.frames if isinstance(piece, AacPart) else len(piece) for piece in pieces)
    return _Box([struct.pack(">I4s", size, kind.encode("latin-1")), *pieces], size)


def _full_box(kind: str, version: int, flags: int, *contents: bytes | AacPart | _Box) -> _Box:
    return _box(kind, struct.pack(">I", version << 24 | flags), *contents)


def _table(kind: str, layout: str, rows: Sequence[Sequence[int]]) -> _Box:
    return _full_box(kind, 0, 0, struct.pack(">I", len(rows)), b"".join(struct.pack(layout, *row) for row in rows))


def _movie_header(length: int) -> _Box:
    normal_rate, full_volume, next_track = 1 << 16, 1 << 8, 3
    fields = _MILLISECONDS, length, normal_rate, full_volume, _IDENTITY_MATRIX, next_track
    return _full_box("mvhd", 1, 0, struct.pack(">16xIQIH10x36s24xI", *fields))


def _track_header(number: int, length: int, is_audio: bool) -> _Box:
    """The chapter track is not enabled, or players would show it as subtitles."""
    fields = struct.pack(">16xI4xQ12xH2x36s8x", number, length, is_audio << 8, _IDENTITY_MATRIX)
    return _full_box("tkhd", 1, 3 if is_audio else 2, fields)


def _media(handler: str, time_scale: int, length: int, media_header: _Box, sample_table: _Box) -> _Box:
    in_this_file = _box("dinf", _full_box("dref", 0, 0, struct.pack(">I", 1), _full_box("url ", 0, 1)))
    return _box(
        "mdia",
        _full_box("mdhd", 1, 0, struct.pack(">16xIQH2x", time_scale, length, _UNDETERMINED_LANGUAGE)),
        _full_box("hdlr", 0, 0, struct.pack(">4x4s13x", handler.encode())),
        _box("minf", media_header, in_this_file, sample_table),
    )


def _sample_table(
    description: _Box,
    durations: Sequence[tuple[int, int]],  # runs of a count and a duration
    chunk_samples: Sequence[int],
    sizes: Sequence[bytes | AacPart],
    offsets: Sequence[int],
) -> _Box:
    return _box(
        "stbl",
        _full_box("stsd", 0, 0, struct.pack(">I", 1), description),
        _table("stts", ">II", durations),
        _table("stsc", ">III", [(chunk, count, 1) for chunk, count in enumerate(chunk_samples, 1)]),
        _full_box("stsz", 0, 0, struct.pack(">4xI", sum(chunk_samples)), *sizes),
        _table("co64", ">Q", [(offset,) for offset in offsets]),
    )


def _aac_description(rate: int, bit_rate: int, config: bytes) -> _Box:
    def descriptor(tag: int, body: bytes) -> bytes:
        return bytes([tag, len(body)]) + body

    # MPEG-4 audio, in an audio stream, with a buffer for the largest packet.
    decoder = descriptor(4, struct.pack(">BBxHII", 0x40, 0x15, 768, bit_rate, bit_rate) + descriptor(5, config))
    stream = descriptor(3, struct.pack(">Hx", 1) + decoder + descriptor(6, b"\2"))
    mono_16_bit = struct.pack(">6xH8xHH4xH2x", 1, 1, 16, rate if rate < 1 << 16 else 0)
    return _box("mp4a", mono_16_bit, _full_box("esds", 0, 0, stream))


def _text_description() -> _Box:
    return _box("text", struct.pack(">6xHI40x", 1, 1))  # QuickTime's, with no style


def _text_header() -> _Box:
    graphics = _full_box("gmin", 0, 0, struct.pack(">4H4x", 0x40, 0x8000, 0x8000, 0x8000))
    return _box("gmhd", graphics, _box("text", _IDENTITY_MATRIX))


def _chapter_sample(title: str) -> bytes:
    text = title.encode()
    return struct.pack(">H", len(text)) + text + struct.pack(">I4sI", 12, b"encd", 1 << 8)  # "it is UTF-8"


def _nero_chapters(chapters: Sequence[ChapterMark], starts: Sequence[int]) -> list[_Box]:
    """The list that some players read in place of the track. A part of it would hide the rest from them."""
    if len(chapters) > _MOST_NERO_CHAPTERS:
        return []
    titles = (chapter.title.encode()[:255].decode(errors="ignore").encode() for chapter in chapters)
    rows = (struct.pack(">QB", start * 10_000, len(title)) + title for start, title in zip(starts, titles, strict=True))
    return [_full_box("chpl", 1, 0, struct.pack(">4xB", len(chapters)), *rows)]


def _metadata(tags: Mapping[str, str], cover: bytes | None) -> _Box:
    items = [(_TAG_ATOMS[name], _TEXT, value.encode()) for name, value in tags.items()]
    items.append(("stik", _INTEGER, _AUDIOBOOK))
    if cover:
        items.append(("covr", _PNG if cover.startswith(b"\x89PNG") else _JPEG, cover))
    boxes = (_box(atom, _box("data", struct.pack(">I4x", kind), data)) for atom, kind, data in items)
    handler = _full_box("hdlr", 0, 0, struct.pack(">4x4s4s9x", b"mdir", b"appl"))
    return _full_box("meta", 0, 0, handler, _box("ilst", *boxes))
