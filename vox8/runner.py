"""The one interface to a model family. The scheduler and the engine know slots and audio, never tokens or latents."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from vox8.settings import SpeechOptions
from vox8.settings.speech import VOXCPM_OPTIONS

Samples = NDArray[np.float32]  # mono, within [-1, 1]
EncodedClip = Mapping[str, NDArray[np.float32]]  # named arrays that only the family reads
CloneMode = Literal["reference", "continuation", "both"]
# Both the `clip_encoder` and the one array of a family that clones from an embedding, such as a `.npy` file holds.
SPEAKER_VECTOR = "speaker-vector"


@dataclass(frozen=True)
class Take:
    """One pass of the model over one segment."""

    text: str
    seed: int
    options: SpeechOptions = field(default_factory=SpeechOptions)  # a runner reads the sampling options alone
    style: str = ""  # a bare description, without parentheses
    clip: EncodedClip | None = None
    mode: CloneMode = "reference"
    transcript: str = ""  # of the clip, ready to be joined to `text`; unused in reference mode
    # Set on a request's first segment if the transcript may be dropped: the text of its largest segment. `prepare`
    # raises `TranscriptTooLong` unless that fits too, so that the cloning mode never changes within a request.
    largest_text: str = ""


@dataclass(frozen=True)
class RunnerInfo:
    family: str
    folder: Path
    sample_rate: int
    clip_rate: int  # what `encode_clip` takes
    clip_encoder: str  # a digest: clips encoded by one model suit every model that has the same one
    slots: int
    device: str  # such as "NVIDIA H100 80GB HBM3" or "cpu"
    path: str  # such as "fp8 weights, Triton kernels, CUDA graphs"
    fallback_reason: str = ""  # why the tuned path is not in use, if it was asked for
    clone_modes: tuple[CloneMode, ...] = ("reference", "continuation", "both")
    takes_style: bool = True
    own_options: frozenset[str] = VOXCPM_OPTIONS  # those that it acts on, of the options that not every family has
    segment_seconds: float = 12.0  # Cloned speech is reported to distort from about 20 s, or 100 Chinese characters.


class Output(NamedTuple):
    samples: Samples  # may be empty
    # "done": the model stopped, or reached the caller's `max_steps`. "runaway": it reached our own length cap.
    end: Literal["done", "runaway"] | None = None


class Runner(Protocol):
    """`prepare` and `memory` may be called from any thread; the rest only from the scheduler's."""

    info: RunnerInfo

    def encode_clip(self, samples: Samples) -> EncodedClip: ...

    def prepare(self, take: Take) -> Any:
        """Builds the prompt for `start`. All bad input fails here, with `InvalidInput`."""

    def start(self, slot: int, prompt: Any) -> None: ...

    def step(self, slots: Sequence[int]) -> Callable[[], Sequence[Output]]:
        """Launches one step and returns a function that waits for it and gives one output for each slot.

        The next step may be launched before this one is read, so a slot may be stepped once past its end.
        """

    def release(self, slot: int) -> None: ...

    def memory(self) -> Mapping[str, int]:
        """Bytes held, by purpose."""
