"""Compiles, with no GPU, every kernel that a model launches on a card. Usage: MODEL_FOLDER SLOTS CAPABILITY...

Prints for each card their count, the most shared memory that one needs, and how many round their input for nothing.
It replaces Triton's driver, so it gets a process of its own.
"""

import multiprocessing
import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.executor import Executor
from vox8.models.voxcpm2.read import read_model
from vox8.models.voxcpm2.weights import Precision
from vox8.ops.triton.launch import GpuInfo
from vox8.ops.triton.ops import TritonOps
from vox8.runtime.cuda_graph import list_kernels


def pretend_to_have(capability, **abilities):
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: capability,  # Triton keeps a target and compiled kernels for each device.
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", capability, 32),
            **abilities,
        )
    )


def kernels_of(model, gpu, slots):
    ops = TritonOps(model.ops.dtype, gpu)
    return list_kernels(Executor(replace(model, ops=ops), slots, 64, 10).parts, ops.launch)


def compiled(index):
    """Its shared memory, and whether it asks for an FP8 dot that the compiler has widened."""
    kernel, rounds = variants[index].compile(), dict(variants[index].constants).get("DTYPE") == tl.float8e4nv
    return kernel.metadata.shared, rounds and not re.search(r"mma\S*e4m3|kind::f8f6f4", kernel.asm["ptx"])


if __name__ == "__main__":
    folder, slots, capabilities = Path(sys.argv[1]), int(sys.argv[2]), map(int, sys.argv[3:])
    precisions = (Precision(torch.device("cpu"), torch.bfloat16, torch.float16, fp8) for fp8 in (True, False))
    models = [read_model(folder, Config.read(folder), precision) for precision in precisions]
    for capability in capabilities:
        pretend_to_have(capability)
        gpu = GpuInfo.named(capability, 132 if capability == 90 else 48)
        variants = list({variant for model in models for variant in kernels_of(model, gpu, slots)})
        with multiprocessing.get_context("fork").Pool(min(8, len(os.sched_getaffinity(0)))) as pool:
            shared, widened = zip(*pool.imap_unordered(compiled, range(len(variants))), strict=True)
        print(len(variants), max(shared), sum(widened), flush=True)
