"""Reads the cues of a SubRip or WebVTT file. FFmpeg's readers would skip a damaged cue in silence."""

import html
from collections.abc import Iterator

from vox8.errors import InvalidInput
from vox8.request import Segment
from vox8.text.marks import pattern

MAX_HOURS = 12

_TIME = r"(?:(\d{1,4}):)?([0-5]?\d):([0-5]?\d)(?:[.,](\d{1,3}))?"
_TIMES = pattern(rf"{_TIME}[ \t]*-->[ \t]*{_TIME}(?:\s.*)?")
_MEANT_AS_TIMES = pattern(r"\d[\d:.,\s]*-+ ?>|.*-->\s*\d+:")
# Ruby text, a tag, a karaoke time, a SubStation override, a sound such as [music], or a dash for a new speaker.
_NOT_SPOKEN = pattern(
    r"(?m)<rt>[^<]*|</?(?i:[biucv]|font|lang|ruby|rt|span)(?:[\s.][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}"
    r"|\[[^\[\]]*\]|^[-–—]\s*(?!\d)|[♪♫]"
)
_LINE_BREAK = pattern(r"\r\n?|\n")
_INLINE_BREAK = pattern(r"(?i)<br ?/?>|\\N")


def read_cues(text: str, source: object) -> list[Segment]:
    """The cues in order of time, without their markup."""
    try:
        cues = sorted(_cues([line.strip() for line in _LINE_BREAK.split(text)]), key=lambda cue: cue.start)
    except InvalidInput as error:
        raise InvalidInput(f"cannot read {source}: {error}") from None
    if not cues:
        raise InvalidInput(f"{source} has no cues, such as 00:00:01,000 --> 00:00:02,500 with text below")
    return cues


def _cues(lines: list[str]) -> Iterator[Segment]:
    webvtt = next(filter(None, lines), "").startswith("WEBVTT")
    starts = [at for at, line in enumerate(lines) if _MEANT_AS_TIMES.match(line)]
    for at, following in zip(starts, [*starts[1:], None], strict=False):
        start, end = _times(lines[at], at + 1)
        body = lines[at + 1 : following]
        if webvtt:  # Names, notes and styles follow a blank line.
            body = body[: [*body, ""].index("")]
        elif following and (body := list(filter(None, body))) and body[-1].lstrip("\ufeff").isdigit():
            body.pop()  # the next cue's number
        words = _NOT_SPOKEN.sub("", _NOT_SPOKEN.sub("", _INLINE_BREAK.sub("\n", "\n".join(body))))
        yield Segment(" ".join(html.unescape(words).split()), start, end)


def _times(line: str, number: int) -> tuple[float, float]:
    if not (found := _TIMES.fullmatch(line)):
        raise InvalidInput(f"line {number} is not two times such as 00:00:01,000 --> 00:00:02,500")
    start, end = (
        3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}")
        for hours, minutes, seconds, fraction in (found.groups()[:4], found.groups()[4:])
    )
    if end < start:
        raise InvalidInput(f"the cue on line {number} ends before it starts")
    if end > MAX_HOURS * 3600:
        raise InvalidInput(f"the cue on line {number} is past the limit of {MAX_HOURS} hours")
    return start, end
