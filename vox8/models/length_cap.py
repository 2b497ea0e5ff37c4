"""The length past which a VoxCPM generation counts as a runaway."""

from vox8.runner import Take
from vox8.text.duration import expected_seconds

_SPARE_PATCHES = 10
_SPARE_SECONDS = 3
_SLOWNESS_PER_RATIO = 4 / 6  # At the default ratio threshold, speech may last four times as long as expected.


def runaway_patches(take: Take, tokens: int, patch_seconds: float) -> int:
    """The lower of upstream's cap by text tokens and a cap by expected seconds.

    Tokens alone are too loose for a script that takes one token for each byte.
    """
    ratio = take.options.retry_badcase_ratio_threshold
    seconds = expected_seconds(take.text) * ratio * _SLOWNESS_PER_RATIO + _SPARE_SECONDS
    return int(min(tokens * ratio + _SPARE_PATCHES, seconds / patch_seconds))
