"""Passages as one stream that reads like a `Speech`: in a row for `say --verify`, or each at its cue for dubbing."""

import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from vox8.audio.effects import Effects
from vox8.audio.pcm import Samples
from vox8.book.dubbing import TOLERANCE_SECONDS, Dubber
from vox8.book.layout import place
from vox8.book.narrator import Narrator
from vox8.book.passages import Passage
from vox8.book.synthesis import BatchSynthesizer, SpokenPassage
from vox8.book.track import Mastering, render, silence
from vox8.book.work import WorkFolder
from vox8.errors import SynthesisError
from vox8.request import Segment
from vox8.settings import SpeechOptions
from vox8.text.subtitles import timestamp

if TYPE_CHECKING:
    from vox8.eval.proof import ProofListener


class JoinedSpeech:
    """One passage after another. Its `notes` list what the listener still finds wrong, each with its time."""

    def __init__(self, narrator: Narrator, listener: "ProofListener | None", passages: Sequence[Passage]) -> None:
        self.sample_rate, self.seed = narrator.options.sample_rate or narrator.sample_rate, narrator.options.seed or 0
        self.segments: list[Segment] = []
        self.notes: list[str] = []
        self.style, self.progress = "", 0.0
        self._narrator, self._listener, self._passages = narrator, listener, passages
        self._mastering = Mastering(self.sample_rate, narrator.options.speed)
        self._chunks = self._read()

    def __iter__(self) -> Iterator[Samples]:
        return self._chunks

    def close(self) -> None:
        self._chunks.close()

    def _read(self) -> Generator[Samples, None, None]:
        fade_out = Effects(self.sample_rate, SpeechOptions(fade_out=self._narrator.options.fade_out))
        with tempfile.TemporaryDirectory(prefix="vox8-") as folder, WorkFolder.opened(Path(folder)) as work:
            synthesizer = BatchSynthesizer(self._narrator, work, self._listener)
            with closing(synthesizer.speak(self._passages, self._note_progress)) as speech:
                yield from filter(len, fade_out.apply(self._track(map(_audible, speech))))
        self.notes[:0] = synthesizer.notes

    def _track(self, speech: Iterator[SpokenPassage]) -> Iterator[Samples]:
        end, rate = 0, self.sample_rate
        for spoken, placement in place(speech, self._mastering, 0):
            yield from render([placement], end, end := placement.end, self._mastering)
            self.segments.append(Segment(spoken.passage.text, placement.start / rate, end / rate))
            self._note(placement.start / rate, [spoken.fault])
        yield from silence(round(self._passages[-1].pause * rate))

    def _note(self, seconds: float, faults: Iterable[str]) -> None:
        self.notes += [f"{timestamp(seconds)} {fault}" for fault in faults if fault]

    def _note_progress(self, done: float, total: float) -> None:
        self.progress = done / total


class DubbedSpeech(JoinedSpeech):
    """Each cue's passages at its time. Its `notes` also list the cues that overrun."""

    def __init__(
        self,
        narrator: Narrator,
        listener: "ProofListener | None",
        cues: Sequence[tuple[Segment, Sequence[Passage]]],
        max_speed: float,
    ) -> None:
        super().__init__(narrator, listener, [passage for _, passages in cues for passage in passages])
        self._cues, self._dubber = cues, Dubber(self._mastering, max_speed)

    def _track(self, speech: Iterator[SpokenPassage]) -> Iterator[Samples]:
        yield from self._dubber.track((cue, list(islice(speech, len(passages)))) for cue, passages in self._cues)
        for cue, passages, speed, end in self._dubber.dubbed:
            self.segments.append(cue._replace(end=end))
            self._note(cue.start, (passage.fault for passage in passages))
            if (overrun := end - cue.end) > TOLERANCE_SECONDS:
                self._note(cue.start, [f"overruns by {overrun:.2f} s at speed {speed:g}: {cue.text:.60}"])


def _audible(spoken: SpokenPassage) -> SpokenPassage:
    """As in any other `say`, a segment that cannot be spoken fails the whole."""
    if spoken.failure:
        raise SynthesisError(spoken.failure)
    return spoken
