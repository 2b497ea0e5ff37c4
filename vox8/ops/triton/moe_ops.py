"""`MoeOps` on Triton kernels."""

from torch import Tensor

from vox8.ops.moe import Experts, MoeOps, Route, Router
from vox8.ops.operands import Linear, Norm, Residual
from vox8.ops.sampling import Sampler, SampleRows
from vox8.ops.triton.gemm import Tile
from vox8.ops.triton.moe import mix
from vox8.ops.triton.ops import TritonOps
from vox8.ops.triton.router import route
from vox8.ops.triton.sampler import embed_latest, sample
from vox8.ops.triton.tiles import Role

# One stream's attention GEMVs, by shape. The shared table was timed among other neighbouring kernels.
_HOPPER_TILES: dict[tuple[int, ...], Tile] = {
    (3136, 2048): Tile(1, 2, 2048),
    (2048, 2048): Tile(1, 8, 2048, num_warps=2),
}


class TritonMoeOps(TritonOps, MoeOps):
    max_norm_warps = 16  # The experts' result comes in many partials.
    reserves_smem = False

    def tile(self, role: Role, rows: int, linear: Linear) -> Tile:
        tile = super().tile(role, rows, linear)
        if rows == 1 and self.launch.gpu.capability == 90:
            return _HOPPER_TILES.get(linear.weight.shape, tile)
        return tile

    def add_and_norm(self, residual: Residual, norm: Norm) -> tuple[Tensor, Tensor]:
        total, rows = self._prepare_input(residual, norm, self.dtype)
        return total, rows.values

    def route(self, projected: Tensor, router: Router, earlier: Tensor | None, chosen: Tensor) -> Route:
        return route(self.launch, projected, router, earlier, chosen)

    def mix(self, x: Tensor, route: Route, experts: Experts) -> Tensor:
        return mix(self.launch, x, route, experts)

    def embed_latest(self, tables: Tensor, sampler: Sampler, slots: Tensor, extra: int) -> Tensor:
        return embed_latest(self.launch, tables, sampler, slots, extra)

    def sample(self, raw: Tensor, sampler: Sampler, rows: SampleRows) -> None:
        sample(self.launch, raw, sampler, rows)
