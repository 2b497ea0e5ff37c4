"""The interface to a model family. The engine and its scheduler know slots and audio, never tokens or latents."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from vox8.audio.pcm import Samples
from vox8.settings import LoadOptions, SpeechOptions

ClipFeatures = Mapping[str, NDArray[np.float32]]  # named arrays that only the family reads
CloneMode = Literal["reference", "continuation", "both"]
# Both the `clip_encoder` and the one array of a family that clones from an embedding, such as a `.npy` file holds.
SPEAKER_VECTOR = "speaker-vector"


@dataclass(frozen=True)
class SegmentRequest:
    """Everything that the model needs to speak one segment once."""

    text: str
    seed: int
    options: SpeechOptions = field(default_factory=SpeechOptions)  # a family reads its own with `Options.of`
    style: str = ""  # a bare description, without parentheses
    clip: ClipFeatures | None = None
    mode: CloneMode = "reference"
    transcript: str = ""  # of the clip, ready to be joined to `text`; unused in reference mode
    # Set on a request's first segment if the transcript may be dropped: the text of its largest segment. `prepare`
    # raises `TranscriptTooLong` unless that fits too, so that the cloning mode never changes within a request.
    largest_text: str = ""


@dataclass(frozen=True)
class RunnerInfo:
    """What a loaded model is and can do."""

    family: str
    folder: Path
    sample_rate: int
    step_seconds: float  # of audio: what `max_steps` counts
    clip_rate: int  # what `encode_clip` takes
    clip_encoder: str  # a digest: clips encoded by one model suit every model that has the same one
    slots: int
    device: str  # such as "NVIDIA H100 80GB HBM3" or "cpu"
    path: str  # such as "fp8 weights, Triton kernels, CUDA graphs"
    fallback_reason: str = ""  # why the tuned path is not in use, if it was asked for
    clone_modes: tuple[CloneMode, ...] = ("reference", "continuation", "both")
    takes_style: bool = True
    segment_seconds: float = 12.0  # Cloned speech is reported to distort from about 20 s, or 100 Chinese characters.
    graph_sizes: tuple[int, ...] = ()  # the batch sizes of its CUDA graphs, with which `step` returns at once


class StepOutput(NamedTuple):
    """What one step gave one slot."""

    samples: Samples  # may be empty
    # "done": the model stopped, or reached the caller's `max_steps`. "runaway": it reached our own length cap.
    end: Literal["done", "runaway"] | None = None
    finite: bool = False  # The runner has checked the samples, with the rest of their batch.


NO_OUTPUT = StepOutput(np.zeros(0, np.float32))


class Trace(NamedTuple):
    """A segment's latent patches, for comparing two models under teacher forcing."""

    patches: NDArray[np.float32]  # [patches, values]: what the model itself made of each step
    stops: NDArray[np.bool_]  # [patches]: whether it would have made that one the last


class Runner(Protocol):
    """A loaded model. `prepare` and `memory` may be called from any thread, the rest only from the scheduler's."""

    info: RunnerInfo

    def encode_clip(self, samples: Samples) -> ClipFeatures: ...

    def prepare(self, segment: SegmentRequest) -> Any:
        """Builds the prompt for `start`. All bad input fails here, with `InvalidInput`."""

    def start(self, slot: int, prompt: Any) -> None: ...

    def step(self, slots: Sequence[int]) -> Callable[[], Sequence[StepOutput]]:
        """Launches one step and returns a function that waits for it and gives one output for each slot.

        The slots come most urgent first, and others keep their state. With CUDA graphs, the next step is launched
        before this one is read, so a slot may be stepped once past its end.
        """

    def release(self, slot: int) -> None: ...

    def memory(self) -> Mapping[str, int]:
        """Bytes held, by purpose."""


@runtime_checkable
class ParkingRunner(Protocol):
    """A runner whose slots can be given up in the middle of a segment, which later goes on exactly as it would have."""

    def park(self, slot: int) -> Any:
        """Frees the slot, and returns its state for `resume`."""

    def resume(self, slot: int, parked: Any) -> None: ...


@runtime_checkable
class TimedRunner(Protocol):
    """A runner that can tell how its device is getting on."""

    def wait_until_nearly_done(self) -> None:
        """Returns while the latest step still has about as long to run as it takes to launch another."""

    def decode_times(self) -> list[tuple[int, float]]:
        """The rows and the device's seconds of each decode step that has ended since the last call."""


class Family(NamedTuple):
    """A family's torch-free facts. Its `load.load(path, device, options, defaults)` gives a runner."""

    name: str  # of its package
    title: str  # for users
    find: Callable[[Path], Path | None]  # the path to load, if this folder or file holds one of its models
    speech_options: type[SpeechOptions]
    load_options: type[LoadOptions] = LoadOptions
    takes_fp8_and_lora: bool = False
    memory_advice: str = "fewer slots or a shorter context"
    # What a dry run must know without loading the model. The runner's info repeats the first two.
    takes_style: bool = RunnerInfo.takes_style
    segment_seconds: float = RunnerInfo.segment_seconds
    hub_names: tuple[str, ...] = ()  # parts of a hub id, beside its own name, that tell this family
    hub_files: Mapping[str, list[str]] = {}  # what to download of repositories that hold one model several times over
