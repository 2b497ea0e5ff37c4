"""Loading again, loading with a LoRA, and the commands that work on files, each beside what its bytes alone need."""

import hashlib
import json
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from time import perf_counter

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from benchmarks.client import backend
from benchmarks.served import card_memory
from benchmarks.work import Figures
from vox8.eval.speed import typical
from vox8.serve.grpc import wire

_RANK = 32  # of upstream's training recipe, which adapts the attention of both LMs and of the DiT


async def reloading(model: Path) -> Figures:
    idle, adapter = card_memory(), _write_adapter(model)
    async with backend(model) as server:
        figures = {"start to ready, s": server.ready}
        for name, options in [("load again", []), ("load again with a LoRA", [f"lora:{adapter}"])]:
            await server.stub.Free(wire.HealthMessage())
            figures["whole process after Free, GB"] = (card_memory() - idle) / 1e9
            start = perf_counter()
            await server.load(model, *options)
            figures[f"{name}, s"] = perf_counter() - start
            figures[f"{name}: one stream, ms"] = (await typical(server.stream)).total * 1e3
    return figures


def file_commands(model: Path) -> Figures:
    folder = model.with_name("timed")
    shutil.rmtree(folder, ignore_errors=True)
    return {
        "quantize, s": _seconds(lambda: _python("-m", "vox8", "quantize", model, folder)),
        "validate, s": _seconds(lambda: _python("-m", "vox8", "validate", folder)),
        "hashing the source, s": _seconds(lambda: _hash(model / "model.safetensors")),
        "hashing the artifact, s": _seconds(lambda: _hash(folder / "model-fp8.safetensors")),
        "importing torch, s": _seconds(lambda: _python("-c", "import torch")),
    }


def _write_adapter(model: Path) -> Path:
    folder, tensors, random = model.with_name("adapter").resolve(), {}, np.random.default_rng(0)
    with safe_open(model / "model.safetensors", "numpy") as weights:
        for name in sorted(weights.keys()):
            if ".self_attn." in name and not name.startswith("feat_encoder"):
                (outputs, inputs), module = weights.get_slice(name).get_shape(), name.removesuffix(".weight")
                tensors[f"{module}.lora_A"] = random.standard_normal((_RANK, inputs), np.float32) / 100
                tensors[f"{module}.lora_B"] = random.standard_normal((outputs, _RANK), np.float32) / 100
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "lora_weights.safetensors")
    (folder / "lora_config.json").write_text(json.dumps({"lora_config": {"r": _RANK, "alpha": _RANK}}))
    return folder


def _seconds(work: Callable[[], object]) -> float:
    start = perf_counter()
    work()
    return perf_counter() - start


def _python(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)


def _hash(path: Path) -> None:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**22):
            digest.update(chunk)
