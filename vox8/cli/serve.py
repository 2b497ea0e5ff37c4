"""Serve OpenAI's speech API, the llama-style API, ElevenLabs' API, a WebSocket, a page and Wyoming.

  vox8 serve --model demo
  VOXCPM_API_KEY=secret vox8 serve --host 0.0.0.0 --idle-unload 600
  vox8 serve --wyoming-port 10200

The speech options become the defaults of every request.
"""

import argparse
import functools
import os

from vox8.cli.flags import add_model_flag, add_option_flags, chosen_options
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions
from vox8.serve.http.options import ENVIRONMENT, ServerOptions
from vox8.settings import split_options
from vox8.system.signals import on_termination


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-m MODEL] [options]"
    add_model_flag(parser)
    add_option_flags(parser, ServerOptions, AnyLoadOptions, AnySpeechOptions)


@on_termination()
def run(args: argparse.Namespace) -> int:
    flags, load, speech = split_options(chosen_options(args), ServerOptions, AnyLoadOptions, AnySpeechOptions)
    inherited = {name: value for name, variable in ENVIRONMENT.items() if (value := os.environ.get(variable))}
    options = ServerOptions().updated(inherited | flags)

    from vox8.engine.engine import Engine
    from vox8.models.registry import find_model
    from vox8.serve.process import Server

    # Looked up once, so that a load after an idle unload needs no network and finds the same weights.
    path = functools.cache(lambda: find_model(args.model))
    Server(lambda **more: Engine(path(), **load, **speech, **more), options, args.model).run_until_stopped()
    return 0
