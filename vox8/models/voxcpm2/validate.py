"""Checking an FP8 folder without running it: the manifest, then the header against the config and the policy."""

from pathlib import Path, PurePosixPath
from typing import NamedTuple

import torch

from vox8.errors import LoadError
from vox8.loading.checkpoint import some_of
from vox8.loading.documents import read_document
from vox8.loading.folder import architecture
from vox8.loading.lora import Lora
from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.prompt import PromptBuilder
from vox8.models.voxcpm2.read import open_checkpoints
from vox8.models.voxcpm2.vocoder import load_vocoder
from vox8.models.voxcpm2.weights import Precision, Weights, load_weights
from vox8.quant.manifest import MANIFEST_FILE, Manifest
from vox8.quant.policy import POLICY_FILE, WEIGHTS_FILE, Policy, read_policy
from vox8.settings import Adapter


class Findings(NamedTuple):
    files: int
    size: int
    fp8_linears: int
    static_linears: int  # those with an activation scale
    policy: Policy | None  # None in another maker's folder


def validate(folder: Path) -> Findings:
    """Raises a `LoadError` that names every damaged file, or else the first fault in what the files say."""
    manifest = read_document(folder / MANIFEST_FILE, Manifest)
    listed = {str(PurePosixPath(entry.path)) for entry in manifest.files}
    needed = ["config.json", "tokenizer.json", WEIGHTS_FILE, *[POLICY_FILE] * (folder / POLICY_FILE).exists()]
    unlisted = [f"{name!r} is not listed" for name in needed if name not in listed]
    if problems := manifest.problems(folder) + unlisted:
        raise LoadError("\n  ".join([f"{folder} does not match its {MANIFEST_FILE}:", *problems]))

    policy = read_policy(folder)
    if not open_checkpoints(folder)[0].holds_fp8:
        raise LoadError(f"{folder / WEIGHTS_FILE} holds no E4M3 tensor")
    linears = list(survey(folder).quantizable())
    fp8 = {name for linear in linears if linear.scale is not None for name in linear.modules}
    static = {name for linear in linears if linear.input_scale is not None for name in linear.modules}
    if policy:
        where = folder / POLICY_FILE
        if manifest.source != policy.source.model_dump():
            raise LoadError(f"{where} and {MANIFEST_FILE} name different sources")
        if disputed := fp8 ^ set(policy.fp8_modules):
            raise LoadError(f"{where} and {WEIGHTS_FILE} disagree on whether these are FP8: {some_of(disputed)}")
        if disputed := static ^ (fp8 if policy.scheme == "static" else set()):
            raise LoadError(
                f"{where}: the activation scales do not fit the {policy.scheme} scheme: {some_of(disputed)}"
            )
    return Findings(len(listed), sum(entry.size for entry in manifest.files), len(fp8), len(static), policy)


def survey(folder: Path, adapters: tuple[Adapter, ...] = ()) -> Weights:
    """Every check that loading makes. The weights come back as shapes without values, so it takes little memory."""
    if (name := architecture(folder) or "voxcpm") != "voxcpm2":
        raise LoadError(f"{folder} holds a model of architecture {name!r}; FP8 folders are for voxcpm2")
    config, (main, vocoder) = Config.read(folder), open_checkpoints(folder)
    PromptBuilder(folder, config, config.max_length)
    load_vocoder(vocoder, config.audio_vae_config, Precision(torch.device("cpu"), torch.float32, torch.float32, False))
    # Asked for FP8 only where the file has it: rounding nothing to E4M3 would still take seconds.
    shapes = Precision(torch.device("meta"), torch.bfloat16, torch.float32, main.holds_fp8)
    return load_weights(main, config, shapes, Lora(adapters))
