"""The two ends of a flow solver's step, each as one kernel."""

import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.operands import Linear
from vox8.ops.triton.launch import Launcher
from vox8.ops.triton.pdl import pdl_launch_dependents, pdl_wait, scheduling_fence

_COLUMNS = 128


@triton.jit(do_not_specialize=["slots", "cursors"])
def _flow_rows(
    context: tl.tensor,
    slots: tl.tensor,
    times: tl.tensor,
    cursors: tl.tensor,
    latents: tl.tensor,
    w: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    WIDTH: tl.constexpr,
    KNOWN: tl.constexpr,
    KNOWN_BLOCK: tl.constexpr,
    FRAMES: tl.constexpr,
    CHANNELS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    pdl_launch_dependents(PDL)
    CONDITIONS: tl.constexpr = KNOWN - FRAMES
    BRANCH: tl.constexpr = (KNOWN + 1 + FRAMES) * WIDTH
    row, columns = tl.program_id(0), tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    r, f, c = tl.arange(0, KNOWN_BLOCK)[:, None], tl.arange(0, 16)[:, None], tl.arange(0, CHANNELS)[None, :]
    weights, shift = tl.load(w + columns[:, None] * CHANNELS + c), tl.load(bias + columns)
    pdl_wait(PDL)
    slot, cursor = tl.load(slots + row), tl.load(cursors + row)
    frames = tl.load(latents + (row * FRAMES + f) * CHANNELS + c, f < FRAMES, 0.0)
    known = tl.load(context + (slot * KNOWN + r) * WIDTH + columns[None, :], r < KNOWN)
    time = tl.load(times + cursor * WIDTH + columns)
    scheduling_fence()
    projected = tl.dot(frames.to(weights.dtype), tl.trans(weights)) + shift[None, :]
    for branch in tl.static_range(2):
        at = out + (2 * row + branch) * BRANCH + columns
        shown = known if branch == 0 else tl.where(r < CONDITIONS, 0.0, known)
        tl.store(at[None, :] + tl.where(r < CONDITIONS, r, r + 1) * WIDTH, shown, r < KNOWN)
        tl.store(at + CONDITIONS * WIDTH, time)
        tl.store(at[None, :] + (KNOWN + 1 + f) * WIDTH, projected, f < FRAMES)


@triton.jit(do_not_specialize=["cfg_value", "cursors"])
def _guided_step(
    latents: tl.tensor,
    velocity: tl.tensor,
    cfg_value: tl.tensor,
    sizes: tl.tensor,
    cursors: tl.tensor,
    last: tl.tensor,
    VALUES: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    pdl_launch_dependents(PDL)
    pdl_wait(PDL)
    row, i = tl.program_id(0), tl.arange(0, VALUES)
    cursor, cfg, x = tl.load(cursors + row), tl.load(cfg_value + row), tl.load(latents + row * VALUES + i)
    guided, free = tl.load(velocity + 2 * row * VALUES + i), tl.load(velocity + (2 * row + 1) * VALUES + i)
    before = tl.load(last + row * VALUES + i)
    size, last_size = tl.load(sizes + 2 * cursor), tl.load(sizes + 2 * cursor + 1)
    free *= tl.sum(guided * free) / (tl.sum(free * free) + 1e-8)
    guided = free + cfg * (guided - free)
    tl.store(latents + row * VALUES + i, x - size * guided - tl.where(last_size != 0, last_size * before, 0.0))
    tl.store(last + row * VALUES + i, guided)
    tl.store(cursors + row, cursor + (size != 0))


def flow_rows(
    launch: Launcher, context: Tensor, slots: Tensor, times: Tensor, cursors: Tensor, latents: Tensor, project: Linear
) -> Tensor:
    (_, known, width), (rows, frames, channels) = context.shape, latents.shape
    out = context.new_empty(rows, 2, known + 1 + frames, width)
    columns = min(_COLUMNS, width & -width)
    launch(
        _flow_rows,
        (rows, width // columns),
        *(context, slots, times, cursors, latents, project.weight, project.bias, out),
        WIDTH=width,
        KNOWN=known,
        KNOWN_BLOCK=triton.next_power_of_2(known),
        FRAMES=frames,
        CHANNELS=channels,
        COLUMNS=columns,
    )
    return out


def guided_step(
    launch: Launcher, latents: Tensor, velocity: Tensor, cfg_value: Tensor, sizes: Tensor, cursors: Tensor, last: Tensor
) -> None:
    # One warp, so that every thread has read the cursor before it is written.
    launch(
        _guided_step,
        (len(latents),),
        latents,
        velocity,
        cfg_value,
        sizes,
        cursors,
        last,
        VALUES=velocity.shape[2],
        num_warps=1,
    )
