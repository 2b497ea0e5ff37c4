"""What other GPUs get, timed on the present one: no kernels at all, and an RTX card's before and after tuning."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from benchmarks.client import backend
from benchmarks.work import Figures
from vox8.eval.speed import typical


async def without_kernels(model: Path) -> Figures:
    with tempfile.TemporaryDirectory() as cache:
        async with backend(model, "slots:8", CC="false", TRITON_CACHE_DIR=cache, fallback=True) as server:
            figures = {"no compiler: one stream, ms": (await typical(server.stream, 3)).total * 1e3}
    async with backend(model, "slots:8", "optimize:false") as server:
        return figures | {"optimize:false: one stream, ms": (await typical(server.stream, 1)).total * 1e3}


async def tuned_as(model: Path, card: str, seconds: int = 270) -> Figures:
    figures = {}
    with tempfile.TemporaryDirectory() as data:
        environment = {"VOX8_AS_CARD": card, "XDG_DATA_HOME": data}
        for state in ("untuned", "tuned"):
            if state == "tuned":
                command = [sys.executable, "-m", "benchmarks.as_card", "tune", "-m", model, "--seconds", str(seconds)]
                start = perf_counter()
                subprocess.run(command, env=os.environ | environment, check=True)
                figures[f"as an {card}: tuning, s"] = perf_counter() - start
            async with backend(model, "slots:8", program="benchmarks.as_card", **environment) as server:
                figures[f"as an {card}, {state}: one stream, ms"] = (await typical(server.stream)).total * 1e3
    return figures
