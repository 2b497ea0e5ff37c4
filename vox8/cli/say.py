"""Speak text into a file or a pipe.

vox8 say "Hello world." -o hello.wav
vox8 say -f chapter.txt --voice narrator -o chapter.mp3 --srt chapter.srt
vox8 say "Hello." --reference-audio me.wav --reference-text "What the clip says." -o me.flac
vox8 say -f reply.md --dry-run
echo "Hello." | vox8 say --url http://127.0.0.1:8080 | aplay
"""

import argparse
import os
import sys
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from vox8.audio.encode import FORMATS, Encoder, format_of
from vox8.audio.pcm import Samples
from vox8.cli.flags import add_model_flag, add_option_flags, chosen_options
from vox8.errors import InvalidInput
from vox8.models.registry import DEFAULT_MODEL, AnyLoadOptions, AnySpeechOptions
from vox8.request import Request
from vox8.settings import split_options
from vox8.system.files import utf8_text
from vox8.system.signals import on_termination

if TYPE_CHECKING:
    from vox8.cli.remote import RemoteSpeech
    from vox8.engine.speech import Speech
    from vox8.request import Segment

_STANDARD_STREAM = Path("-")
_NOT_PROSE = {
    ".srt": "subtitles",
    ".vtt": "subtitles",
    ".epub": "an EPUB book",
    ".pdf": "a PDF",
    ".docx": "a Word file",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [TEXT | -f FILE] [-o FILE] [options]"
    source = parser.add_mutually_exclusive_group()
    source.add_argument("text", nargs="?", help="What to say. Standard input by default.")
    source.add_argument("-f", "--file", type=Path, help="A UTF-8 text file to read out.")
    parser.add_argument(
        "-o", "--output", type=Path, default=_STANDARD_STREAM, metavar="FILE", help="Standard output by default."
    )
    parser.add_argument(
        "--format",
        type=lambda name: "pcm_s16le" if name == "pcm" else name,
        choices=FORMATS,
        help="By default the one that the output's extension names, or wav on a pipe. pcm is short for pcm_s16le.",
    )
    parser.add_argument("--srt", type=Path, metavar="FILE", help="Also write subtitles, one for each segment.")
    parser.add_argument("--reference-audio", type=Path, metavar="FILE", help="A clip of a voice that you may clone.")
    parser.add_argument("-q", "--quiet", action="store_true", help="No progress bar and no summary.")
    parser.add_argument(
        "--dry-run", action="store_true", help="Print the segments as the model would get them, and load no weights."
    )
    add_model_flag(parser)
    parser.add_argument("--url", help="Use a running `vox8 serve` and load no model. VOXCPM_API_KEY holds its key.")
    add_option_flags(parser, AnySpeechOptions, AnyLoadOptions)


@on_termination()
def run(args: argparse.Namespace) -> int:
    # Every mistake that can be found without the model is found before it loads.
    load_options, options = split_options(chosen_options(args), AnyLoadOptions, AnySpeechOptions)
    if args.dry_run:
        return _dry_run(args, load_options | options)
    piped = args.output == _STANDARD_STREAM
    audio_format = FORMATS[args.format or "wav"] if args.format or piped else format_of(args.output)
    if rate := AnySpeechOptions().updated(options).sample_rate or audio_format.default_rate:
        audio_format.check_rate(rate)
        options["sample_rate"] = rate
    if piped and sys.stdout.isatty():
        raise InvalidInput("name an output file with -o, or pipe the audio to a player")
    if args.url and (load_options or args.model != DEFAULT_MODEL):
        flag = next(iter(load_options), "model").replace("_", "-")
        raise InvalidInput(f"--{flag} cannot go with --url: the server has loaded its model already")
    _check_destinations([path for path in (args.output, args.srt) if path not in (None, _STANDARD_STREAM)], args)
    clip = args.reference_audio.read_bytes() if args.reference_audio else None
    if clip == b"":
        raise InvalidInput(f"the clip {args.reference_audio} is empty")
    request = Request(_read_text(args), options, clip, allow_paths=True, whole=not piped)

    with ExitStack() as stack:
        speech: Speech | RemoteSpeech
        if args.url:
            from vox8.cli import remote

            api_key = os.environ.get("VOXCPM_API_KEY")
            speech = remote.RemoteSpeech(args.url, request, api_key, pcm16=audio_format.encoding == "pcm_s16le")
        else:
            from vox8.engine.engine import Engine

            speech = stack.enter_context(Engine(args.model, **load_options)).submit(request)
        stack.callback(speech.close)
        chunks = stack.enter_context(closing(_with_progress_bar(speech, args.quiet)))
        if piped:
            _pipe(chunks, Encoder(audio_format, speech.sample_rate))
        else:
            audio_format.save(args.output, chunks, speech.sample_rate)
    if speech.style:
        print(f"vox8: Taken as a style, and not spoken: {speech.style}", file=sys.stderr)
    for note in speech.notes:
        print(f"vox8: {note}", file=sys.stderr)
    if args.srt:
        args.srt.write_text(subtitles(speech.segments), encoding="utf-8")
    if not (args.quiet or piped):
        print(f"{args.output}: {audio_format.name}, {speech.sample_rate} Hz, seed {speech.seed}", file=sys.stderr)
    return 0


def _dry_run(args: argparse.Namespace, options: dict[str, object]) -> int:
    from vox8.voices.dry_run import PlannedSegment, dry_run

    if args.url:
        raise InvalidInput("--dry-run cannot go with --url: it works from this machine's voices")
    if args.reference_audio:
        options["voice"] = str(args.reference_audio.absolute())
    for item in dry_run(_read_text(args), args.model, **options):
        if isinstance(item, PlannedSegment):
            print(f"[voice:{item.voice}] {f'({item.style})' if item.style else ''}{item.spoken}")
        else:
            print(f"[pause:{item.seconds:g}s]")
    return 0


def subtitles(segments: Iterable["Segment"]) -> str:
    """SubRip. A blank line would end a cue, so each text stays on one line."""
    return "".join(
        f"{number}\n{_timestamp(start)} --> {_timestamp(end)}\n{' '.join(text.split())}\n\n"
        for number, (text, start, end) in enumerate((segment for segment in segments if segment[0]), 1)
    )


def _timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02},{milliseconds % 1000:03}"


