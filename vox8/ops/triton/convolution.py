"""A causal convolution's taps with Snake on either side, and its projection too where the channels are few."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from vox8.ops.operands import Convolution
from vox8.ops.triton.arithmetic import divide
from vox8.ops.triton.launch import Launcher
from vox8.ops.triton.pdl import ON_GPU, pdl_launch_dependents, pdl_wait, scheduling_fence, settled

_FUSED_CHANNELS = 64  # past this, a separate GEMM is faster
_MOST_RUNS = 9
_RUN = tl.constexpr(4)  # outputs, a dilation apart, that share their taps' Snakes; `_depthwise` joins four


@triton.jit
def _vectors(at: tl.tensor, COUNT: tl.constexpr, c: tl.tensor, channels: tl.tensor) -> tl.tuple:
    """The rows of [COUNT, channels], or none where there is no such table."""
    rows: tl.tuple = ()
    if at is not None:
        for row in tl.static_range(COUNT):
            rows += (tl.load(at + row * channels + c, c < channels, 1.0),)
    return rows


@triton.jit
def _snake(x: tl.tensor, alphas: tl.tuple) -> tl.tensor:
    if len(alphas) > 0:
        alpha = alphas[0]
        # The hardware's sine is one instruction, and far finer than the float16 that the result becomes.
        wave = libdevice.fast_sinf(alpha * x) if ON_GPU else tl.sin(alpha * x)
        x += wave * wave * divide(1.0, alpha + 1e-9)
    return x


@triton.jit
def _read(x: tl.tensor, past: tl.tensor, t: tl.tensor, c: tl.tensor, time: tl.tensor, channels: tl.tensor) -> tl.tensor:
    """Steps `t` of the input, or of its history, which ends at `past`, where they are negative."""
    return tl.load(tl.where(t < 0, past, x) + (t * channels + c), (t < time) & (c < channels), 0.0)


@triton.jit
def _scaled(values: tl.tensor, t: tl.tensor, affine: tl.tuple) -> tl.tensor:
    """The input after the affine. The history is stored with it applied."""
    values = values.to(tl.float32)
    return values if len(affine) == 0 else tl.where(t < 0, values, values * affine[0] + affine[1])


@triton.jit
def _windows(source: tl.tuple, first: tl.tensor, dilation: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    """The input from steps `first` on, from a dilation later on, and so on, after the affine and the Snake."""
    x, past, affine, alpha, c, time, channels = source
    stored: tl.tuple = ()
    windows: tl.tuple = ()
    for j in tl.static_range(COUNT):
        stored += (_read(x, past, first + j * dilation, c, time, channels),)
    scheduling_fence()
    for j in tl.static_range(COUNT):
        windows += (_snake(_scaled(stored[j], first + j * dilation, affine), alpha),)
    return windows


@triton.jit
def _depthwise(windows: tl.tuple, weights: tl.tuple) -> tl.tensor:
    """The depthwise taps: [_RUN x lanes, channels]. A lane is the outputs that one thread makes, run after run."""
    TAPS: tl.constexpr = len(weights) - 1
    ys: tl.tuple = ()
    for output in tl.static_range(_RUN):
        y = weights[TAPS]
        for tap in tl.static_range(TAPS):
            y += windows[output + tap] * weights[tap]
        ys += (y,)
    runs = tl.permute(tl.join(tl.join(ys[0], ys[2]), tl.join(ys[1], ys[3])), [2, 3, 0, 1])
    return tl.reshape(runs, [_RUN * runs.shape[2], runs.shape[3]])


@triton.jit
def _next_run(
    x: tl.tensor, first: tl.tensor, dilation: tl.tensor, c: tl.tensor, end: tl.tensor, channels: tl.tensor
) -> tl.tuple:
    """The input at a run's own steps, as it is stored."""
    stored: tl.tuple = ()
    for j in tl.static_range(_RUN):
        t = first + j * dilation
        stored += (tl.load(x + (t * channels + c), (t < end) & (c < channels), 0.0),)
    return stored


@triton.jit
def _slid(windows: tl.tuple, stored: tl.tuple, source: tl.tuple) -> tl.tuple:
    """The windows, and after them those of a run's own steps."""
    for j in tl.static_range(_RUN):
        windows += (_snake(_scaled(stored[j], 0, source[2]), source[3]),)
    return windows


