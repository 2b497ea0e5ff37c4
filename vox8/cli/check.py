"""Prove that a model speaks on this machine: Whisper must hear the words.

It prints the versions, the device and the path in use, which is what a bug report needs.
The exit status is 0 only if the speech is right.
"""

import argparse
import platform
from importlib.metadata import PackageNotFoundError, version

from vox8.cli.flags import add_model_flag, add_option_flags, chosen_options
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions

_PACKAGES = ("vox8", "triton", "torchao", "transformers")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-m MODEL] [options]"
    add_model_flag(parser)
    parser.add_argument("--listener", metavar="MODEL", help="A Whisper folder or hub id. Default: openai/whisper-base.")
    add_option_flags(parser, AnyLoadOptions, AnySpeechOptions, without=("seed",))


def run(args: argparse.Namespace) -> int:
    import torch

    from vox8.engine.engine import Engine
    from vox8.eval.transcriber import DEFAULT_WHISPER, Transcriber
    from vox8.eval.verdict import examine

    _show("python", f"{platform.python_version()} on {platform.platform()}")
    _show("torch", f"{torch.__version__}, built for {f'CUDA {torch.version.cuda}' if torch.version.cuda else 'CPUs'}")
    _show("packages", ", ".join(map(_with_version, _PACKAGES)))
    with Engine(args.model, **chosen_options(args)) as engine:
        _show("model", f"{engine.info.family} from {engine.info.folder}")
        _show("device", engine.info.device)
        _show("path", engine.info.path)
        if engine.info.fallback_reason:
            _show("fallback", engine.info.fallback_reason)
        passed = True
        for finding in examine(engine, Transcriber(args.listener or DEFAULT_WHISPER)):
            _show(finding.trial, f"{'ok' if finding.passed else 'WRONG'}, {finding.word_error_rate:.0%} word errors")
            _show("  said", finding.said)
            _show("  heard", finding.heard)
            passed &= finding.passed
    _show("verdict", "PASS: the model speaks" if passed else "FAIL: the audio does not say the words")
    return 0 if passed else 1


def _with_version(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return "vox8 from a source folder" if package == "vox8" else f"no {package}"


def _show(label: str, value: str) -> None:
    print(f"{label:<9} {value}", flush=True)
