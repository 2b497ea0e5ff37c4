"""The `vox8` command with the very PTX that another GPU would get, assembled for the GPU that is present.

Usage: VOX8_AS_CARD="RTX 3060" python -m benchmarks.as_card ARGUMENTS. It shows that those kernels are right. Its times
are the present GPU's, and it cannot show a fault of the other GPU's assembler, driver or shared memory.
"""

import os
import sys
import tempfile
from pathlib import Path

CARDS = {"RTX 3060": (86, 28), "RTX 4090": (89, 128)}  # compute capability, SMs


def impersonate(name: str) -> None:
    """Call before any kernel is compiled."""
    capability, sms = CARDS[name]
    # Triton's cache is keyed by the target, and these binaries are not for it.
    os.environ["TRITON_CACHE_DIR"] = str(Path(tempfile.gettempdir(), f"vox8-kernels-as-sm{capability}"))
    import torch
    from triton.backends.compiler import GPUTarget
    from triton.backends.nvidia.compiler import CUDABackend
    from triton.backends.nvidia.driver import CudaDriver

    from vox8.ops.triton.launch import GpuInfo

    major, minor = torch.cuda.get_device_capability()
    make_cubin = CUDABackend.make_cubin

    def assemble_for_this_gpu(backend: CUDABackend, ptx: str, metadata: dict, options: object, _: int) -> bytes:
        if f".target sm_{capability}" not in ptx:
            raise RuntimeError(f"Triton did not compile for the {name}")
        return make_cubin(backend, ptx, metadata, options, 10 * major + minor)

    CUDABackend.make_cubin = assemble_for_this_gpu
    CudaDriver.get_current_target = lambda _: GPUTarget("cuda", capability, 32)
    GpuInfo.of = classmethod(lambda cls, _: cls.named(capability, sms))


if __name__ == "__main__":
    from vox8.cli import main

    impersonate(os.environ["VOX8_AS_CARD"])
    sys.exit(main())
