"""The `vox8` command. Each subcommand is a module with `add_arguments` and `run`, and its docstring is its help."""

import argparse
import importlib
import logging
import os
import signal
import sys
from collections.abc import Sequence

from vox8.errors import InvalidInput, Vox8Error

COMMANDS = ("say", "book", "check", "bench", "tune", "serve", "backend", "voices", "quantize", "validate", "compare")
_SIGPIPE = 13  # Windows has no name for it.


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words and words[0].partition("=")[0] == "--addr":  # how LocalAI starts every backend
        words.insert(0, "backend")
    parser = build_parser([words[0]] if words and words[0] in COMMANDS else COMMANDS)
    args = parser.parse_args(words or ["--help"])
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    logging.getLogger("vox8").setLevel(logging.INFO)
    try:
        return int(args.run_command(args))
    except BrokenPipeError:  # The player quit. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + _SIGPIPE
    except (Vox8Error, OSError) as error:
        print(f"vox8: {error}", file=sys.stderr)
        return 2 if isinstance(error, InvalidInput) else 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def build_parser(commands: Sequence[str] = COMMANDS) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vox8",
        description="Fast, dependable VoxCPM2 text-to-speech.",
        epilog='Try: vox8 say "Hello world." --model demo -o hello.wav',
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in commands:
        module = importlib.import_module(f"{__name__}.{name}")
        about = module.__doc__ or ""
        subparser = subparsers.add_parser(
            name,
            help=about.partition("\n")[0],
            description=about,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run)
    return parser
