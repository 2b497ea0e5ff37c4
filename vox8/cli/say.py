"""Speak text into a file or a pipe.

vox8 say "Hello world." -o hello.wav
vox8 say -f chapter.txt --voice narrator -o chapter.mp3 --srt chapter.srt
vox8 say "Hello." --reference-audio me.wav --reference-text "What the clip says." -o me.flac
vox8 say -f reply.md --dry-run
vox8 say -f film.srt --voice narrator -o film.m4a
echo "Hello." | vox8 say --url http://127.0.0.1:8080 | aplay
"""

import argparse
import sys
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from vox8.audio.encode import FILE_FORMATS, FORMATS, Encoder, format_of
from vox8.audio.pcm import Samples
from vox8.cli import say_passages, speaking, word_subtitles
from vox8.cli.flags import add_option_flags, chosen_options
from vox8.errors import InvalidInput
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions
from vox8.request import Request
from vox8.settings import split_options
from vox8.system.files import utf8_text
from vox8.system.signals import on_termination
from vox8.text.subtitles import write_subtitles

if TYPE_CHECKING:
    from vox8.book.joined import JoinedSpeech
    from vox8.cli.remote import RemoteSpeech
    from vox8.engine.speech import Speech

_STANDARD_STREAM = Path("-")
_NOT_PROSE = {".epub": "an EPUB book, for `vox8 book`", ".pdf": "a PDF", ".docx": "a Word file"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [TEXT | -f FILE] [-o FILE] [options]"
    source = parser.add_mutually_exclusive_group()
    source.add_argument("text", nargs="?", help="What to say. Standard input by default.")
    source.add_argument("-f", "--file", type=Path, help="A UTF-8 text file to read out, or .srt or .vtt to dub.")
    parser.add_argument(
        "-o", "--output", type=Path, default=_STANDARD_STREAM, metavar="FILE", help="Standard output by default."
    )
    parser.add_argument(
        "--format",
        type=lambda name: "pcm_s16le" if name == "pcm" else name,
        choices=FILE_FORMATS,
        help="By default the one that the output's extension names, or wav on a pipe. pcm is short for pcm_s16le.",
    )
    parser.add_argument("--srt", "--subtitles", type=Path, metavar="FILE", help="Also write subtitles: .srt or .vtt.")
    parser.add_argument("--word-times", action="store_true", help="Make a subtitle of each word, timed by Whisper.")
    parser.add_argument("--aligner", metavar="MODEL", help="That Whisper's folder or hub id, or none for estimates.")
    parser.add_argument(
        "--dry-run", action="store_true", help="Print the segments as the model would get them, and load no weights."
    )
    say_passages.add_arguments(parser)
    speaking.add_source_flags(parser)
    add_option_flags(parser, AnySpeechOptions, AnyLoadOptions)


@on_termination()
def run(args: argparse.Namespace) -> int:
    # Every mistake that can be found without the model is found before it loads.
    load_options, options = split_options(chosen_options(args), AnyLoadOptions, AnySpeechOptions)
    if args.dry_run:
        return _dry_run(args, load_options | options)
    piped = args.output == _STANDARD_STREAM
    audio_format = FILE_FORMATS[args.format or "wav"] if args.format or piped else format_of(args.output)
    if rate := AnySpeechOptions().updated(options).sample_rate or audio_format.default_rate:
        audio_format.check_rate(rate)
        options["sample_rate"] = rate
    if piped and sys.stdout.isatty():
        raise InvalidInput("name an output file with -o, or pipe the audio to a player")
    if audio_format.name not in FORMATS and (piped or (args.output.exists() and not args.output.is_file())):
        raise InvalidInput(f"{audio_format.name} cannot go to a pipe; name a file, or choose aac")
    speaking.check_url(args, load_options)
    written = [path for path in (args.output, args.srt) if path not in (None, _STANDARD_STREAM)]
    speaking.check_destinations(written, [args.file, args.reference_audio])
    in_passages, clip = say_passages.is_wanted(args), speaking.read_clip(args)
    word_subtitles.check_flags(args, in_passages)
    request = Request(_read_text(args), options, clip, allow_paths=True, whole=not piped)

    with ExitStack() as stack:
        speech: Speech | RemoteSpeech | JoinedSpeech
        if in_passages:
            speech = say_passages.open_speech(args, request, load_options, stack)
        elif args.url:
            from vox8.cli import remote

            pcm16 = audio_format.encoding == "pcm_s16le"
            speech = remote.RemoteSpeech(remote.Server(args.url), request, pcm16, args.word_times)
            word_times = speech.timed.copy
            stack.enter_context(closing(speech)).wait()
        else:
            from vox8.engine.engine import Engine

            speech = stack.enter_context(Engine(args.model, **load_options)).submit(request)
            if args.word_times:
                word_times = word_subtitles.follow(speech, args, load_options, request.whole, stack).wait
        stack.callback(speech.close)
        chunks = stack.enter_context(closing(_with_progress_bar(speech, args.quiet)))
        if piped:
            _pipe(chunks, Encoder(audio_format, speech.sample_rate))
        else:
            audio_format.save(args.output, chunks, speech.sample_rate)
        cues = word_subtitles.cues(word_times()) if args.word_times else speech.segments
    if speech.style:
        print(f"vox8: Taken as a style, and not spoken: {speech.style}", file=sys.stderr)
    for note in speech.notes:
        speaking.tell(f"vox8: {note}")
    if args.srt:
        write_subtitles(args.srt, cues)
    if not (args.quiet or piped):
        print(f"{args.output}: {audio_format.name}, {speech.sample_rate} Hz, seed {speech.seed}", file=sys.stderr)
    return 0


def _dry_run(args: argparse.Namespace, options: dict[str, object]) -> int:
    from vox8.voices.dry_run import PlannedSegment, dry_run

    if args.url:
        raise InvalidInput("--dry-run cannot go with --url: it works from this machine's voices")
    if args.reference_audio:
        options["voice"] = str(args.reference_audio.absolute())
    texts = [_read_text(args)]
    if say_passages.is_dubbing(args):
        from vox8.book.cues import read_cues

        texts = [cue.text for cue in read_cues(texts[0], args.file) if cue.text]
    for item in (item for text in texts for item in dry_run(text, args.model, **options)):
        if isinstance(item, PlannedSegment):
            print(f"[voice:{item.voice}] {f'({item.style})' if item.style else ''}{item.spoken}")
        else:
            print(f"[pause:{item.seconds:g}s]")
    return 0


def _read_text(args: argparse.Namespace) -> str:
    text: str | None = args.text
    if text is None or text == "-":
        file = None if args.file == _STANDARD_STREAM else args.file
        if not (file or args.file or text) and sys.stdin.isatty():
            raise InvalidInput("give the text as an argument, with --file or on standard input")
        if file and (kind := _NOT_PROSE.get(file.suffix.lower())):
            raise InvalidInput(f"{file} is {kind}, and say reads only plain text, Markdown, HTML, SSML and subtitles")
        text = utf8_text(file.read_bytes() if file else sys.stdin.buffer.read(), file or "the input")
    if not text.strip():
        raise InvalidInput("the text is empty")
    return text


def _with_progress_bar(speech: "Speech | RemoteSpeech | JoinedSpeech", quiet: bool) -> Generator[Samples, None, None]:
    from tqdm import tqdm

    layout = "{percentage:3.0f}%|{bar}| {desc} [{elapsed}<{remaining}]"
    seconds = 0.0
    # `disable=None` draws on a terminal only, and `delay` keeps short work free of a bar.
    with tqdm(total=1.0, bar_format=layout, disable=quiet or None, delay=1, leave=False, miniters=0) as bar:
        for chunk in speech:
            yield chunk
            seconds += len(chunk) / speech.sample_rate
            bar.set_description_str(f"{seconds:.0f} s of audio", refresh=False)
            bar.update(speech.progress - bar.n)


def _pipe(chunks: Iterable[Samples], encoder: Encoder) -> None:
    out = sys.stdout.buffer
    for chunk in chunks:
        out.write(encoder.feed(chunk))
        out.flush()
    out.write(encoder.finish())
    out.flush()
