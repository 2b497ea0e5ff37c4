"""Search for faster GEMM tiles on this GPU, which later loads of VoxCPM2 then use.

It takes five minutes at most, and wants the GPU to itself. Only tiles that pass the check at load and make a step
faster are kept. For LocalAI, give its models folder as --output.
"""

import argparse
import sys
from pathlib import Path

from vox8.cli.flags import add_model_flag, add_option_flags, chosen_options
from vox8.errors import InvalidInput
from vox8.models.registry import find_model, identify
from vox8.settings import LoadOptions
from vox8.system.files import data_folder

_SECONDS = range(60, 291)
_OPTIONS = ("device", "quantization", "lora")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-m MODEL] [options]"
    add_model_flag(parser)
    parser.add_argument("-o", "--output", type=Path, metavar="FOLDER", help=f"Default: {data_folder()}.")
    parser.add_argument("--seconds", type=int, default=270, help="The time to take, from 60 to 290. Default: 270.")
    add_option_flags(
        parser, LoadOptions, without=tuple(name for name in LoadOptions.model_fields if name not in _OPTIONS)
    )


def run(args: argparse.Namespace) -> int:
    from vox8.runtime.device import choose_device, working_on

    if args.seconds not in _SECONDS:
        raise InvalidInput(f"--seconds must be from {_SECONDS[0]} to {_SECONDS[-1]}")
    options = LoadOptions().updated(chosen_options(args))
    if (device := choose_device(options.device)).type != "cuda":
        raise InvalidInput("there is no NVIDIA GPU to tune for")
    family, folder = identify(find_model(args.model))
    if family.name != "voxcpm2":
        raise InvalidInput(f"only VoxCPM2 can be tuned, and {folder} holds {family.title}")
    (output := args.output or data_folder()).mkdir(parents=True, exist_ok=True)

    from vox8.models.voxcpm2.tune import tune

    with working_on(device):
        gains, file = tune(folder, device, options, args.seconds, output, lambda line: print(line, file=sys.stderr))
    for gain in gains:
        verdict = f"{gain.before / gain.after:.2f}x" if gain.kept else "no faster, so not kept"
        print(f"a step of {gain.streams} streams: {gain.before * 1e3:.2f} -> {gain.after * 1e3:.2f} ms, {verdict}")
    print(f"wrote {file}" if file else "the default tiles stay")
    return 0
