"""The ops of `vox8.ops.mixture` as kernels."""

from torch import Tensor

from vox8.ops.mixture import Experts, HeadNorm, MixtureOps, Route, Router
from vox8.ops.operands import CacheRows, Heads, Norm, Residual
from vox8.ops.sampling import Draws, Sampler
from vox8.ops.triton.experts import mix
from vox8.ops.triton.fused import FusedOps
from vox8.ops.triton.gated_attention import gated_attention
from vox8.ops.triton.router import route
from vox8.ops.triton.rows import prepare_rows
from vox8.ops.triton.sampler import embed_latest, sample


class FusedMixtureOps(FusedOps, MixtureOps):
    def add_and_norm(self, residual: Residual, norm: Norm) -> tuple[Tensor, Tensor]:
        total, rows = prepare_rows(self.launch, residual, norm, self.dtype, 0, None)
        return total, rows.values

    def gated_attention(self, qkvg: Tensor, heads: Heads, norm: HeadNorm, cache: Tensor, rows: CacheRows) -> Tensor:
        return gated_attention(self.launch, qkvg, heads, norm, cache, rows)

    def route(self, projected: Tensor, router: Router, earlier: Tensor | None, chosen: Tensor) -> Route:
        return route(self.launch, projected, router, earlier, chosen)

    def mix(self, x: Tensor, route: Route, experts: Experts) -> Tensor:
        return mix(self.launch, x, route, experts)

    def embed_latest(self, tables: Tensor, sampler: Sampler, slots: Tensor, extra: int) -> Tensor:
        return embed_latest(self.launch, tables, sampler, slots, extra)

    def sample(self, raw: Tensor, sampler: Sampler, rows: Draws) -> None:
        sample(self.launch, raw, sampler, rows)
