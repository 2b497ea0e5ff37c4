"""Save, list, remove and encode voices.

vox8 voices add anna anna.m4a --transcript "What Anna says in the clip."
vox8 voices add narrator --description "an old man with a slow, warm voice" --set speed=0.9
vox8 voices encode anna.m4a -o anna.voice
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from vox8.cli.flags import add_model_flag, add_option_flags, chosen_options
from vox8.errors import InvalidInput
from vox8.models.registry import AnyLoadOptions
from vox8.system.signals import on_termination

if TYPE_CHECKING:
    from vox8.voices import VoiceLibrary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    add, listing, remove, encode = (
        actions.add_parser(name, help=about, description=about)
        for name, about in (
            ("add", "Save a clip, or a description, under a name. Clone only voices that you may use."),
            ("list", "Show every voice that a request can name."),
            ("remove", "Delete a saved voice."),
            ("encode", "Encode a clip once, into a small file that gives the same audio with this model."),
        )
    )
    for action, act in ((add, _add), (listing, _list), (remove, _remove), (encode, _encode)):
        action.set_defaults(act=act)
    add.add_argument("name")
    add.add_argument("clip", nargs="?", type=Path, help="An audio file or a .voice file.")
    add.add_argument("--description", default="", help="Designs the voice if there is no clip; else it is a label.")
    add.add_argument(
        "--set", action="append", default=[], metavar="OPTION=VALUE", help="A speech option, such as cfg_value=1.5."
    )
    add.add_argument("--replace", action="store_true", help="Replace a voice that has this name.")
    remove.add_argument("name")
    listing.add_argument("-m", "--model", help="Also show the voices that come with this model.")
    encode.add_argument("clip", help="An audio file, or a saved voice's name.")
    encode.add_argument("-o", "--output", required=True, type=Path, help="The .voice file to write.")
    for action in (add, encode):
        action.add_argument(
            "--transcript", "--ref-text", default="", help="What the clip says. Default: a .txt file beside it."
        )
    for action in (add, listing, remove):
        action.add_argument("--voices-dir", type=Path, metavar="DIR", help="Default: ~/.local/share/vox8/voices.")
    add_model_flag(encode)
    add_option_flags(encode, AnyLoadOptions)


@on_termination()
def run(args: argparse.Namespace) -> int:
    args.act(args)
    return 0


def _library(args: argparse.Namespace, model_voices: Path | None = None) -> "VoiceLibrary":
    from vox8.voices import VoiceLibrary

    return VoiceLibrary(args.voices_dir, model_voices)


def _add(args: argparse.Namespace) -> None:
    from vox8.voices.library import read_notes, read_voice_bytes, transcript_beside

    if odd := [setting for setting in args.set if "=" not in setting]:
        raise InvalidInput(f"--set takes OPTION=VALUE, not {odd[0]!r}")
    clip = read_voice_bytes(args.clip) if args.clip else None
    transcript = args.transcript or (read_notes(transcript_beside(args.clip)).transcript if args.clip else "")
    library = _library(args)
    settings = dict(setting.split("=", 1) for setting in args.set)
    entry = library.add(
        args.name, clip, transcript=transcript, description=args.description, settings=settings, replace=args.replace
    )
    print(f"Saved {entry.name} in {library.folder}")
    for note in entry.notes:
        print(f"vox8: {note}", file=sys.stderr)


def _list(args: argparse.Namespace) -> None:
    from vox8.models.registry import find_model

    entries = _library(args, find_model(args.model) / "voices" if args.model else None).list()
    width = max(len(entry.name) for entry in entries)
    for entry in entries:
        print(f"{entry.name:{width}}  {entry.kind:5}  {entry.description or entry.transcript:.80}".rstrip())


def _remove(args: argparse.Namespace) -> None:
    _library(args).remove(args.name)
    print(f"Removed {args.name}")


def _encode(args: argparse.Namespace) -> None:
    from vox8.engine.engine import Engine
    from vox8.voices.file import SUFFIX, VoiceFile

    if args.output.suffix.lower() != SUFFIX:
        raise InvalidInput(f"the output's name must end in {SUFFIX}")
    with Engine(args.model, **chosen_options(args)) as engine:
        voice = engine.voice(args.clip)
        if voice.clip is None:
            raise InvalidInput(f"the voice {args.clip} has no clip to encode")
        voice = replace(voice, transcript=args.transcript or voice.transcript)
        VoiceFile.of(voice, engine.info.clip_encoder).write(args.output)
    print(f"Wrote {args.output}")
