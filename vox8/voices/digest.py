"""A cheap digest of a model's weights. It samples the files, so it is the same wherever they are kept."""

import contextlib
import hashlib
from collections.abc import Iterable
from pathlib import Path

from vox8.errors import LoadError
from vox8.loading.documents import tensor_spans
from vox8.models.registry import identify
from vox8.settings import Adapter

# These sizes are part of the names of stored speakers.
_BLOCK = 512  # bytes
_BLOCKS_A_TENSOR = 4
_BLOCKS_A_FILE = 8192  # where the tensors' places are not known


def model_digest(model: Path, adapters: Iterable[Adapter]) -> str:
    """The digest of a folder or a GGUF file. Files that hold no weights, such as a model card, do not count."""
    with contextlib.suppress(LoadError):
        model = identify(model)[1]
    files = [model] if model.is_file() else sorted(model.glob("model*.safetensors")) or model.glob("pytorch_model.bin")
    parts = [_file_digest(file) for file in files]
    for adapter in adapters:
        path = adapter.path.expanduser()
        weights = sorted(path.glob("lora_weights.*")) if path.is_dir() else [path]
        config = (path if path.is_dir() else path.parent).glob("lora_config.json")
        parts += [*map(_file_digest, (*weights, *config)), repr(adapter.scale)]
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()


def _file_digest(path: Path) -> str:
    """Every tensor of a safetensors file is sampled, since a fine-tune may change only a few."""
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        spans, blocks = list(tensor_spans(file).values()), _BLOCKS_A_TENSOR
        if not spans:
            spans, blocks = [(0, path.stat().st_size)], _BLOCKS_A_FILE
        for start, end in spans:
            digest.update(f"{end - start} ".encode())
            for offset in range(start, end, max(_BLOCK, (end - start - _BLOCK) // (blocks - 1))):
                file.seek(offset)
                digest.update(file.read(min(_BLOCK, end - offset)))
    return digest.hexdigest()
