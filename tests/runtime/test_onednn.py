import torch

from tests.compare import relative_error
from vox8.ops.onednn import OneDnnOps
from vox8.ops.operands import Linear
from vox8.ops.plain import Ops


def test_large_products_match_the_plain_op():
    x, linear = torch.randn(2, 7, 2048)[..., ::2], Linear(torch.randn(1024, 1024), torch.randn(1024))
    assert relative_error(*(ops(torch.float32).linear(x, linear) for ops in (OneDnnOps, Ops))) < 1e-5
