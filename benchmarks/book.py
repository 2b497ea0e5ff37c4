"""`vox8 book` from the start of its process to a finished M4B. `python -m benchmarks.book --help` runs it alone."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import av

from benchmarks.work import PATCH_SECONDS, Figures, sentences
from vox8.loading.folder import DEMO_FOLDER

_STEPS = 75  # Random weights never stop, so this ends each passage about where its 24 words would.
_SENTENCES_A_PARAGRAPH = 2
_SLOTS = "192"  # the default on an H100


def write_book(path: Path, hours: float, chapters: int) -> Path:
    lines = sentences(round(hours * 3600 / (_STEPS * PATCH_SECONDS)), 24, seed=chapters)
    paragraphs = [
        " ".join(lines[at : at + _SENTENCES_A_PARAGRAPH]) for at in range(0, len(lines), _SENTENCES_A_PARAGRAPH)
    ]
    text = (f"# Chapter {at + 1}\n\n" + "\n\n".join(paragraphs[at::chapters]) for at in range(chapters))
    path.write_text("\n\n".join(text))
    return path


def measure(model: Path | str, hours: float, chapters: int, *flags: str, program: str = "vox8") -> Figures:
    """The phases are told by the times of the files in the work folder, which is in `TMPDIR`."""
    with tempfile.TemporaryDirectory() as folder:
        book, output = write_book(Path(folder, "book.md"), hours, chapters), Path(folder, "book.m4b")
        command = [sys.executable, "-m", program, "book", book, "-o", output, "-m", model]
        command += ["--voice", DEMO_FOLDER / "voices" / "woman.wav", "--max-steps", _STEPS, "--segment-seconds", 12]
        command += ["--retry-badcase-ratio-threshold", 50]  # or a short title counts as a runaway before `_STEPS`
        command += flags
        start = time.time()
        with subprocess.Popen(list(map(str, command))) as process:
            _, status, usage = os.wait4(process.pid, 0)
        end = time.time()
        if status:
            raise RuntimeError("vox8 book failed")
        spoken = [take.stat().st_mtime for take in Path(folder, "book.work", "speech").iterdir()]
        with av.open(output) as file:
            seconds, made = file.duration / av.time_base, len(file.chapters())
        if made != chapters:
            raise RuntimeError(f"the book has {made} chapters, not {chapters}")
    return {
        "audio, h": seconds / 3600,
        "in all, s": end - start,
        "to the first passage, s": min(spoken) - start,
        "speaking, s": max(spoken) - min(spoken),
        "after the last passage, s": end - max(spoken),
        "CPU, s": usage.ru_utime + usage.ru_stime,
        "largest process, GB": usage.ru_maxrss / 1e6,
    }


def ten_hours(model: Path) -> Iterator[tuple[str, Figures]]:
    """The short book comes first, to compile the kernels if they are not in Triton's cache."""
    yield "first short book", measure(model, 0.1, 2)
    yield "book of 30 chapters", measure(model, 10, 30)
    yield "book of one chapter", measure(model, 10, 1)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.book", description="Times one generated book.")
    parser.add_argument("--model", help="By default none, but a stand-in that replays speech at an H100's pace.")
    parser.add_argument("--hours", type=float, default=10)
    parser.add_argument("--chapters", type=int, default=30)
    args, flags = parser.parse_known_args()
    program, flags = ("vox8", flags) if args.model else ("benchmarks.paced", ["--slots", _SLOTS, *flags])
    for name, value in measure(args.model or "demo", args.hours, args.chapters, *flags, program=program).items():
        print(f"{name} = {value:.4g}")


if __name__ == "__main__":
    main()
