from dataclasses import replace

import pytest
import torch

from tests.compare import relative_error
from vox8.ops.operands import Convolution, Linear
from vox8.ops.triton.ops import TritonOps


def test_flow_rows(kernels, plain, dtype):
    context, times, latents = torch.randn(5, 6, 96), torch.randn(7, 96), torch.randn(3, 4, 64)
    arguments = context, torch.tensor([4, 0, 2]), times, torch.tensor([6, 6, 1]), latents
    project = Linear(torch.randn(96, 64).to(dtype) / 8, torch.randn(96))
    assert relative_error(kernels.flow_rows(*arguments, project), plain.flow_rows(*arguments, project)) < 0.005


def test_guided_step(kernels, plain):
    start, velocity, guidance = torch.randn(3, 4, 64), torch.randn(3, 2, 256) + 1, torch.tensor([2.0, 1.5, 3.0])
    sizes, before = torch.tensor([[0.1, 0], [0.4, -0.1], [0, 0]]), torch.randn(3, 256)
    before[0] = torch.nan  # What another segment left there does not count in a first move.
    results = [(start.clone(), torch.tensor([0, 2, 1]), before.clone()) for _ in range(2)]
    for ops, (latents, cursors, last) in zip((kernels, plain), results, strict=True):
        ops.guided_step(latents, velocity, guidance, sizes, cursors, last)
        assert cursors.tolist() == [1, 2, 2]
        assert torch.equal(latents[1], start[1])
        assert torch.allclose((start - latents)[2].flatten(), 0.4 * last[2] - 0.1 * before[2], atol=1e-5)
    assert relative_error(results[0][0], results[1][0]) < 1e-5


def convolution(kind, channels):
    def project(outputs, inputs):
        return Linear((torch.randn(outputs, inputs) / inputs**0.5).half(), torch.randn(outputs))

    snake, depthwise = torch.rand(channels) * 3 + 0.1, torch.randn(8, channels) / 3
    if kind == "unit":
        return Convolution(channels, 7, 9, None, snake, depthwise, snake.flip(0), project(channels, channels), True)
    if kind == "upsample":
        return Convolution(channels, 2, 1, torch.randn(2, channels), snake, project=project(3 * channels, 2 * channels))
    if kind == "summed":
        return Convolution(channels, 7, snake_before=snake, depthwise=depthwise, summed=True)
    return Convolution(channels, 7, depthwise=depthwise)


@pytest.mark.parametrize("time", [4, 70])
@pytest.mark.parametrize(
    ("kind", "channels"),
    [("unit", 8), ("unit", 64), ("unit", 128), ("unit", 320), ("upsample", 80), ("bare", 32), ("summed", 24)],
)
def test_convolution(kernels, plain, kind, channels, time):
    conv = convolution(kind, channels)
    x, past = torch.randn(2, time, channels).half(), torch.randn(2, conv.history + 2, channels).half()
    future, wanted_future = torch.zeros_like(past), torch.zeros_like(past).float()
    got = kernels.convolve(x, conv, past[:, 1:-1], future[:, 1:-1])
    if conv.project:
        conv = replace(conv, project=replace(conv.project, weight=conv.project.weight.float()))
    assert relative_error(got, plain.convolve(x.float(), conv, past[:, 1:-1].float(), wanted_future[:, 1:-1])) < 0.003
    assert relative_error(future, wanted_future) < 0.001


@pytest.mark.parametrize(("kind", "channels"), [("unit", 32), ("unit", 80), ("summed", 32)])
def test_a_full_gpu_convolves_run_after_run(dtype, gpu, plain, kind, channels):
    """On a GPU of one SM, this is enough for two or three runs, of which the last is cut short."""
    test_convolution(TritonOps(dtype, replace(gpu, sms=1)), plain, kind, channels, 650)
