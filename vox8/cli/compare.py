"""Judge two models or precisions side by side, on one HTML page with a blind listening test.

vox8 compare my-model my-model-fp8 --a-option quantization=none
vox8 compare demo demo --a-option quantization=none --b-option quantization=fp8 --seeds 2
"""

import argparse
import os
from pathlib import Path

from vox8.cli.flags import add_option_flags, chosen_options
from vox8.errors import InvalidInput
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions
from vox8.settings import split_options

# The comparison sets these itself, or has no use for them.
_OWN_OPTIONS = {"voice", "ref_text", "seed", "retry_badcase", "retry_badcase_max_times", "voices_dir", "models_dir"}
_MOST_TAKES = 200  # a side: the page holds about 1 MB for each pair


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="The yardstick: a folder, a hub id or demo.")
    parser.add_argument("b", metavar="B", help="The model to judge against it.")
    parser.add_argument("-o", "--output", type=Path, default=Path("compare.html"), help="Default: %(default)s.")
    parser.add_argument("--text", type=Path, metavar="FILE", help="One sentence a line. Six English ones by default.")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="Takes of each line. Default: %(default)s.")
    parser.add_argument(
        "--voice",
        metavar="CLIP",
        help="A clip for both to clone, with any transcript in a .txt file of the same name, or random for none. "
        "A built-in clip by default.",
    )
    parser.add_argument("--listener", metavar="MODEL", help="A Whisper model's hub id or folder.")
    parser.add_argument(
        "--speaker-model",
        metavar="MODEL",
        help="An x-vector model's hub id or folder, such as microsoft/wavlm-base-plus-sv, for speaker similarity.",
    )
    for side in "ab":
        parser.add_argument(
            f"--{side}-option",
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help=f"One of the options below, for {side.upper()} alone. May be repeated.",
        )
    add_option_flags(parser, AnySpeechOptions, AnyLoadOptions, without=_OWN_OPTIONS)


def run(args: argparse.Namespace) -> int:
    from vox8.cli.corpus import BUILT_IN_CLIPS, COMPARISON_TEXT, read_lines, read_voice
    from vox8.models.registry import find_model
    from vox8.text.language import language_code

    # Every mistake that can be found without the models is found before they load.
    shared = chosen_options(args)
    options = [_options(shared, given) for given in (args.a_option, args.b_option)]
    language = language_code(str(shared.get("language", ""))) or "en"
    language = "tl" if language == "fil" else language  # as Whisper has it
    texts = read_lines(args.text or COMPARISON_TEXT)
    if not 1 <= args.seeds * len(texts) <= _MOST_TAKES:
        raise InvalidInput(f"{len(texts)} lines with {args.seeds} seeds are not between 1 and {_MOST_TAKES} takes")
    clip = None if args.voice == "random" else read_voice(Path(args.voice or BUILT_IN_CLIPS[0]))
    if args.output.is_dir() or not os.access(args.output if args.output.exists() else args.output.parent, os.W_OK):
        raise InvalidInput(f"cannot write {args.output}")
    folders = [find_model(model) for model in (args.a, args.b)]

    from transformers.models.whisper.tokenization_whisper import LANGUAGES

    from vox8.eval.candidate import Candidate, Utterance
    from vox8.eval.comparison import compare
    from vox8.eval.page import render
    from vox8.eval.speaker_model import SpeakerModel
    from vox8.eval.transcriber import DEFAULT_WHISPER, Transcriber

    if language not in LANGUAGES:
        raise InvalidInput(f"Whisper does not know the language {language!r}")
    speakers = SpeakerModel(args.speaker_model) if args.speaker_model else None
    sides = (
        Candidate(" ".join(["A:", args.a, *args.a_option]), folders[0], options[0]),
        Candidate(" ".join(["B:", args.b, *args.b_option]), folders[1], options[1]),
    )
    lines = [Utterance(text, seed) for text in texts for seed in range(1, args.seeds + 1)]
    comparison = compare(sides, lines, clip, language, Transcriber(args.listener or DEFAULT_WHISPER), speakers)

    print(f"{comparison.conclusion}\n")
    table = [("", [side.label for side in sides])]
    for measure, figures, better in comparison.rows:
        table.append((measure, [f"{figure} *" if side == better else figure for side, figure in enumerate(figures)]))
    width = max(len(values[0]) for _, values in table if len(values) == 2)
    for measure, values in table:
        print(f"{measure:32}{'   '.join(value.ljust(width) for value in values)}".rstrip())
    print("\n* is the better figure. The teacher-forced error is how far B strays from A in one step: 0% is identical.")
    args.output.write_text(render(comparison), encoding="utf-8", errors="replace")
    print(f"Open {args.output} for the listening test and the spectrograms")
    return 0


def _options(shared: dict[str, object], given: list[str]) -> dict[str, object]:
    options, adapters = dict(shared), []
    for pair in given:
        name, equals, value = pair.partition("=")
        name = name.strip().replace("-", "_")
        if not equals:
            raise InvalidInput(f"{pair!r} is not NAME=VALUE")
        if name in _OWN_OPTIONS:
            raise InvalidInput(f"{name} cannot be set for one side of a comparison")
        if name == "lora":
            adapters.append(value)
        options[name] = adapters if name == "lora" else value
    for table, values in zip(
        (AnyLoadOptions, AnySpeechOptions), split_options(options, AnyLoadOptions, AnySpeechOptions), strict=True
    ):
        table().updated(values)
    return options