def _check_destinations(paths: list[Path], args: argparse.Namespace) -> None:
    taken = {path.resolve() for path in (args.file, args.reference_audio) if path}
    for path in paths:
        if path.is_dir():
            raise InvalidInput(f"cannot write {path}: it is a folder")
        if not path.parent.is_dir():
            raise InvalidInput(f"cannot write {path}: there is no folder {path.parent}")
        if not os.access(path if path.exists() else path.parent, os.W_OK):
            raise InvalidInput(f"cannot write {path}: permission denied")
        if path.resolve() in taken:
            raise InvalidInput(f"{path} is named twice, and would be overwritten")
        taken.add(path.resolve())


def _read_text(args: argparse.Namespace) -> str:
    text: str | None = args.text
    if text is None or text == "-":
        file = None if args.file == _STANDARD_STREAM else args.file
        if not (file or args.file or text) and sys.stdin.isatty():
            raise InvalidInput("give the text as an argument, with --file or on standard input")
        if file and (kind := _NOT_PROSE.get(file.suffix.lower())):
            raise InvalidInput(f"{file} is {kind}, and say reads only plain text, Markdown, HTML and SSML")
        text = utf8_text(file.read_bytes() if file else sys.stdin.buffer.read(), file or "the input")
    if not text.strip():
        raise InvalidInput("the text is empty")
    return text


def _with_progress_bar(speech: "Speech | RemoteSpeech", quiet: bool) -> Generator[Samples, None, None]:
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
