"""Writing a self-contained FP8 folder from a BF16 one."""

import contextlib
import gc
import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file
from torch import Tensor
from tqdm import tqdm

from vox8.errors import InvalidInput, LoadError, Vox8Error
from vox8.loading.checkpoint import Checkpoint
from vox8.loading.documents import write_document
from vox8.loading.folder import find_folder
from vox8.loading.lora import Lora
from vox8.models.voxcpm2.calibrate import calibrate
from vox8.models.voxcpm2.read import VOCODER_PREFIX, open_checkpoints
from vox8.models.voxcpm2.validate import survey
from vox8.quant.fp8 import quantize_weight
from vox8.quant.manifest import sha256_of, write_manifest
from vox8.quant.policy import (
    FORMAT_VERSION,
    POLICY_FILE,
    WEIGHTS_FILE,
    CalibrationSet,
    MergedAdapter,
    Policy,
    Provenance,
)
from vox8.runtime.device import choose_device
from vox8.settings import LoadOptions

log = logging.getLogger(__name__)

# Patterns for what travels with the weights unchanged.
_LEGAL_FILES = ("[Ll][Ii][Cc][Ee][Nn][CcSs][Ee]*", "[Nn][Oo][Tt][Ii][Cc][Ee]*", "COPYING*")
_MODEL_FILES = ("config.json", "tokenizer*.json", "tokenizer.model", "special_tokens_map.json", "voices/*")


def write_artifact(
    model: str | Path, out: Path, options: LoadOptions, calibration_set: CalibrationSet | None = None
) -> Policy:
    """Writes an FP8 folder, static if there is a `calibration_set`. `options` give the device and the adapters."""
    with _whole_or_absent(out) as draft:
        folder = find_folder(model)
        main, vocoder = open_checkpoints(folder)
        if main.holds_fp8:
            raise InvalidInput(f"{main.path} is FP8 already; quantise the model that it was made from")
        modules = [name for linear in survey(folder, options.lora).quantizable() for name in linear.modules]
        lora, device = Lora(options.lora), choose_device(options.device)
        policy = Policy(
            format_version=FORMAT_VERSION,
            scheme="static" if calibration_set else "channel",
            source=_source(folder, main.path),
            adapters=[
                MergedAdapter(name=file.absolute().parent.name, sha256=sha256_of(file), scale=adapter.scale)
                for file, adapter in zip(lora.files, options.lora, strict=True)
            ],
            fp8_modules=modules,
            calibration=calibrate(folder, options, calibration_set) if calibration_set else None,
        )
        gc.collect()  # The calibrated model's steps refer to each other, and it is 9 GB on a CPU.
        tensors = dict(_quantized(main, lora, policy, device))
        tensors |= {VOCODER_PREFIX + name: _finite(vocoder, name).clone().contiguous() for name in vocoder.names}
        log.info("Writing %s", out / WEIGHTS_FILE)
        try:
            save_file(tensors, draft / WEIGHTS_FILE, {"format": "pt"})
        except SafetensorError as error:
            raise Vox8Error(f"cannot write {out / WEIGHTS_FILE}: {error}") from None
        write_document(draft / POLICY_FILE, policy)
        shutil.copymode(draft / POLICY_FILE, draft / WEIGHTS_FILE)  # safetensors leaves it to its owner alone
        _copy_companions(folder, draft)
        write_manifest(draft, policy.source)
    return policy


def _quantized(main: Checkpoint, lora: Lora, policy: Policy, device: torch.device) -> Iterator[tuple[str, Tensor]]:
    """The folder's tensors, named as compressed-tensors does. What is not FP8 is BF16, as upstream runs it."""
    chosen = set(policy.fp8_modules)
    saturation = policy.calibration.saturation if policy.calibration else []
    input_scales = {module: entry.scale for entry in saturation for module in entry.modules}
    for name in tqdm(main.names, desc="Quantising", unit="tensor"):
        module, tensor = name.removesuffix(".weight"), _finite(main, name)
        if module not in chosen:
            yield name, lora.merge(module, tensor).to(torch.bfloat16, copy=True).contiguous()
            continue
        weight = quantize_weight(lora.merge(module, tensor.contiguous().to(device)), policy.scheme == "channel")
        yield name, weight.values.cpu()
        yield f"{module}.weight_scale", (weight.scale[:, None] if policy.scheme == "channel" else weight.scale).cpu()
        if input_scales:
            yield f"{module}.input_scale", torch.tensor([input_scales[module]])


def _finite(checkpoint: Checkpoint, name: str) -> Tensor:
    tensor = checkpoint.take_any(name)
    if not torch.stack(tensor.aminmax()).isfinite().all():
        raise LoadError(f"{checkpoint.path}: {name} holds values that are not finite")
    return tensor


def _source(folder: Path, weights: Path) -> Provenance:
    """Names no folder above the model's: artifacts get published."""
    folder = folder.resolve()
    repository = folder.parent.parent.name
    if folder.parent.name == "snapshots" and repository.startswith("models--"):  # the hub's cache
        return Provenance(model=repository.removeprefix("models--").replace("--", "/"), revision=folder.name)
    return Provenance(model=folder.name, revision=f"sha256:{sha256_of(weights)}")


def _copy_companions(folder: Path, draft: Path) -> None:
    def matching(patterns: tuple[str, ...]) -> list[Path]:
        return [path for pattern in patterns for path in folder.glob(pattern) if path.is_file()]

    if not (legal := matching(_LEGAL_FILES)):
        log.warning("%s has no licence file to pass on. Add its terms before you share the result.", folder)
    for path in [*legal, *matching(_MODEL_FILES)]:
        target = draft / path.relative_to(folder)
        target.parent.mkdir(exist_ok=True)
        shutil.copyfile(path, target)
    # A hub model often states its licence only in its card. README.md is left free for the artifact's own.
    for card in matching(("README.md",)):
        shutil.copyfile(card, draft / "SOURCE_README.md")


@contextlib.contextmanager
def _whole_or_absent(out: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `out` in one step once it is on the disk."""
    out = out.expanduser().resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir()) or out.is_mount() or out == Path.cwd()):
        raise InvalidInput(f"{out} already exists; name a new folder")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.partial-", dir=out.parent) as scratch:
        draft = Path(scratch, "draft")  # The scratch folder itself is private to its owner.
        draft.mkdir()
        yield draft
        for path in filter(Path.is_file, draft.rglob("*")):
            with path.open("rb") as file:
                os.fsync(file.fileno())
        draft.replace(out)
