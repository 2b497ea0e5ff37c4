"""The further ops of a mixture-of-experts (MoE) model that samples codes, in plain PyTorch, with their operands."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from vox8.ops import sampling
from vox8.ops.operands import Linear, Norm, Residual
from vox8.ops.plain import Ops


class Router(NamedTuple):
    """An MoE router's weights, after the projection of the layer's input down to the router's width."""

    bias: Tensor  # [width], of that projection
    carry: Tensor | None  # [width]: scales the state of the router before this one
    norm: Norm
    first: Linear
    second: Linear
    scores: Linear  # without a bias
    balance: Tensor  # [experts]: sways the choice, but not the shares


class Route(NamedTuple):
    chosen: Tensor  # [rows, choices], int32
    shares: Tensor  # [rows, choices]: the chosen experts' probabilities, not renormalised
    state: Tensor  # [rows, width], for the next router


class ExpertWeights(NamedTuple):
    """One weight matrix of every expert, stacked."""

    weight: Tensor  # [places, out, in]
    scale: Tensor | None = None  # [places, out], with an int8 weight: real = weight x scale


class Experts(NamedTuple):
    total: int
    gate_up: ExpertWeights  # the gate rows, and then the up rows
    down: ExpertWeights
    places: Tensor | None = None  # [total]: where each expert lies in the stacks, if not at its own index


class MoeOps(Ops):
    def add_and_norm(self, residual: Residual, norm: Norm) -> tuple[Tensor, Tensor]:
        """The residual added up, and its norm as activations."""
        total = residual.total()
        return total, self.norm(Residual(total[None]), norm).to(self.dtype)

    def route(self, projected: Tensor, router: Router, earlier: Tensor | None, chosen: Tensor) -> Route:
        """Routes each row, and fills `chosen`. `projected` is partials, and `earlier` the previous router's state."""
        state = projected.sum(0, dtype=torch.float32) + router.bias
        if router.carry is not None and earlier is not None:
            state = state + router.carry * earlier
        x = self.norm(Residual(state[None]), router.norm)
        for linear in (router.first, router.second):
            x = F.gelu(F.linear(x, linear.weight.float(), linear.bias))
        probabilities = F.linear(x, router.scores.weight.float()).softmax(1)
        self.choose(probabilities + router.balance, chosen)
        return Route(chosen, probabilities.gather(1, chosen.long()), state)

    def choose(self, merits: Tensor, chosen: Tensor) -> None:
        chosen.copy_(merits.topk(chosen.shape[1]).indices)

    def mix(self, x: Tensor, route: Route, experts: Experts) -> Tensor:
        """Each row through the SwiGLU of its chosen experts, weighted by their shares: [rows, width] -> partials."""
        partials = x.new_empty((route.chosen.shape[1], *x.shape), dtype=torch.float32)
        places = range(experts.total) if experts.places is None else experts.places.tolist()
        for expert in route.chosen.unique().tolist():
            rows, choices = (route.chosen == expert).nonzero(as_tuple=True)
            gate_up, down = (
                Linear(weight[places[expert]], scale=None if scale is None else scale[places[expert]])
                for weight, scale in (experts.gate_up, experts.down)
            )
            gate, up = self.linear(x[rows], gate_up).chunk(2, -1)
            partials[choices, rows] = self.linear(F.silu(gate) * up, down) * route.shares[rows, choices, None]
        return partials

    def embed_latest(self, tables: Tensor, sampler: sampling.Sampler, slots: Tensor, extra: int) -> Tensor:
        """The sum of each slot's latest codes, looked up in one table for each codebook, and of the row `extra`."""
        codebooks, ids = sampler.drawn_at.shape[1:]
        rows = sampler.latest[slots] + torch.arange(0, codebooks * ids, ids, device=slots.device)
        return F.embedding(rows, tables).sum(1, dtype=torch.float32) + tables[extra]

    def sample(self, raw: Tensor, sampler: sampling.Sampler, rows: sampling.SampleRows) -> None:
        """Caps logits [rows, codebooks x ids], and draws one code from each codebook."""
        rows.logits.copy_((raw.view_as(rows.logits) / sampler.cap).tanh() * sampler.cap)
        sampling.sample_codes(sampler, rows)
