"""Continuous batching inside a runner: each step is a bounded prefill, and then one decode step for every slot."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from vox8.models.interface import NO_OUTPUT, RunnerInfo, StepOutput
from vox8.runtime.device import memory_by_purpose, working_on
from vox8.runtime.snapshot import Snapshot, SnapshotPool
from vox8.runtime.timer import DeviceTimer

_PARKED_SHARE = 16  # Parked segments may take this fraction of the slots' memory again, on the device.


class PrefillChunk(NamedTuple):
    """Some positions of one slot's prompt."""

    slot: int
    prompt: Any
    positions: range


def chunk_rows(chunks: Sequence[PrefillChunk]) -> Iterator[tuple[slice, PrefillChunk]]:
    """Each chunk, with its rows in the prefill batch."""
    end = 0
    for chunk in chunks:
        yield slice(end, end := end + len(chunk.positions)), chunk


@dataclass
class SlotProgress:
    """How far a slot has got. Families add their own state."""

    prompt: Any  # with a `limit` on its decode steps
    prefill_length: int
    position: int = 0  # the next to be launched

    @property
    def decoded(self) -> int:
        """Decode steps that have been launched. It is negative until the prefill is done."""
        return self.position - self.prefill_length


Progress = TypeVar("Progress", bound=SlotProgress)


class BatchedRunner(ABC, Generic[Progress]):
    """The part of `Runner` that is the same for every family with an executor."""

    def __init__(self, executor: Any, info: RunnerInfo) -> None:
        self.executor, self._device, graph = executor, executor.model.device, executor.decode_graph
        self.info = replace(info, graph_sizes=tuple(graph.sizes) if graph.captured else ())
        self._slots: dict[int, Progress] = {}
        self._timer = DeviceTimer(self._device)
        self._snapshots = SnapshotPool(executor.slot_bytes // _PARKED_SHARE)

    def start(self, slot: int, prompt: Any) -> None:
        self._slots[slot] = self._new_progress(prompt)

    def park(self, slot: int) -> tuple[Progress, Snapshot]:
        progress = self._slots.pop(slot)
        with working_on(self._device):
            return progress, self._snapshots.take(self.executor.slot_views(slot, progress.position))

    def resume(self, slot: int, parked: tuple[Progress, Snapshot]) -> None:
        self._slots[slot], snapshot = parked
        with working_on(self._device):
            snapshot.restore(self.executor.slot_views(slot, self._slots[slot].position))

    def step(self, slots: Sequence[int]) -> Callable[[], Sequence[StepOutput]]:
        with working_on(self._device), torch.inference_mode():  # It spares each eager op some dispatch.
            self._prefill(slots)
            decoding = {slot: each for slot in slots if 0 <= (each := self._slots[slot]).decoded < each.prompt.limit}
            if not decoding:
                return lambda: [NO_OUTPUT] * len(slots)
            with self._timer.timing(len(decoding)):
                wait = self._decode(decoding)

        def read() -> list[StepOutput]:
            with working_on(self._device):
                outputs = dict(zip(decoding, wait(), strict=True))
            return [outputs.get(slot, NO_OUTPUT) for slot in slots]

        return read

    def wait_until_nearly_done(self) -> None:
        """At once, which suits a family whose steps are short."""

    def decode_times(self) -> list[tuple[int, float]]:
        return self._timer.finished()

    def release(self, slot: int) -> None:
        self._slots.pop(slot, None)

    def memory(self) -> Mapping[str, int]:
        return memory_by_purpose(self._device, self.executor.slot_bytes)

    @abstractmethod
    def _new_progress(self, prompt: Any) -> Progress: ...

    @abstractmethod
    def _decode(self, decoding: Mapping[int, Progress]) -> Callable[[], list[StepOutput]]:
        """Launches a decode step, advances the positions, and returns a function that waits for the step."""

    def _open(self, slot: int, progress: Progress) -> int:
        """Readies a slot for its prefill. Returns how many positions that had to run."""
        self.executor.reset(slot, progress.prompt)
        return 0

    def _prefill(self, slots: Sequence[int]) -> None:
        """Chunked prefill: a step takes a bounded number of positions, so that newcomers never stall the streams."""
        chunks, room = [], self.executor.prefill_rows
        for slot in slots:
            if (progress := self._slots[slot]).decoded < 0 < room:
                spent = 0 if progress.position else self._open(slot, progress)
                count = min(-progress.decoded, room)
                chunks.append(PrefillChunk(slot, progress.prompt, range(progress.position, progress.position + count)))
                progress.position += count
                room -= count + spent
        if chunks:
            self.executor.prefill(chunks)
