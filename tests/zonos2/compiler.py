"""Compiles ZONOS2's own kernels at the published widths, with no GPU and no weights. Usage: CAPABILITY... [all]

Prints each card's count, and the most shared memory that one needs. Without `all`, it takes two forms of each.
"""

import sys
from dataclasses import replace
from types import SimpleNamespace

import torch

from tests.kernel_compiler import pretend_to_have
from vox8.models.registry import AnyLoadOptions
from vox8.models.zonos2.config import Params
from vox8.models.zonos2.executor import Executor
from vox8.models.zonos2.load import read_model
from vox8.ops.triton.launch import GpuInfo
from vox8.ops.triton.moe_ops import TritonMoeOps
from vox8.runtime.cuda_graph import list_kernels


def kernels_of(gpu, **options):
    def take(name, *shape):
        return torch.empty(shape, device="meta")

    config = Params(n_layers=4, moe_start_from_layer=1, special_topk_layers={2: 2}).config()
    source = SimpleNamespace(config=config, take=take, finish=lambda: None)
    source.halves = lambda name, meanings, *shape: [take(name, *shape)] * 2
    ops = TritonMoeOps(torch.bfloat16, gpu)
    model = replace(read_model(source, AnyLoadOptions(**options), torch.device("meta"), ops.dtype), ops=ops)
    executor = Executor(model, None, 16, 2048)
    return list_kernels([executor.decode_graph, executor.prefill_graph], ops.launch)


def compile_for(capability, every_form):
    pretend_to_have(capability)
    variants = kernels_of(GpuInfo.named(capability, 132 if capability == 90 else 28))
    if not every_form:
        own = [variant for variant in variants if variant.kernel.__name__ not in ("_gemm", "_add_norm_quantize")]
        variants = {form for order in (own, own[::-1]) for form in {each.kernel: each for each in order}.values()}
    return len(variants), max(variant.compile().metadata.shared for variant in variants)


if __name__ == "__main__":
    for capability in map(int, filter(str.isdigit, sys.argv[1:])):
        print(*compile_for(capability, "all" in sys.argv))
