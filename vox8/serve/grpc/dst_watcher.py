"""Detects through inotify that LocalAI has read `dst`. The protocol has no acknowledgement.

LocalAI may resample `tts.wav` to `tts_16000hz.wav`, and may convert the result to another suffix. It reads the last of
these once to learn its type and once to send it, and a resampled file once more, to check it.
"""

import asyncio
import re
from collections import Counter
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 20.0  # without a sign of the host, which never comes for a caller who has left
QUIET_SECONDS = 0.5  # With tracing on, the host reads the file once more, beforehand.


def watch_dst(path: Path) -> asyncio.Future[bool]:
    """Starts to watch, before LocalAI is told that `path` is there. The result says whether it was seen to finish."""
    from asyncinotify import Inotify, Mask

    events = Inotify()
    events.add_watch(path.parent, Mask.OPEN | Mask.CLOSE | Mask.DELETE)
    return asyncio.ensure_future(_follow(events, path))


async def _follow(events: Any, path: Path) -> bool:
    from asyncinotify import Mask

    related = re.compile(rf"{re.escape(path.stem)}(_\d+hz)?\.\w+")

    async def next_event() -> Any:
        while not (related.fullmatch(str((event := await events.get()).name)) or Mask.Q_OVERFLOW in event.mask):
            pass
        return event

    last, held, reads = path.name, 0, Counter[str]()
    with events:
        while True:
            sent = not held and reads[last] >= 2 + last.endswith("hz.wav")
            try:
                event = await asyncio.wait_for(next_event(), QUIET_SECONDS if sent else PATIENCE_SECONDS)
            except asyncio.TimeoutError:
                return sent
            if event.mask & (Mask.DELETE | Mask.Q_OVERFLOW):
                return str(event.name) == path.name  # The realtime API reads the file and removes it.
            held += 1 if Mask.OPEN in event.mask else -1
            if Mask.CLOSE_WRITE in event.mask:
                last = str(event.name)
            elif Mask.CLOSE_NOWRITE in event.mask:
                reads[str(event.name)] += 1
