"""The speech options of families that sample patches by flow matching."""

from pydantic import Field

from vox8.settings import SpeechOptions

MAX_SOLVER_STEPS = 50

_SPARE_PATCHES = 10
_SPARE_SECONDS = 3
_SLOWNESS_PER_RATIO = 4 / 6  # At the default ratio threshold, speech may last four times as long as expected.


class FlowOptions(SpeechOptions):
    cfg_value: float = Field(
        default=2.0, ge=0.1, le=10, description="Guidance, or how closely speech follows text and voice."
    )
    inference_timesteps: int = Field(default=10, ge=2, le=MAX_SOLVER_STEPS, description="Solver steps for each patch.")
    retry_badcase_ratio_threshold: float = Field(
        default=6.0,
        ge=1,
        le=50,
        description="Patches a text token past which a take is a runaway. Scales the cap by seconds too.",
    )

    def runaway_patches(self, seconds: float, tokens: int, patch_seconds: float) -> int:
        """The length cap, by expected seconds too: upstream's by tokens is loose in a script of one token a byte."""
        ratio = self.retry_badcase_ratio_threshold
        return int(
            min(
                tokens * ratio + _SPARE_PATCHES,
                (seconds * ratio * _SLOWNESS_PER_RATIO + _SPARE_SECONDS) / patch_seconds,
            )
        )
