"""From the host's messages to the engine's arguments."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from vox8.errors import InvalidInput
from vox8.models.registry import DEFAULT_MODEL, AnyLoadOptions, AnySpeechOptions
from vox8.request import Request
from vox8.serve.grpc.options import BackendOptions, HostOptions, LlamaOptions
from vox8.settings import Options, split_options
from vox8.system.allowed_paths import AllowedPaths

_ENTRY = re.compile(r"([^:=]*)(?:[:=](.*))?", re.DOTALL)
_COMPANION_FOLDER = ".artifacts/"  # The host adds an entry that points here for each companion artifact.


class LoadRequest(NamedTuple):
    """A LoadModel message, parsed."""

    model: str | Path
    options: Mapping[str, object]
    backend: BackendOptions
    models_folder: Path | None  # only if the host's message shows it

    def path_of(self, name: str) -> Path:
        """Where a path in the YAML leads."""
        return Path(str(self.options.get("models_dir", "")), os.path.expanduser(name))  # noqa: PTH111 - never raises


def load_request(message: Any) -> LoadRequest:
    """Parses ModelOptions. `options` win over `engine_args`, and those over the keys that all backends share."""
    models_folder = _models_folder(message)
    root = models_folder or (Path(message.ModelFile).parent if message.ModelFile else None)
    chosen = _engine_args(message.EngineArgs) | parse_entries(message.Options)
    options = _shared_keys(message, root)
    options |= _without_host_names(chosen, AnyLoadOptions, AnySpeechOptions, BackendOptions, LlamaOptions)
    backend, _, load, speech = split_options(options, BackendOptions, LlamaOptions, AnyLoadOptions, AnySpeechOptions)
    options = load | speech
    for name in ("voices_dir", "lora"):
        if root and isinstance(path := options.get(name), str) and path:
            options[name] = root / path
    # With no Model, ModelFile may be the models folder itself.
    on_disk = message.ModelFile and Path(message.ModelFile, "" if message.Model else "config.json").exists()
    model = Path(message.ModelFile) if on_disk else message.Model or DEFAULT_MODEL
    return LoadRequest(model, options, BackendOptions().updated(backend), models_folder)


def speech_request(message: Any, clips: AllowedPaths, whole: bool) -> Request:
    """Parses a TTSRequest. `params` win over the fields, which may hold nothing but the YAML's defaults."""
    fields = {"voice": message.voice, "language": message.language, "instructions": message.instructions}
    options: dict[str, object] = {name: value for name, value in fields.items() if value}
    if message.params:
        options |= _without_host_names(dict(message.params), AnySpeechOptions)
    return Request(message.text, options, allow_paths=clips, whole=whole)


def parse_entries(entries: Iterable[str]) -> dict[str, object]:
    """Parses `name:value`, `name=value`, or a switch's bare name. The last entry of a name wins."""
    values: dict[str, object] = {}
    for entry in filter(str.strip, entries):
        name, value = _ENTRY.findall(entry)[0]
        if not value.startswith(_COMPANION_FOLDER) or name in AnySpeechOptions.model_fields:
            values[name.strip()] = value.strip() if name != entry else _switch(name.strip())
    return values


def _switch(name: str) -> bool:
    for table in (HostOptions, BackendOptions, AnyLoadOptions, AnySpeechOptions):
        if name in table.model_fields and table.model_fields[name].annotation is not bool:
            raise InvalidInput(f"option {name} needs a value: write {name}:VALUE")
    return True


def _without_host_names(values: Mapping[str, object], *tables: type[Options]) -> dict[str, object]:
    theirs, *ours = split_options(values, HostOptions, *tables)
    options = {name: value for table in ours for name, value in table.items()}
    if theirs:
        host = HostOptions().updated(theirs)
        if host.denoise:
            raise InvalidInput("option denoise cannot be true: vox8 has no denoiser, so clean the clip beforehand")
        if host.prompt_text:
            options.setdefault("ref_text", host.prompt_text)
    return options


def _engine_args(text: str) -> dict[str, object]:
    try:
        values = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"engine_args is not JSON: {error}") from None
    if not isinstance(values, dict):
        raise InvalidInput("engine_args must map option names to values")
    return values


def _models_folder(message: Any) -> Path | None:
    """A worker with shared models sends no ModelPath."""
    if message.ModelPath:
        return Path(message.ModelPath)
    before, marker, _ = message.ModelFile.partition(f"/{_COMPANION_FOLDER}")
    if marker:
        return Path(before)
    if message.Model and message.ModelFile.endswith(f"/{message.Model}"):
        return Path(message.ModelFile.removesuffix(message.Model))
    return None


def _shared_keys(message: Any, root: Path | None) -> dict[str, object]:
    if len(message.LoraScales) > len(message.LoraAdapters):
        raise InvalidInput("lora_scales has more entries than lora_adapters")
    adapters = [(message.LoraAdapter, message.LoraScale or 1)] if message.LoraAdapter else []
    adapters += zip_longest(message.LoraAdapters, message.LoraScales, fillvalue=1)
    values = {
        "models_dir": root,
        "voices_dir": "voices" if message.ModelPath else None,  # A container keeps its models, but not its home.
        "device": _device(message.MainGPU.strip()) or ("cuda" if message.CUDA else None),
        "threads": message.Threads if message.Threads > 0 else None,
        "quantization": message.Quantization.lower() or None,
        "optimize": False if message.EnforceEager else None,
        "context": message.MaxModelLen or None,
        "voice": message.AudioPath or None,
        "lora": [{"path": Path(root or "", path), "scale": scale} for path, scale in adapters] or None,
    }
    return {name: value for name, value in values.items() if value is not None}


def _device(main_gpu: str) -> str | None:
    if not main_gpu:
        return None
    if index := re.fullmatch(r"(?:cuda:?)?([0-9]{1,3})", main_gpu, re.IGNORECASE):
        return f"cuda:{int(index[1])}"
    raise InvalidInput(f"main_gpu cannot be {main_gpu!r:.60}: give a GPU's number, such as 0")
