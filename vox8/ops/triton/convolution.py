"""A causal convolution's taps with Snake on either side, and its projection too where the channels are few."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from vox8.ops.operands import Convolution
from vox8.ops.triton.arithmetic import divide
from vox8.ops.triton.launch import ON_GPU, Launcher, admit_next, await_inputs, settled

_FUSED_CHANNELS = 64  # past this, a separate product is faster
_RUN = tl.constexpr(4)  # outputs, a dilation apart, that share their taps' Snakes; `_depthwise` spells out four


@triton.jit
def _channel_values(at: tl.tensor, row: tl.constexpr, c: tl.tensor, channels: tl.tensor) -> tl.tensor:
    return tl.load(at + row * channels + c, c < channels, 1.0)


@triton.jit
def _snake(x: tl.tensor, alpha: tl.tensor) -> tl.tensor:
    if alpha is not None:
        # The hardware's sine is one instruction, and far finer than the float16 that the result becomes.
        wave = libdevice.fast_sinf(alpha * x) if ON_GPU else tl.sin(alpha * x)
        x += wave * wave * divide(1.0, alpha + 1e-9)
    return x


@triton.jit
def _read(
    x: tl.tensor, past: tl.tensor, affine: tl.tensor, t: tl.tensor, c: tl.tensor, time: tl.tensor, channels: tl.tensor
) -> tl.tensor:
    """Steps `t` of the input, or of its history, which ends at `past`, where they are negative."""
    values = tl.load(tl.where(t < 0, past, x) + (t * channels + c), (t < time) & (c < channels), 0.0).to(tl.float32)
    if affine is not None:
        scaled = values * _channel_values(affine, 0, c, channels) + _channel_values(affine, 1, c, channels)
        values = tl.where(t < 0, values, scaled)
    return values


@triton.jit
def _add_tap(
    y: tl.tensor,
    values: tl.tensor,
    weights: tl.tensor,
    TAP: tl.constexpr,
    c: tl.tensor,
    channels: tl.tensor,
    TAPS: tl.constexpr,
) -> tl.tensor:
    if TAP >= 0 and TAP < TAPS:
        y += values * _channel_values(weights, TAP, c, channels)
    return y


@triton.jit
def _depthwise(
    source: tl.tuple, first: tl.tensor, dilation: tl.tensor, before: tl.tensor, weights: tl.tensor, TAPS: tl.constexpr
) -> tl.tensor:
    """[_RUN x lanes, channels]. A *lane* is a run of outputs from its `first` step on, which one thread holds."""
    x, past, affine, c, time, channels = source
    y0 = tl.zeros([first.shape[0], c.shape[1]], tl.float32) + _channel_values(weights, TAPS, c, channels)
    y1, y2, y3 = y0, y0, y0
    for j in tl.static_range(TAPS + _RUN - 1):
        values = _snake(_read(x, past, affine, first + (j - TAPS + 1) * dilation, c, time, channels), before)
        y0 = _add_tap(y0, values, weights, j, c, channels, TAPS)
        y1 = _add_tap(y1, values, weights, j - 1, c, channels, TAPS)
        y2 = _add_tap(y2, values, weights, j - 2, c, channels, TAPS)
        y3 = _add_tap(y3, values, weights, j - 3, c, channels, TAPS)
    runs = tl.permute(tl.join(tl.join(y0, y2), tl.join(y1, y3)), [2, 3, 0, 1])
    return tl.reshape(runs, [_RUN * first.shape[0], c.shape[1]])


@triton.jit(do_not_specialize=["time", "dilation", "tiles"])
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
    tiles: tl.tensor,
    TAPS: tl.constexpr,
    LANES: tl.constexpr,
    CHANNELS: tl.constexpr,
    SUMMED: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """With `w`, a program holds every channel, projects them and adds the input. The last programs save the history."""
    history, row, STEPS = (TAPS - 1) * dilation, tl.program_id(2), _RUN * LANES
    tile, channel = tl.program_id(0), tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    # As many channels to a thread as of the float32 vectors, so that none has to move.
    c = tl.max_contiguous(tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :], [1, 4])
    inside, i = c < channels, tl.arange(0, _RUN * LANES)[:, None]
    x += row * time * channels
    past += row * history_stride + history * channels
    alpha_before = None if before is None else _channel_values(before, 0, c, channels)
    alpha_after = None if after is None else _channel_values(after, 0, c, channels)
    if w is not None:
        square = (channel[:, None] < channels) & (channel[None, :] < channels)
        weights = tl.load(w + channel[:, None] * channels + channel[None, :], square, 0.0)
    await_inputs(OVERLAP)
    admit_next(OVERLAP)
    if tile >= tiles:
        h = (tile - tiles) * STEPS + i
        kept = _read(x, past, affine, time - history + h, c, time, channels)
        tl.store(future + row * history_stride + h * channels + c, kept, inside & (h < history))
    elif depthwise is None:
        t = tile * STEPS + i
        for tap in tl.static_range(TAPS):
            values = _snake(_read(x, past, affine, t - history + tap * dilation, c, time, channels), alpha_before)
            tl.store(out + ((row * time + t) * TAPS + tap) * channels + c, values, inside & (t < time))
    else:
        lane = tile * LANES + tl.arange(0, LANES)[:, None]
        first = lane + lane // dilation * ((_RUN - 1) * dilation)
        total = _depthwise((x, past, affine, c, time, channels), first, dilation, alpha_before, depthwise, TAPS)
        total = _snake(total, alpha_after)
        lanes = tile * LANES + i % LANES
        t = lanes + (lanes // dilation * (_RUN - 1) + i // LANES) * dilation
        if w is not None:
            total = tl.dot(settled(total.to(weights.dtype)), tl.trans(weights)) + tl.load(bias + c, inside)
            total += tl.load(x + t * channels + c, inside & (t < time))
        if SUMMED:
            tl.store(out + row * time + t, tl.sum(tl.where(inside, total, 0.0), 1)[:, None], t < time)
        else:
            tl.store(out + (row * time + t) * channels + c, total, inside & (t < time))


def is_fused(conv: Convolution) -> bool:
    """Whether `taps` does the whole convolution. Otherwise it leaves the projection and the skip to a product."""
    return conv.skip and conv.affine is None and conv.depthwise is not None and conv.channels <= _FUSED_CHANNELS


def taps(launch: Launcher, x: Tensor, conv: Convolution, past: Tensor, future: Tensor) -> Tensor:
    rows, time, channels = x.shape
    if conv.summed:
        out = x.new_empty((rows, time, 1), dtype=torch.float32)
    else:
        out = x.new_empty(rows, time, channels * (conv.taps if conv.depthwise is None else 1))
    project, run = conv.project if is_fused(conv) else None, _RUN.value
    block = max(16, triton.next_power_of_2(channels if project or conv.summed else min(channels, 64)))
    lanes = max(4, 512 // block)
    tiles = triton.cdiv(triton.cdiv(time, run * conv.dilation) * conv.dilation, lanes)
    launch(
        _taps,
        (tiles + triton.cdiv(conv.history, run * lanes), triton.cdiv(channels, block), rows),
        *(x, past, future, conv.affine, conv.snake_before, conv.depthwise, conv.snake_after),
        *((project.weight, project.bias) if project else (None, None)),
        *(out, time, channels, conv.dilation, past.stride(0), tiles),
        TAPS=conv.taps,
        LANES=lanes,
        CHANNELS=block,
        SUMMED=conv.summed,
    )
    return out
