from dataclasses import replace

import pytest
import torch

from tests.compare import relative_error
from tests.zonos2.rig import VECTORS, sampler_vectors
from vox8.models.registry import AnyLoadOptions
from vox8.models.zonos2 import selfcheck
from vox8.models.zonos2.dac import Dac, empty_decoder
from vox8.models.zonos2.executor import Executor
from vox8.models.zonos2.load import read_model
from vox8.models.zonos2.sources import open_source
from vox8.nn.experts import stack_experts
from vox8.ops.moe import Experts, MoeOps, Route, Router
from vox8.ops.operands import CacheRows, HeadNorm, Heads, Linear, Norm
from vox8.ops.triton.moe_ops import TritonMoeOps
from vox8.ops.triton.snake import snake

PLAIN = MoeOps(torch.float32)


@pytest.fixture
def kernels(dtype, gpu):
    return TritonMoeOps(dtype, gpu)


@pytest.mark.parametrize(
    ("rows", "choices", "rounded", "moved"),
    [(1, 1, True, False), (2, 2, True, True), (1, 1, False, False), (9, 2, True, True), (140, 1, False, False)],
)
def test_experts(kernels, dtype, rows, choices, rounded, moved):
    keeping = torch.int8 if rounded else dtype, torch.get_default_device()
    gate_up, down = (stack_experts([torch.randn(4, *shape) / 8], *keeping) for shape in ((192, 64), (64, 96)))
    experts = Experts(4, gate_up, down, torch.tensor([2, 0, 3, 1], dtype=torch.int32) if moved else None)
    chosen = (torch.rand(rows, 4) * torch.tensor([1, 0, 2, 1])).topk(choices).indices.int()  # one idle, one crowded
    x, route = torch.randn(rows, 64).to(dtype), Route(chosen, torch.rand(rows, choices), None)
    got, wanted = kernels.mix(x, route, experts), PLAIN.mix(x.float(), route, experts)
    assert relative_error(got.float().sum(0), wanted.sum(0)) < 0.01


@pytest.mark.parametrize(("width", "experts"), [(128, 16), (16, 8)])
def test_route(kernels, dtype, width, experts):
    def linear(outputs, biased=True):
        return Linear(
            (torch.randn(outputs, width) * 2 / width**0.5).to(dtype), torch.randn(outputs) if biased else None
        )

    router = Router(
        bias=torch.randn(width),
        carry=torch.rand(width),
        norm=Norm(torch.rand(width) + 0.5, 1e-5),
        first=linear(width),
        second=linear(width),
        scores=linear(experts, biased=False),
        balance=torch.rand(experts) / 10,
    )
    projected, earlier = torch.randn(2, 3, width).to(dtype), torch.randn(3, width)
    got, wanted = (ops.route(projected, router, earlier, torch.zeros(3, 2).int()) for ops in (kernels, PLAIN))
    assert torch.equal(got.chosen, wanted.chosen)
    assert relative_error(got.shares, wanted.shares) < 0.03
    assert relative_error(got.state, wanted.state) < 0.005


@pytest.mark.parametrize(
    ("starts", "positions", "sms"),
    [([0], [290], 4), ([300, 0], [0, 70], 132), ([0, 300], [64, 129], 1), ([0, 0, 0, 300], [63, 64, 65, 0], 132)],
)
def test_cached_attention(dtype, gpu, positions, sms, starts):
    angles = torch.rand(300, 16) * 6
    heads, norm = Heads(4, 2, 32, torch.stack([angles.cos(), angles.sin()], 1)), HeadNorm(torch.rand(4) + 1, 1e-6)
    rows = CacheRows(torch.tensor(starts), torch.tensor(positions), len(set(starts)) == len(starts))
    qkvg, cache = torch.randn(2, len(starts), 8 * 32 + 16).to(dtype), torch.randn(600, 2, 2, 32).to(dtype)
    plain_cache = cache.float()
    got = TritonMoeOps(dtype, replace(gpu, sms=sms)).cached_attention(qkvg, heads, cache, rows, norm)
    assert relative_error(got, PLAIN.cached_attention(qkvg, heads, plain_cache, rows, norm)) < 0.02
    assert (cache - plain_cache).abs().max() < 0.05


def test_the_sampler_draws_the_plain_ones_codes_and_marks_logits_that_are_not_numbers(kernels):
    device, outcomes = torch.get_default_device(), []
    for ops in (kernels, PLAIN):
        with torch.device("cpu"):
            made = sampler_vectors()[:2]
        sampler, draws = (x._make(part.to(device) if torch.is_tensor(part) else part for part in x) for x in made)
        raw = draws.logits.flatten(1).clone()
        raw[1, 5] = torch.nan
        ops.sample(raw, sampler, draws)
        notes = sampler.latest, (sampler.drawn_at == 60).int().argmax(2)
        assert all(torch.equal(note[draws.codes >= 0], draws.codes[draws.codes >= 0]) for note in notes)
        outcomes.append(draws.codes.tolist())
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][1][0] == -1


def test_the_codec_with_a_fused_snake(kernels):
    codec = Dac(torch.randn(9 * 1024, 8), torch.zeros(8), empty_decoder(8, 16, torch.get_default_device()))
    for name, values in codec.decoder.named_parameters():
        if name.endswith("alpha"):
            values.uniform_(0.5, 2)
    frames, calls = torch.randint(1026, (3, 9)), []
    fused = codec.with_snake(lambda alphas, x: calls.append(x) or snake(kernels.launch, alphas, x))
    assert relative_error(fused.decode(frames), codec.decode(frames)) < 1e-3
    assert len(calls) == 29


def test_a_model_on_kernels_passes_the_check_against_the_plain_path(kernels, dtype):
    device = torch.get_default_device()
    kernels.linear = PLAIN.linear  # The interpreter takes half a minute over the output head.
    with torch.device("cpu"):
        model = read_model(open_source(VECTORS / "model.safetensors"), AnyLoadOptions(), device, dtype)
        # A dense layer, a mixture with no carried state, and one with it and two choices.
        weights = replace(model.weights, layers=[model.weights.layers[index] for index in (0, 2, 5)])
        weights.layers[2] = weights.layers[2]._replace(mlp=weights.layers[2].mlp._replace(number=1))
        executor = Executor(replace(model, weights=weights, ops=kernels), None, 1, 16)
        errors = selfcheck.check_backbone(executor, 6)
    assert max(errors) < 0.05