@triton.jit
def _lane_starts(lanes: tl.tensor, dilation: tl.tensor, runs: tl.tensor) -> tl.tensor:
    return lanes + lanes // dilation * ((_RUN * runs - 1) * dilation)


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
    runs: tl.tensor,
    TAPS: tl.constexpr,
    LANES: tl.constexpr,
    CHANNELS: tl.constexpr,
    SUMMED: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """One tile of a causal convolution. The last programs save the history instead.

    With `w`, a program holds every channel, projects them and adds the input.
    """
    history, row, STEPS = (TAPS - 1) * dilation, tl.program_id(2), _RUN * LANES
    tile, channel = tl.program_id(0), tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)
    # As many channels to a thread as of the float32 vectors, so that none has to move.
    c = tl.max_contiguous(tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :], [1, 4])
    inside, i = c < channels, tl.arange(0, _RUN * LANES)[:, None]
    x += row * time * channels
    past += row * history_stride + history * channels
    affine_rows, alpha_after = _vectors(affine, 2, c, channels), _vectors(after, 1, c, channels)
    source = x, past, affine_rows, _vectors(before, 1, c, channels), c, time, channels
    tap_weights = _vectors(depthwise, TAPS + 1, c, channels)
    if w is not None:
        square = (channel[:, None] < channels) & (channel[None, :] < channels)
        weights = tl.load(w + channel[:, None] * channels + channel[None, :], square, 0.0)
    pdl_wait(PDL)
    pdl_launch_dependents(PDL)
    if tile >= tiles:
        h = (tile - tiles) * STEPS + i
        kept = _scaled(_read(x, past, time - history + h, c, time, channels), time - history + h, affine_rows)
        tl.store(future + row * history_stride + h * channels + c, kept, inside & (h < history))
    elif depthwise is None:
        t = tile * STEPS + i
        windows = _windows(source, t - history, dilation, TAPS)
        for tap in tl.static_range(TAPS):
            tl.store(out + ((row * time + t) * TAPS + tap) * channels + c, windows[tap], inside & (t < time))
    else:
        first = _lane_starts(tile * LANES + tl.arange(0, LANES)[:, None], dilation, runs)
        t = _lane_starts(tile * LANES + i % LANES, dilation, runs) + i // LANES * dilation
        if w is not None:
            shift = tl.load(bias + c, inside)
        stored = _next_run(x, first, dilation, c, time, channels)
        windows = _windows(source, first - history, dilation, TAPS - 1)
        for run in range(1, runs + 1):
            if w is not None:
                skipped = tl.load(x + t * channels + c, inside & (t < time))
            first += _RUN * dilation
            upcoming = _next_run(x, first, dilation, c, tl.where(run < runs, time, 0), channels)
            slid = _slid(windows, stored, source)
            total = _snake(_depthwise(slid, tap_weights), alpha_after)
            if w is not None:
                total = tl.dot(settled(total.to(weights.dtype)), tl.trans(weights)) + shift + skipped
            if SUMMED:
                tl.store(out + row * time + t, tl.sum(tl.where(inside, total, 0.0), 1)[:, None], t < time)
            else:
                tl.store(out + (row * time + t) * channels + c, total, inside & (t < time))
            windows, stored = slid[_RUN:], upcoming
            t += _RUN * dilation


def is_fused(conv: Convolution) -> bool:
    """Whether `taps` does the whole convolution. Otherwise it leaves the projection and the skip to a GEMM."""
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
    # Later runs reuse their lane's windows and weights, at half the instructions. That takes a long input, and many.
    runs = 1 if conv.depthwise is None else max(1, min(_MOST_RUNS, time // 192, x.numel() // (20_000 * launch.gpu.sms)))
    tiles = triton.cdiv(triton.cdiv(time, run * runs * conv.dilation) * conv.dilation, lanes)
    launch(
        _taps,
        (tiles + triton.cdiv(conv.history, run * lanes), triton.cdiv(channels, block), rows),
        *(x, past, future, conv.affine, conv.snake_before, conv.depthwise, conv.snake_after),
        *((project.weight, project.bias) if project else (None, None)),
        *(out, time, channels, conv.dilation, past.stride(0), tiles, runs),
        TAPS=conv.taps,
        LANES=lanes,
        CHANNELS=block,
        SUMMED=conv.summed,
        num_stages=1,
        maxnreg=128 if runs > 1 and not project else None,
    )
    return out
