"""Comparing a kernel's result with the plain ops', for the check at load."""

import logging

from torch import Tensor

log = logging.getLogger(__name__)


class KernelMismatch(Exception):
    """The tuned path does not compute what the plain one does."""


def require_close(stage: str, got: Tensor, wanted: Tensor, tolerance: float, floor: float = 1e-3) -> float:
    """The largest error of a row, as a share of that row's norm, or of `floor` if that is larger.

    A value counts for at most 20 times its row's median, or an outlier channel would hide every other.
    """
    got, wanted = got.float(), wanted.float()
    cap = 20 * wanted.abs().median(-1, keepdim=True).values + floor
    weights = (cap / wanted.abs()).clamp_max(1)
    error = float((((got - wanted) * weights).norm(dim=-1) / (wanted * weights).norm(dim=-1).clamp_min(floor)).max())
    return require_small(stage, error, tolerance)


def require_same_scale(stage: str, got: Tensor, wanted: Tensor, tolerance: float) -> float:
    """The error of `got`'s overall scale. Rounding points every way and barely moves it; a wrong factor does."""
    got, wanted = got.float().flatten(), wanted.float().flatten()
    return require_small(f"the scale of {stage}", abs(float(got @ wanted / (wanted @ wanted)) - 1), tolerance)


def require_small(stage: str, error: float, tolerance: float) -> float:
    log.debug("%s differs from the plain path by %.2g, and may by %g", stage, error, tolerance)
    if not error <= tolerance:  # NaN fails too.
        raise KernelMismatch(f"{stage} differs from the plain path by {error:.2g} of its size")
    return error
