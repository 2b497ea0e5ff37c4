"""A causal convolution's taps with Snake on either side, and its projection too where the channels are few."""

import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from vox8.ops.operands import Convolution
from vox8.ops.triton.launch import ON_GPU, Launcher, admit_next, await_inputs, settled

_FUSED_CHANNELS = 128  # past this, a separate product is faster


@triton.jit
def _snake(x: tl.tensor, alphas: tl.tensor, c: tl.tensor, inside: tl.tensor) -> tl.tensor:
    if alphas is not None:
        alpha = tl.load(alphas + c, inside, 1.0)
        # The hardware's sine is one instruction, and far finer than the float16 that the result becomes.
        wave = libdevice.fast_sinf(alpha * x) if ON_GPU else tl.sin(alpha * x)
        x += wave * wave * (1 / (alpha + 1e-9))
    return x


@triton.jit
def _read(
    x: tl.tensor,
    past: tl.tensor,
    affine: tl.tensor,
    t: tl.tensor,
    c: tl.tensor,
    mask: tl.tensor,
    channels: tl.tensor,
) -> tl.tensor:
    """Steps `t` of the input, or of its history, which ends at `past`, where they are negative."""
    values = tl.load(tl.where(t < 0, past, x) + t * channels + c, mask, 0.0).to(tl.float32)
    if affine is not None:
        scale, shift = tl.load(affine + c, c < channels), tl.load(affine + channels + c, c < channels)
        values = tl.where(t < 0, values, values * scale + shift)
    return values


@triton.jit(do_not_specialize=["time", "dilation"])
def _taps(
    x: tl.tensor,
    past: tl.tensor,
    future: tl.tensor,
    affine: tl.tensor,
    before: tl.tensor,
    depthwise: tl.tensor,
    after: tl.tensor,
    w: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    time: tl.tensor,
    channels: tl.tensor,
    dilation: tl.tensor,
    history_stride: tl.tensor,
    TAPS: tl.constexpr,
    STEPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """With `w`, a program holds every channel, projects them and adds the input. The last programs save the history."""
    admit_next(OVERLAP)
    history, tiles, row = (TAPS - 1) * dilation, tl.cdiv(time, STEPS), tl.program_id(2)
    tile, channel = tl.program_id(0), tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    c, inside = channel[None, :], channel[None, :] < channels
    x += row * time * channels
    past += row * history_stride + history * channels
    await_inputs(OVERLAP)
    if tile >= tiles:
        h = (tile - tiles) * STEPS + tl.arange(0, STEPS)[:, None]
        kept = _read(x, past, affine, time - history + h, c, inside & (h < history), channels)
        tl.store(future + row * history_stride + h * channels + c, kept, inside & (h < history))
    else:
        t = tile * STEPS + tl.arange(0, STEPS)[:, None]
        mask, at = inside & (t < time), (row * time + t) * channels
        if depthwise is not None:
            total = tl.zeros([STEPS, CHANNELS], tl.float32) + tl.load(depthwise + TAPS * channels + c, inside, 0.0)
        for tap in tl.static_range(TAPS):
            values = _read(x, past, affine, t - history + tap * dilation, c, mask, channels)
            activated = _snake(values, before, c, inside)
            if depthwise is None:
                tl.store(out + at * TAPS + tap * channels + c, activated, mask)
            else:
                total += activated * tl.load(depthwise + tap * channels + c, inside, 0.0)
        if depthwise is not None:
            total = _snake(total, after, c, inside)
            if w is not None:
                weights = tl.load(w + channel[:, None] * channels + c, inside & (channel[:, None] < channels), 0.0)
                total = tl.dot(settled(total.to(weights.dtype)), tl.trans(weights)) + tl.load(bias + c, inside) + values
            tl.store(out + at + c, total, mask)


def is_fused(conv: Convolution) -> bool:
    """Whether `taps` does the whole convolution. Otherwise it leaves the projection and the skip to a product."""
    return conv.skip and conv.affine is None and conv.depthwise is not None and conv.channels <= _FUSED_CHANNELS


def taps(launch: Launcher, x: Tensor, conv: Convolution, past: Tensor, future: Tensor) -> Tensor:
    rows, time, channels = x.shape
    out = x.new_empty(rows, time, channels * (conv.taps if conv.depthwise is None else 1))
    project = conv.project if is_fused(conv) else None
    block = max(16, triton.next_power_of_2(channels if project else min(channels, 64)))
    steps = max(16, (2048 if project else 1024) // block)
    launch(
        _taps,
        (triton.cdiv(time, steps) + triton.cdiv(conv.history, steps), triton.cdiv(channels, block), rows),
        *(x, past, future, conv.affine, conv.snake_before, conv.depthwise, conv.snake_after),
        *((project.weight, project.bias) if project else (None, None)),
        *(out, time, channels, conv.dilation, past.stride(0)),
        TAPS=conv.taps,
        STEPS=steps,
        CHANNELS=block,
    )
    return out
