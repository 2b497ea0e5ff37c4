"""What the scheduler knows of each request and of its segments."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from vox8.audio.pcm import Samples
from vox8.engine.wakeup import Wakeup
from vox8.errors import Vox8Error


@dataclass(eq=False)
class RequestState:
    """One open request. Times are on the scheduler's clock, and audio is in seconds as it is played."""

    samples_a_second: float
    turn: float  # when it arrived or last finished a job, on a clock that each step advances by its audio
    wakeup: Wakeup = field(default_factory=Wakeup)
    jobs: deque["Job"] = field(default_factory=deque)  # unfinished or unread, in the order that they are heard

    # Set by its pipeline.
    priority: str = "auto"
    whole: bool = False  # The listener plays nothing until the end.
    expected: float = 0.0  # audio in all, as far as the text is known
    played_by: float = -math.inf  # when the listener will have heard all that has been read

    # Set by the scheduler.
    started: bool = False
    has_audio: bool = False
    unannounced: float = 0.0  # audio made since its reader was last woken
    due: bool = False  # Its reader is to pass on what has been made, and then to clear this.
    closed: bool = False

    @property
    def interactive(self) -> bool:
        return self.priority == "interactive" or (self.priority == "auto" and not self.whole)

    def unfinished(self) -> list["Job"]:
        while self.jobs and self.jobs[0].ended and not self.jobs[0].chunks:
            self.jobs.popleft()
        return [job for job in self.jobs if not job.ended]

    def slack(self, now: float) -> float:
        """Seconds until the listener runs out of audio if no more is made."""
        if self.played_by == -math.inf:  # What has been made so far may be a voice's sample, which is never played.
            return 0.0
        unread = 0
        for job in self.jobs:
            unread += job.made - job.taken
            if not job.ended:
                break
        return max(0.0, self.played_by - now) + unread / self.samples_a_second


@dataclass(eq=False)
class Job:
    """One attempt at one segment. Read `ended` before `take`: nothing is added once it is set.

    A job is bounded by its slot's context and never waits for its reader, so a stalled reader holds no slot.
    """

    request: RequestState
    prompt: Any
    chunks: deque[Samples] = field(default_factory=deque)
    made: int = 0  # samples
    taken: int = 0
    slot: int | None = None
    parked: Any = None  # the runner's copy of its state, while another job has its slot
    ahead: bool = False  # An earlier job of its request is unfinished.
    error: Vox8Error | None = None
    ended: bool = False

    @property
    def begun(self) -> bool:
        return self.slot is not None or self.parked is not None

    def take(self, count: int) -> list[Samples]:
        chunks = [self.chunks.popleft() for _ in range(count)]
        self.taken += sum(map(len, chunks))
        return chunks

    def end(self, error: Vox8Error | None = None) -> None:
        if not self.ended:
            self.error, self.prompt, self.parked = error, None, None
            self.ended = True
