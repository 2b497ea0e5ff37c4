"""Speaking many passages into a work folder: one request each, many in flight, retaken where they are bad.

One thread reads the requests in the order in which they were sent. The engine never waits for a reader, so its slots
stay full, and no thread wakes for each step to compete with the scheduler's for the GIL.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import starmap
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vox8.audio.pcm import FULL_SCALE, Samples, pcm16
from vox8.book.narrator import Narrator, PendingSpeech
from vox8.book.passages import Passage
from vox8.book.work import Record, StoredAudio, WorkFolder
from vox8.errors import RetryableError

if TYPE_CHECKING:
    from vox8.eval.proof import ProofListener

Progress = Callable[[float, float], None]  # is told how much work is done, and how much there is


class SpokenPassage(NamedTuple):
    passage: Passage
    key: str
    audio: StoredAudio  # of no length, if every take failed
    failure: str  # why they did
    differences: Sequence[tuple[str, str]]  # as in `Record`, if a listener was asked
    is_new: bool  # it was not found in the work folder

    @property
    def fault(self) -> str:
        """What is still wrong with it, in words for the user."""
        return f"left out, because {self.failure}" if self.failure else "; ".join(starmap(_in_words, self.differences))


class _Take(NamedTuple):
    record: Record
    samples: Samples | None = None  # unless it is stored already, or failed
    errors: float = 0  # in words


@dataclass
class _Task:
    """A passage that is not finished. Nothing is stored until it is, so a killed run repeats the same takes."""

    passage: Passage
    key: str
    takes: int
    takes_left: int
    speech: PendingSpeech | None = None  # None while a stored take waits to be heard
    best: _Take | None = None


class BatchSynthesizer:
    def __init__(self, narrator: Narrator, work: WorkFolder, listener: "ProofListener | None" = None) -> None:
        self._narrator, self._work, self._listener = narrator, work, listener
        self._in_flight: deque[_Task] = deque()
        self.notes: list[str] = []  # on what of the voice is not used

    def speak(self, passages: Sequence[Passage], progress: Progress) -> Generator[SpokenPassage, None, None]:
        """Each passage in order, as soon as it is in the work folder. `progress` counts expected seconds."""
        keys = [self._narrator.key(passage) for passage in passages]
        wanted = {key: passage for key, passage in zip(keys, passages, strict=True) if not self._is_finished(key)}
        waiting, unfinished = deque(wanted.items()), set(wanted)
        done, total = 0.0, sum(passage.seconds for passage in wanted.values())
        try:
            for key, passage in zip(keys, passages, strict=True):
                while key in unfinished:
                    progress(done, total)
                    # The first goes alone: it finds bad options, and pins the speaker of a voice that has no clip.
                    while waiting and len(self._in_flight) < (self._narrator.window if done else 1):
                        self._start(*waiting.popleft())
                    for task in self._advance():
                        unfinished.remove(task.key)
                        done += task.passage.seconds
                record = self._work.record(key)
                audio, differences = self._work.audio(key, record), record.differences if self._listener else ()
                yield SpokenPassage(passage, key, audio, record.failure, differences, key in wanted)
        finally:
            while self._in_flight:
                if speech := self._in_flight.pop().speech:
                    speech.close()

    def _is_finished(self, key: str) -> bool:
        record = self._work.record(key)
        is_heard = not self._listener or record.listener == self._listener.name
        return bool(record.failure or (record.samples and is_heard))

    def _start(self, key: str, passage: Passage) -> None:
        record = self._work.record(key)
        task = _Task(passage, key, record.takes, self._narrator.options.retry_badcase_max_times)
        if record.samples:
            task.takes_left -= 1
            self._in_flight.append(task)
        else:
            self._submit(task)

    def _submit(self, task: _Task) -> None:
        task.speech = self._narrator.submit(task.passage, task.takes)
        task.takes, task.takes_left = task.takes + 1, task.takes_left - 1
        self._in_flight.append(task)

    def _advance(self) -> Iterator[_Task]:
        """Reads and judges the oldest requests, and gives the tasks that this finishes. A retake goes to the back."""
        count = min(len(self._in_flight), self._listener.batch_size if self._listener else 1)
        tasks, takes = [], []
        for _ in range(count):
            tasks.append(self._in_flight.popleft())
            takes.append(self._read(tasks[-1]))
        for task, take in zip(tasks, self._judged(tasks, takes), strict=True):
            task.best = best = take if task.best is None or take.errors < task.best.errors else task.best
            if best.errors and task.takes_left:
                self._submit(task)
            else:
                self._work.keep(task.key, best.record.model_copy(update={"takes": task.takes}), best.samples)
                yield task

    def _read(self, task: _Task) -> _Take:
        if task.speech is None:
            return _Take(self._work.record(task.key))
        try:
            with closing(task.speech) as speech:
                samples = np.concatenate(list(speech))
        except RetryableError as error:  # The engine has tried several seeds. One passage must not cost the book.
            return _Take(Record(failure=str(error)), errors=np.inf)
        self.notes += [note for note in speech.notes if note not in self.notes]
        return _Take(Record(kept=task.takes - 1, samples=len(samples), sample_rate=speech.sample_rate), samples)

    def _judged(self, tasks: list[_Task], takes: list[_Take]) -> list[_Take]:
        audible = [at for at, take in enumerate(takes) if take.record.samples]
        if not (self._listener and audible):
            return takes
        from vox8.eval.proof import word_errors

        clips = [self._as_stored(tasks[at].key, takes[at]) for at in audible]
        language, judged = self._narrator.language, list(takes)
        heard = self._listener.hear(clips, takes[audible[0]].record.sample_rate, language)
        for at, words in zip(audible, heard, strict=True):
            # A respelled word may be heard as it is written or as it is said.
            texts = dict.fromkeys((tasks[at].passage.text, tasks[at].passage.spoken))
            found = min((self._listener.differences(text, words, language) for text in texts), key=word_errors)
            record = takes[at].record.model_copy(update={"listener": self._listener.name, "differences": tuple(found)})
            judged[at] = _Take(record, takes[at].samples, word_errors(found))
        return judged

    def _as_stored(self, key: str, take: _Take) -> Samples:
        """In 16 bits, so that a take is heard the same whether it is new or was stored."""
        if take.samples is None:
            return self._work.audio(key, take.record).read()
        return np.frombuffer(pcm16(take.samples), "<i2") / FULL_SCALE


def _in_words(wanted: str, heard: str) -> str:
    if wanted and heard:
        return f'"{wanted}" was heard as "{heard}"'
    return f'"{wanted}" is missing' if wanted else f'"{heard}" is extra'
