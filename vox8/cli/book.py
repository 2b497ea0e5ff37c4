"""Make an audiobook from an EPUB, Markdown or plain text file.

vox8 book novel.epub --list
vox8 book novel.epub --voice narrator -o novel.m4b
vox8 book novel.epub --voice narrator -o novel.m4b --verify --redo 1:02:03
vox8 book novel.txt --chapters 2-5 --format mp3 --subtitles vtt -o novel

Finished speech is kept in a work folder. The same command goes on after an interruption, and after an edit it speaks
only what changed.
"""

import argparse
import errno
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from vox8.book.formats import BOOK_FORMATS, M4B, Target
from vox8.cli import speaking
from vox8.cli.flags import add_option_flags, chosen_options
from vox8.errors import InvalidInput, StorageError
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions
from vox8.request import Segment
from vox8.settings import split_options
from vox8.system.signals import on_termination
from vox8.text.subtitles import timestamp, write_subtitles

if TYPE_CHECKING:
    from vox8.book.document import Book
    from vox8.book.layout import Entry
    from vox8.book.passages import Passage

_QUIETEST, _LOUDEST = -40, -12  # LUFS
_WITHOUT = ("fade_out", "gain_db", "priority", "text_format", "code_blocks", "actions")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT [-o FILE.m4b | -o FOLDER --format FORMAT | --list] [options]"
    parser.add_argument("input", type=Path, metavar="INPUT", help="An .epub, .md or .txt file.")
    parser.add_argument("-o", "--output", type=Path, metavar="PATH", help="An .m4b file, or a folder for chapters.")
    parser.add_argument("--format", choices=BOOK_FORMATS, help="Of a folder's files. Default: mp3.")
    parser.add_argument("--bit-rate", type=_kilobits, metavar="N", help="In kbit/s. Default: 64, or 32 for opus.")
    parser.add_argument("--loudness", type=_loudness, default=-18.0, metavar="LUFS", help="Or off. Default: -18.")
    parser.add_argument("--subtitles", choices=("srt", "vtt"), help="Also write subtitles beside each audio file.")
    parser.add_argument("--list", action="store_true", help="Show the chapters and their expected lengths, and stop.")
    parser.add_argument("--chapters", metavar="LIST", help="Such as 1,4-6,9-. All by default.")
    parser.add_argument("--title", help="In place of the book's own.")
    parser.add_argument("--author", help="In place of the book's own.")
    parser.add_argument("--cover", type=Path, metavar="FILE", help="A JPEG or PNG, in place of the book's own.")
    parser.add_argument(
        "--work", type=Path, metavar="FOLDER", help="The work folder. Default: NAME.work, by the output."
    )
    parser.add_argument(
        "--redo",
        action="append",
        default=[],
        metavar="TIME|WORDS",
        help="Retake the passage at 1:02:03 (in a folder, 3@12:05 for chapter 3), or those with these words.",
    )
    speaking.add_verify_flags(parser)
    speaking.add_source_flags(parser)
    add_option_flags(parser, AnySpeechOptions, AnyLoadOptions, without=_WITHOUT)


@on_termination()
def run(args: argparse.Namespace) -> int:
    from vox8.book.passages import chosen_chapters, language_of

    # Every mistake that can be found without the model is found before it loads.
    load_options, options = split_options(chosen_options(args), AnyLoadOptions, AnySpeechOptions)
    speaking.check_url(args, load_options)
    speaking.check_verify_flags(args)
    target = None if args.list else _target(args, AnySpeechOptions().updated(options).sample_rate)
    book = _read(args)
    language = language_of([block.text for chapter in book.chapters for block in chapter.blocks], book.language)
    options = {"language": language, "actions": "read", "code_blocks": "read"} | options
    planner = speaking.planner(args, load_options, options)
    numbers = chosen_chapters("1-" if args.chapters is None else args.chapters, len(book.chapters))
    chapters = {number: planner.chapter(book.chapters[number - 1].blocks) for number in numbers}
    if target is None:
        _list(book, chapters, AnySpeechOptions().updated(options).speed)
        return 0
    try:
        entries = _make(args, target, book, chapters, load_options, options)
    except KeyboardInterrupt:
        speaking.tell(f"vox8: stopped; the same command goes on from here, with the work in {target.work}")
        raise
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise StorageError(f"{error.strerror}; make room, and the same command goes on from here") from None
    return _report(args, target, entries)


def _target(args: argparse.Namespace, sample_rate: int | None) -> Target:
    if not args.output:
        raise InvalidInput("name the output with -o: a file such as book.m4b, or a folder for the chapters")
    target = Target.of(args.output, args.format, args.bit_rate, sample_rate, args.work)
    if target.kind == M4B:
        written = [target.path, *([target.path.with_suffix(f".{args.subtitles}")] if args.subtitles else [])]
    else:
        written = [target.path / f"01.{target.kind}" if target.path.is_dir() else target.path]
    speaking.check_destinations(written, [args.input, args.cover, args.reference_audio])
    return target


def _read(args: argparse.Namespace) -> "Book":
    from vox8.book.document import Cover, one_line
    from vox8.book.epub import MAX_COVER_BYTES
    from vox8.book.reader import read_book

    book = read_book(args.input, one_line(args.title or ""))
    book.author = one_line(args.author or book.author)
    if args.cover:
        with args.cover.open("rb") as file:
            data = file.read(MAX_COVER_BYTES + 1)
        book.cover, book.notes = Cover.of(data), []
        if not book.cover or len(data) > MAX_COVER_BYTES:
            raise InvalidInput(f"the cover {args.cover} is not a JPEG or PNG of up to {MAX_COVER_BYTES >> 20} MiB")
    return book


