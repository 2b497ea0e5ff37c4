"""What `say` and `book` share: flags, checks, the source of speech and the progress bar."""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from vox8.cli.flags import add_model_flag
from vox8.errors import InvalidInput
from vox8.models.registry import DEFAULT_MODEL, AnyLoadOptions, AnySpeechOptions

if TYPE_CHECKING:
    from vox8.book.narrator import SpeechSource
    from vox8.book.passages import Planner
    from vox8.eval.proof import ProofListener

_MEMORY_FOR_WHISPER = 4 << 30
_CLIPS_HEARD_AT_ONCE = 16  # on a GPU


def add_verify_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--verify", action="store_true", help="Have Whisper hear each segment, and retake bad ones.")
    parser.add_argument("--listener", metavar="MODEL", help="A Whisper folder or hub id. Default: openai/whisper-base.")


def check_verify_flags(args: argparse.Namespace) -> None:
    if args.listener and not args.verify:
        raise InvalidInput("--listener is for --verify")


def add_source_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--reference-audio", type=Path, metavar="FILE", help="A clip of a voice that you may clone.")
    parser.add_argument("-q", "--quiet", action="store_true", help="No progress bar and no summary.")
    add_model_flag(parser)
    parser.add_argument("--url", help="Use a running `vox8 serve` and load no model. VOXCPM_API_KEY holds its key.")


def check_url(args: argparse.Namespace, load_options: Mapping[str, object]) -> None:
    if args.url and (load_options or args.model != DEFAULT_MODEL):
        flag = next(iter(load_options), "model").replace("_", "-")
        raise InvalidInput(f"--{flag} cannot go with --url: the server has loaded its model already")


def check_destinations(paths: Sequence[Path], inputs: Sequence[Path | None]) -> None:
    taken = {path.resolve() for path in inputs if path}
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


def read_clip(args: argparse.Namespace) -> bytes | None:
    clip: bytes | None = args.reference_audio.read_bytes() if args.reference_audio else None
    if clip == b"":
        raise InvalidInput(f"the clip {args.reference_audio} is empty")
    return clip


def planner(args: argparse.Namespace, load_options: Mapping[str, object], options: Mapping[str, object]) -> "Planner":
    """Checks the options too, before any model is loaded."""
    from vox8.book.passages import Planner
    from vox8.voices.library import name_key
    from vox8.voices.voice import RANDOM

    parsed = AnySpeechOptions().updated(options)
    if name_key(parsed.voice) == RANDOM:
        raise InvalidInput("--voice random would give each passage another speaker; name a voice, or describe one")
    if args.url or args.reference_audio:  # The voice is not one of this machine's library.
        options = {name: value for name, value in options.items() if name != "voice"}
    return Planner(args.model, {**load_options, **options}, parsed.speed)


@contextlib.contextmanager
def speech_source(
    args: argparse.Namespace, load_options: Mapping[str, object], options: Mapping[str, object]
) -> Iterator["SpeechSource"]:
    if args.url:
        from vox8.cli.remote import Server
        from vox8.cli.server_source import ServerSource

        yield ServerSource(Server(args.url))
        return
    from vox8.book.local import EngineSource
    from vox8.engine.engine import Engine

    # The model is made fastest for its default number of solver steps.
    tuned = {name: options[name] for name in ("inference_timesteps",) if name in options}
    with Engine(args.model, **load_options, **tuned) as engine:
        yield EngineSource(engine)


def proof_listener(args: argparse.Namespace, load_options: Mapping[str, object]) -> "ProofListener | None":
    """On the speech model's GPU, if there is one with room."""
    if not args.verify:
        return None
    import torch

    from vox8.eval.proof import ProofListener
    from vox8.eval.transcriber import DEFAULT_WHISPER, Transcriber
    from vox8.runtime.device import choose_device

    model, device = args.listener or DEFAULT_WHISPER, choose_device(AnyLoadOptions().updated(load_options).device)
    if device.type == "cuda" and torch.cuda.mem_get_info(device)[0] >= _MEMORY_FOR_WHISPER:
        return ProofListener(Transcriber(model, device), _CLIPS_HEARD_AT_ONCE)
    return ProofListener(Transcriber(model))


@contextlib.contextmanager
def progress_bar(label: str, quiet: bool) -> Iterator[Callable[[float, float], None]]:
    """Gives a function that takes the work that is done, and all of it."""
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left"
    # `disable=None` draws on a terminal only, and `delay` keeps short work free of a bar.
    with tqdm(
        desc=label, total=1.0, bar_format=layout, disable=quiet or None, delay=1, leave=False, smoothing=0
    ) as bar:

        def show(done: float, total: float) -> None:
            bar.update(min(1.0, done / total) - bar.n)

        yield show


def tell(message: str) -> None:
    """A line on standard error. A book's words may hold control characters, which must not reach a terminal."""
    print("".join(each if each.isprintable() else " " for each in message), file=sys.stderr)
