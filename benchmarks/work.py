"""The fixed work that every system is timed on, at 10 solver steps and guidance 2, and other things to say."""

import random

from vox8.loading.folder import DEMO_FOLDER

PATCHES = 32
PATCH_SECONDS = 0.16
PATCH_SAMPLES = 7680
STREAMS = (8, 32, 128)

Figures = dict[str, float]


def sentences(count: int, words: int, seed: int = 0) -> list[str]:
    """Of the demo model's words, but for numbers, which a listener may write in many ways."""
    lines = (DEMO_FOLDER / "words.txt").read_text().splitlines()
    known, draw = " ".join([lines[0], *lines[2:]]).split(), random.Random(seed)
    return [" ".join(draw.sample(known, words)).capitalize() + "." for _ in range(count)]