def _list(book: "Book", chapters: Mapping[int, Sequence["Passage"]], speed: float) -> None:
    lengths = {
        number: sum(each.lead + each.seconds / speed + each.pause for each in passages)
        for number, passages in chapters.items()
    }
    lines = [f"{book.title}, by {book.author}" if book.author else book.title]
    lines += [f"{number:4}  {_clock(lengths[number])}  {book.chapters[number - 1].title}" for number in lengths]
    lines += [f"      {_clock(sum(lengths.values()))}  expected in all"]
    encoding = sys.stdout.encoding or "utf-8"  # A pipe's may lack a title's letters.
    print("\n".join(lines).encode(encoding, "replace").decode(encoding))


def _make(
    args: argparse.Namespace,
    target: Target,
    book: "Book",
    chapters: Mapping[int, Sequence["Passage"]],
    load_options: Mapping[str, object],
    options: Mapping[str, object],
) -> list["Entry"]:
    from vox8.book.encoding import StretchEncoder
    from vox8.book.layout import lay_out
    from vox8.book.narrator import Narrator
    from vox8.book.outputs import FolderOutput, M4bOutput, remove_renamed
    from vox8.book.redo import is_time, key_at, passages_with
    from vox8.book.synthesis import BatchSynthesizer
    from vox8.book.track import Mastering
    from vox8.book.work import Position, WorkFolder

    passages, clip = [passage for each in chapters.values() for passage in each], speaking.read_clip(args)
    if not passages:
        raise InvalidInput("the chosen chapters have no words to speak")
    by_words = [each for wanted in args.redo if not is_time(wanted) for each in passages_with(wanted, passages)]
    with ExitStack() as stack:
        work = stack.enter_context(WorkFolder.opened(target.work))
        by_time = [key_at(wanted, work.timeline(), target.kind == M4B) for wanted in filter(is_time, args.redo)]
        # First, so that its workers start while the model loads.
        encoder = stack.enter_context(closing(StretchEncoder(work.encoded, sum(each.seconds for each in passages))))
        source = stack.enter_context(speaking.speech_source(args, load_options, options))
        narrator = Narrator(source, options, clip)
        synthesizer = BatchSynthesizer(narrator, work, speaking.proof_listener(args, load_options))
        for key in {*by_time, *map(narrator.key, by_words)}:
            work.discard(key)
        rate = narrator.options.sample_rate or target.format.nearest_rate(source.sample_rate)
        mastering = Mastering(rate, narrator.options.speed, args.loudness)
        output = (M4bOutput if target.kind == M4B else FolderOutput)(
            target.path, book, target.format, mastering, encoder
        )
        with speaking.progress_bar("Speaking", args.quiet) as bar, closing(synthesizer.speak(passages, bar)) as speech:
            entries = lay_out(chapters, speech, mastering, output)
        with speaking.progress_bar("Encoding", args.quiet) as bar:
            encoder.finish(bar)
        output.write()
        timeline = [Position(at.spoken.key, at.chapter, str(at.file.resolve()), at.start, at.end) for at in entries]
        if target.kind != M4B:
            remove_renamed(work.timeline(), timeline, len(book.chapters))
        work.keep_timeline(timeline)
    for file, group in groupby(entries, lambda entry: entry.file) if args.subtitles else ():
        cues = (Segment(each.spoken.passage.text, each.start, each.end) for each in group if each.end > each.start)
        write_subtitles(file.with_suffix(f".{args.subtitles}"), cues)
    for note in book.notes + synthesizer.notes:
        speaking.tell(f"vox8: {note}")
    return entries


def _report(args: argparse.Namespace, target: Target, entries: Sequence["Entry"]) -> int:
    """Lists what is still wrong, by the times that `--redo` takes. A passage that is left out makes the run fail."""
    faulty = [entry for entry in entries if entry.spoken.fault]
    for entry in faulty:
        chapter = "" if target.kind == M4B else f"{entry.chapter}@"
        speaking.tell(f"{chapter}{timestamp(entry.start)} {entry.spoken.fault}")
    if not args.quiet:
        seconds = sum({entry.file: entry.end for entry in entries}.values())
        new = sum(entry.spoken.is_new for entry in entries)
        count = len({entry.chapter for entry in entries})
        speaking.tell(
            f"{target.path}: {count} chapter{'s' * (count > 1)}, {_clock(seconds)}; "
            f"{new} of {len(entries)} passages {'spoken or heard' if args.verify else 'spoken'} now"
            + (f", {len(faulty)} to check or --redo" if faulty else "")
        )
    return int(any(entry.spoken.failure for entry in faulty))


def _clock(seconds: float) -> str:
    return timestamp(round(seconds)).partition(".")[0]


def _kilobits(text: str) -> int:
    if not (digits := text.lower().removesuffix("k")).isdecimal():
        raise argparse.ArgumentTypeError("give kbit/s, such as 64 or 64k")
    return int(digits)


def _loudness(text: str) -> float | None:
    with suppress(ValueError):
        if text == "off" or _QUIETEST <= float(text) <= _LOUDEST:
            return None if text == "off" else float(text)
    raise argparse.ArgumentTypeError(f"give LUFS from {_QUIETEST} to {_LOUDEST}, or off")
