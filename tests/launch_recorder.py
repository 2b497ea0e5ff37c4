"""Prints what reaches the driver when one kernel is launched as Triton does, and then twice placed, on a mock H100."""

import json
from types import SimpleNamespace

import torch

from tests.kernel_compiler import pretend_to_have
from vox8.ops.operands import Norm, Residual
from vox8.ops.triton import launch
from vox8.ops.triton.norm import NextGemm, add_norm_quantize

launches, attributes = [], []


def record(x, y, z, stream, function, metadata, hook_metadata, enter_hook, exit_hook, *arguments):
    described = [list(each.shape) if isinstance(each, torch.Tensor) else each for each in arguments]
    launches.append({"target": [x, y, z, stream, function], "metadata": metadata, "arguments": described})


if __name__ == "__main__":
    utils = SimpleNamespace(
        load_binary=lambda *_: ("module", 77, 32, 0, 1024), get_device_properties=lambda _: {"max_shared_mem": 2**18}
    )
    pretend_to_have(90, utils=utils, launcher_cls=lambda *_: record)
    launch._cuda = lambda: SimpleNamespace(cuFuncSetAttribute=lambda at, *rest: attributes.append([at.value, *rest]))
    for reserves_smem in (False, True, True):
        residual, norm = Residual(torch.zeros(2, 3, 1024)), Norm(torch.ones(1024), 0.5)
        add_norm_quantize(
            launch.Launcher(launch.GpuInfo.named(90, 132), reserves_smem),
            residual,
            norm,
            torch.bfloat16,
            next_gemm=NextGemm(57),
        )
    print(json.dumps([*launches, attributes]))
