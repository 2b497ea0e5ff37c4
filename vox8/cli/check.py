"""Prove that a model speaks on this machine: Whisper must hear the words.

It prints the versions, the device and the path in use, which is what a bug report needs.
The exit status is 0 only if the speech is right.
"""

import argparse

from vox8.cli.flags import add_model_flag, add_option_flags, chosen_options
from vox8.cli.machine import show, show_engine, show_versions
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-m MODEL] [options]"
    add_model_flag(parser)
    parser.add_argument("--listener", metavar="MODEL", help="A Whisper folder or hub id. Default: openai/whisper-base.")
    add_option_flags(parser, AnyLoadOptions, AnySpeechOptions, without=("seed",))


def run(args: argparse.Namespace) -> int:

    from vox8.engine.engine import Engine
    from vox8.eval.transcriber import DEFAULT_WHISPER, Transcriber
    from vox8.eval.verdict import examine

    show_versions()
    with Engine(args.model, **chosen_options(args)) as engine:
        show_engine(engine)
        passed = True
        for finding in examine(engine, Transcriber(args.listener or DEFAULT_WHISPER)):
            show(finding.trial, f"{'ok' if finding.passed else 'WRONG'}, {finding.word_error_rate:.0%} word errors")
            show("  said", finding.said)
            show("  heard", finding.heard)
            passed &= finding.passed
    show("verdict", "PASS: the model speaks" if passed else "FAIL: the audio does not say the words")
    return 0 if passed else 1
