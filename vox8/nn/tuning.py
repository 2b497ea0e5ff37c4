"""Finding the fastest path that builds on this card and computes what the plain one does."""

import gc
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import torch
from torch import Tensor

from vox8.errors import SynthesisError
from vox8.nn.device import has_bfloat16, working_on

if TYPE_CHECKING:
    from vox8.ops.triton.launch import Card

log = logging.getLogger(__name__)
Built = TypeVar("Built")

PLAIN = "plain PyTorch"


class Disagreement(Exception):
    """The tuned path does not compute what the plain one does."""


def first_working_path(device: torch.device, build: Callable[["Card"], Built]) -> tuple[Built | None, str, str]:
    """What `build`, which checks its own work, first gave; its kernels' name; and why the best are not in use."""
    if not has_bfloat16(device):
        return None, PLAIN, "the kernels need a card of compute capability 8.0 or more"
    try:
        from vox8.ops.triton.launch import Card
    except ImportError as error:
        return None, PLAIN, f"Triton cannot be imported: {error}"
    card, reason = Card.of(device), ""
    paths = {card: "Triton kernels"}
    paths.setdefault(replace(card, overlaps=False, has_fp8=False), "basic Triton kernels")
    for features, path in paths.items():
        try:
            with working_on(device):
                return build(features), path, reason
        except SynthesisError:  # Out of memory, or a lost device: the next path would fare no better.
            raise
        except Exception as error:  # Compilers, drivers and graph capture fail in many ways.
            log.debug("%s failed", path, exc_info=True)
            reason = reason or f"the tuned path failed: {' '.join(str(error).split())[-300:]}"
        gc.collect()
    return None, PLAIN, reason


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
    """Rounding errors point every way, so they barely move this ratio, while a wrong factor shows in full."""
    got, wanted = got.float().flatten(), wanted.float().flatten()
    return require_small(f"the scale of {stage}", abs(float(got @ wanted / (wanted @ wanted)) - 1), tolerance)


def require_small(stage: str, error: float, tolerance: float) -> float:
    log.debug("%s differs from the plain path by %.2g, and may by %g", stage, error, tolerance)
    if not error <= tolerance:  # NaN fails too.
        raise Disagreement(f"{stage} differs from the plain path by {error:.2g} of its size")
    return error
