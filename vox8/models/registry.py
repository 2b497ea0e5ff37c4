"""The model families, their options together, and loading whichever a path holds. Importing it is free of torch."""

import copy
import logging
from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from pydantic import create_model

from vox8.errors import InvalidInput, LoadError, SynthesisError
from vox8.loading.folder import architecture, find_folder
from vox8.models import voxcpm1, voxcpm2, zonos2
from vox8.models.interface import Family, Runner
from vox8.settings import LoadOptions, Options, SpeechOptions
from vox8.system.openmp import release_openmp_workers

log = logging.getLogger(__name__)
Table = TypeVar("Table", bound=Options)

DEFAULT_MODEL = "openbmb/VoxCPM2"
FAMILIES = {family.name: family for family in (zonos2.FAMILY, voxcpm2.FAMILY, voxcpm1.FAMILY)}  # in order of trial

_OWNERS: dict[str, list[str]] = {}  # for each option, the families that act on it
for _family in FAMILIES.values():
    for _option in _family.speech_options.model_fields | _family.load_options.model_fields:
        _OWNERS.setdefault(_option, []).append(_family.name)


def _titles(option: str) -> str:
    return " and ".join(FAMILIES[name].title for name in _OWNERS[option])


def _union(common: type[Table], tables: Iterable[type[Table]]) -> type[Table]:
    fields: dict[str, Any] = {}
    for table in tables:
        for name in (name for name in table.model_fields if name not in common.model_fields):
            field = copy.copy(table.model_fields[name])
            field.description = f"{_titles(name)}: {field.description}"
            fields[name] = field.annotation, field
    return create_model(common.__name__, __base__=common, **fields)


# What a front accepts before it knows the model. A family reads its own options from these with `Options.of`.
AnySpeechOptions = _union(SpeechOptions, (family.speech_options for family in reversed(FAMILIES.values())))
AnyLoadOptions = _union(LoadOptions, (family.load_options for family in reversed(FAMILIES.values())))


def refuse_foreign(names: Iterable[str], family: str) -> None:
    """Raises `InvalidInput` for an option that only other families act on."""
    for name in names:
        if 0 < len(_OWNERS.get(name, ())) < len(FAMILIES) and family not in _OWNERS[name]:
            raise InvalidInput(f"option {name} is for {_titles(name)} models, and this one is {family}")


def find_model(model: str | Path) -> Path:
    """A GGUF file, or else the model's folder."""
    if (path := Path(model).expanduser()).suffix == ".gguf" and path.is_file():
        return path
    files = (each.hub_files.get(str(model).lower()) for each in FAMILIES.values())
    return find_folder(model, next(filter(None, files), None))


def identify(model: Path) -> tuple[Family, Path]:
    """The family of the model in this folder or file, and the path that the family loads."""
    for family in FAMILIES.values():
        if path := family.find(model):
            return family, path
    raise LoadError(f"{model} holds a model of architecture {architecture(model)!r}, which vox8 does not run")


def load_runner(model: str | Path, options: LoadOptions, defaults: SpeechOptions) -> Runner:
    """Loads a model of any family. `defaults` tells it which requests to make fastest."""
    family, path = identify(find_model(model))
    refuse_foreign(sorted(options.model_fields_set | defaults.model_fields_set), family.name)
    if not family.takes_fp8_and_lora and (options.lora or options.quantization not in ("auto", "none")):
        refused = "lora" if options.lora else f"quantization:{options.quantization}"
        able = " or ".join(each.title for each in FAMILIES.values() if each.takes_fp8_and_lora)
        raise LoadError(f"{refused} needs a {able} model, and {path} holds {family.title}")

    import torch

    from vox8.runtime.device import choose_device, why_not_a_gpu, working_on
    from vox8.runtime.sizing import default_slots

    device, load = choose_device(options.device), import_module(f"vox8.models.{family.name}.load").load
    own = family.load_options.of(options)
    if own.slots is None:
        own = own.model_copy(update={"slots": family.load_options().slots or default_slots(device)})
    if options.threads:
        torch.set_num_threads(options.threads)
    try:
        with working_on(device):
            runner: Runner = load(path, device, own, family.speech_options.of(defaults))
            torch.cuda.empty_cache()
    except SynthesisError as error:
        raise LoadError(f"cannot load {path}: {error}; {family.memory_advice} may load") from None
    release_openmp_workers()  # The scheduler's thread computes from here on.
    if device.type == "cpu" and options.device == "auto" and (reason := why_not_a_gpu()):
        runner.info = replace(runner.info, fallback_reason=reason)
    if runner.info.fallback_reason:
        log.warning("using %s on %s, because %s", runner.info.path, runner.info.device, runner.info.fallback_reason)
    return runner
