"""`say --word-times`: a subtitle for each word."""

import argparse
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING

from vox8.cli.speaking import tell
from vox8.errors import InvalidInput
from vox8.request import Segment
from vox8.timestamps.clip import DEFAULT_ALIGNER
from vox8.timestamps.times import TimedSegment

if TYPE_CHECKING:
    from vox8.engine.speech import Speech
    from vox8.timestamps.timestamps import Timestamps


def check_flags(args: argparse.Namespace, in_passages: bool) -> None:
    if args.word_times and not args.srt:
        raise InvalidInput("--word-times is for --srt")
    if args.word_times and in_passages:
        raise InvalidInput("--word-times cannot go with --verify or with dubbing")
    if args.aligner and (args.url or not args.word_times):
        raise InvalidInput("--aligner is for --word-times without --url: a server has its own")


def follow(
    speech: "Speech", args: argparse.Namespace, load_options: Mapping[str, object], whole: bool, stack: ExitStack
) -> "Timestamps":
    from vox8.timestamps.aligner import Aligner
    from vox8.timestamps.timestamps import Timestamps

    aligner = Aligner(args.aligner or DEFAULT_ALIGNER, str(load_options.get("device", "auto")))
    return Timestamps(speech, stack.enter_context(aligner), whole)


def cues(segments: list[TimedSegment]) -> list[Segment]:
    """Says on standard error if any are estimates, since subtitles have no place for that."""
    if estimated := sum(segment.estimated for segment in segments):
        tell(f"vox8: the word times of {estimated} of {len(segments)} segments are estimates, and were not measured")
    return [
        Segment(word.text, word.start, word.end) for each in segments for word in each.words if word.end > word.start
    ]
