"""Writes subtitles, as SubRip or WebVTT."""

import html
from collections.abc import Iterable, Iterator
from pathlib import Path

from vox8.request import Segment


def write_subtitles(path: Path, cues: Iterable[Segment]) -> None:
    """WebVTT if the name ends in `.vtt`, and else SubRip."""
    with path.open("w", encoding="utf-8") as file:
        file.writelines(subtitles(cues, webvtt=path.suffix.lower() == ".vtt"))


def subtitles(cues: Iterable[Segment], webvtt: bool = False) -> Iterator[str]:
    """The file's text, cue by cue. A blank line would end a cue, so each text stays on one line."""
    if webvtt:
        yield "WEBVTT\n\n"
    for number, cue in enumerate((cue for cue in cues if cue.text), 1):
        times, text = f"{timestamp(cue.start)} --> {timestamp(cue.end)}", " ".join(cue.text.split())
        if webvtt:
            yield f"{times}\n{html.escape(text, quote=False)}\n\n"
        else:  # SubRip has no escapes, and readers take an arrow for the next cue's times.
            yield f"{number}\n{times.replace('.', ',')}\n{text.replace('-->', '→')}\n\n"


def timestamp(seconds: float) -> str:
    """Such as 01:02:03.456."""
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds // 1000:02}.{milliseconds % 1000:03}"
