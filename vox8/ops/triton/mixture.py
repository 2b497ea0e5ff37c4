"""The ops of `vox8.ops.mixture` as kernels."""

from torch import Tensor

from vox8.ops.mixture import Experts, HeadNorm, MixtureOps, Route, Router
from vox8.ops.operands import CacheRows, Heads, Linear, Norm, Residual
from vox8.ops.sampling import Draws, Sampler
from vox8.ops.triton.experts import mix
from vox8.ops.triton.fused import FusedOps
from vox8.ops.triton.gated_attention import gated_attention
from vox8.ops.triton.product import Tile
from vox8.ops.triton.router import route
from vox8.ops.triton.sampler import embed_latest, sample
from vox8.ops.triton.tiles import Role

# One stream's attention products, by their shape. Their neighbours are not those for which the shared table was timed.
_HOPPER_TILES: dict[tuple[int, ...], Tile] = {(3136, 2048): Tile(1, 2, 2048), (2048, 2048): Tile(1, 8, 2048, warps=2)}


class FusedMixtureOps(FusedOps, MixtureOps):
    most_row_warps = 16  # The experts' result comes in many parts.
    places_programs = False

    def tile(self, role: Role, rows: int, linear: Linear) -> Tile:
        tile = super().tile(role, rows, linear)
        if rows == 1 and self.launch.card.capability == 90:
            return _HOPPER_TILES.get(linear.weight.shape, tile)
        return tile

    def add_and_norm(self, residual: Residual, norm: Norm) -> tuple[Tensor, Tensor]:
        total, rows = self._rows(residual, norm, self.dtype)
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
