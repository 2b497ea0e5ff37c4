"""The modes of `say` that speak passage by passage, as a book does: `--verify`, and dubbing."""

import argparse
import secrets
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING

from vox8.cli import speaking
from vox8.errors import InvalidInput

if TYPE_CHECKING:
    from vox8.book.joined import JoinedSpeech
    from vox8.request import Request

_SUBTITLE_SUFFIXES = (".srt", ".vtt")
_DEFAULT_MAX_SPEED, _HIGHEST_MAX_SPEED = 1.5, 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    speaking.add_verify_flags(parser)
    about = f"In dubbing, the most that a cue is sped up. Default: {_DEFAULT_MAX_SPEED}."
    parser.add_argument("--max-speed", type=float, metavar="N", help=about)


def is_wanted(args: argparse.Namespace) -> bool:
    """Checks these modes' flags too."""
    speaking.check_verify_flags(args)
    if args.max_speed is not None and not is_dubbing(args):
        raise InvalidInput("--max-speed is for dubbing, with -f FILE.srt or FILE.vtt")
    if args.max_speed is not None and not 1 <= args.max_speed <= _HIGHEST_MAX_SPEED:
        raise InvalidInput(f"--max-speed must be from 1 to {_HIGHEST_MAX_SPEED}")
    return args.verify or is_dubbing(args)


def is_dubbing(args: argparse.Namespace) -> bool:
    return args.file is not None and args.file.suffix.lower() in _SUBTITLE_SUFFIXES


def open_speech(
    args: argparse.Namespace, request: "Request", load_options: Mapping[str, object], stack: ExitStack
) -> "JoinedSpeech":
    """The model stays loaded until `stack` is closed."""
    from vox8.book.cues import read_cues
    from vox8.book.joined import DubbedSpeech, JoinedSpeech
    from vox8.book.narrator import Narrator
    from vox8.book.passages import language_of

    cues = read_cues(request.text, args.file) if is_dubbing(args) else []
    texts = [cue.text for cue in cues] or [request.text]
    options = {"seed": secrets.randbelow(2**31), "language": language_of(texts), **request.options}
    planner = speaking.planner(args, load_options, options)
    planned = list(map(planner.passages, texts))
    if not any(planned):
        raise InvalidInput("the text has no words to speak")
    source = stack.enter_context(speaking.speech_source(args, load_options, options))
    narrator, listener = Narrator(source, options, request.clip), speaking.proof_listener(args, load_options)
    timed, max_speed = list(zip(cues, planned, strict=False)), args.max_speed or _DEFAULT_MAX_SPEED
    speech = (
        DubbedSpeech(narrator, listener, timed, max_speed) if cues else JoinedSpeech(narrator, listener, planned[0])
    )
    styles = (each.style for passages in planned for each in passages if not each.voice)
    speech.style = "; ".join(style for style in dict.fromkeys(styles) if style != planner.own_style)
    return speech
