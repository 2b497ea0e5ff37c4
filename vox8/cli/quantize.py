"""Write a self-contained FP8 folder from a VoxCPM2 model or fine-tune.

The scheme `channel` is what vox8 makes at load on a GPU: one scale for each output channel, and no calibration.
The scheme `static` is W8A8: one scale for each weight and one for each input, calibrated by letting the model speak.
"""

import argparse
from pathlib import Path

from vox8.cli.flags import add_option_flags, chosen_options
from vox8.errors import InvalidInput
from vox8.models.registry import AnyLoadOptions
from vox8.quant.policy import POLICY_FILE, Calibration, CalibrationSet
from vox8.system.signals import on_termination

_USED_OPTIONS = {"device", "lora"}
_PATCHES = 48
_SCALES_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="A folder, a hub id or demo.")
    parser.add_argument("out", metavar="OUT", type=Path, help="A new folder. It appears only once it is complete.")
    parser.add_argument("--scheme", choices=("channel", "static"), default="channel", help="Default: %(default)s.")
    group = parser.add_argument_group("calibration, for the static scheme")
    group.add_argument(
        "--text", type=Path, metavar="FILE", help="One sentence a line, in place of the built-in multilingual text."
    )
    group.add_argument(
        "--voice",
        type=Path,
        action="append",
        metavar="CLIP",
        help="A clip to clone, with its transcript in a .txt file of the same name. May be repeated.",
    )
    group.add_argument("--patches", type=int, metavar="N", help=f"The most 160 ms patches a take. Default: {_PATCHES}.")
    add_option_flags(parser, AnyLoadOptions, without=AnyLoadOptions.model_fields.keys() - _USED_OPTIONS)


@on_termination()
def run(args: argparse.Namespace) -> int:
    options = AnyLoadOptions().updated(chosen_options(args))
    if args.scheme != "static" and (args.text or args.voice or args.patches is not None):
        raise InvalidInput("--text, --voice and --patches are for calibration, which only --scheme static has")
    calibration_set = _calibration_set(args) if args.scheme == "static" else None

    from vox8.models.voxcpm2.artifact import write_artifact

    policy = write_artifact(args.source, args.out, options, calibration_set)
    size = sum(path.stat().st_size for path in args.out.expanduser().rglob("*") if path.is_file())
    print(f"Wrote {args.out}: {len(policy.fp8_modules)} FP8 linears, scheme {policy.scheme}, {size:,} bytes")
    if policy.calibration:
        _show_saturation(policy.calibration)
    return 0


def _calibration_set(args: argparse.Namespace) -> CalibrationSet:
    from vox8.cli.corpus import BUILT_IN_CLIPS, CALIBRATION_TEXT, read_lines, read_voice

    if (patches := _PATCHES if args.patches is None else args.patches) not in range(1, 8193):
        raise InvalidInput("--patches must be from 1 to 8192")
    clips = [read_voice(path) for path in args.voice or ()]
    if not any(clip.transcript for clip in clips):  # Continuation needs one.
        clips += map(read_voice, BUILT_IN_CLIPS)
    return CalibrationSet(read_lines(args.text or CALIBRATION_TEXT), clips, patches)


def _show_saturation(calibration: Calibration) -> None:
    scales = sorted(calibration.saturation, key=lambda scale: (-scale.saturated_rows / scale.rows, -scale.peak))
    saturated = sum(scale.saturated_rows > 0 for scale in scales)
    print(f"Calibrated on {calibration.takes} takes, in the voice modes {', '.join(calibration.voice_modes)}")
    print(f"{calibration.held_out_texts} held-out lines saturated {saturated} of {len(scales)} activation scales")
    print("  saturated rows   peak / range   input of")
    for scale in scales[:_SCALES_SHOWN]:
        print(f"  {scale.saturated_rows / scale.rows:14.2%}   {scale.peak:12.2f}   {scale.modules[0]}")
    print(f"{POLICY_FILE} lists every scale")
