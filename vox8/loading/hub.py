"""Downloads from the Hugging Face hub, and the last whole copy when the hub is out of reach."""

import contextlib
import importlib.util
import logging
from pathlib import Path

from vox8.errors import LoadError

log = logging.getLogger(__name__)

_WHOLE_REF = "vox8"  # in the cache's refs/: the commit whose every file was last seen to have arrived
_MODEL_SUFFIXES = (".safetensors", ".pth", ".bin", ".gguf", ".json")


def configure_hub() -> None:
    """Turns hf_transfer off if it is missing. Images such as RunPod's turn it on, and downloads then fail."""
    from huggingface_hub import constants

    if not importlib.util.find_spec("hf_transfer"):
        constants.HF_HUB_ENABLE_HF_TRANSFER = False


def download_snapshot(repo: str, files: list[str] | None = None) -> Path:
    """The folder of `repo`'s latest revision, or of these `files` of it. Progress goes to standard error."""
    from huggingface_hub import model_info, snapshot_download

    configure_hub()
    try:
        info = model_info(repo, timeout=30)
        folder = Path(snapshot_download(repo, allow_patterns=files))
        # When the hub stops answering, snapshot_download returns whatever it has.
        if not all((folder / name).is_file() for name in files or [file.rfilename for file in info.siblings or ()]):
            raise OSError("some of its files did not arrive")
    except (OSError, ValueError) as error:
        reason = " ".join(str(error).split())
        if cached := _cached_snapshot(repo):
            log.warning("using revision %.8s of %s from the cache: %.200s", cached.name, repo, reason)
            return cached
        raise LoadError(f"{repo} is not a folder here and could not be downloaded: {reason}") from None
    with contextlib.suppress(OSError):  # The cache may be read-only.
        (folder.parent.parent / "refs" / _WHOLE_REF).write_text(folder.name)
    return folder


def _cached_snapshot(repo: str) -> Path | None:
    """The hub moves `main` before it downloads, so `main` may name a snapshot that lacks its weights."""
    from huggingface_hub import constants

    cache = Path(constants.HF_HUB_CACHE, "models--" + repo.replace("/", "--"))
    refs = {ref.name: ref.read_text().strip() for ref in cache.glob("refs/*") if ref.is_file()}
    # By stem, as a revision may change a file's format.
    stems = {
        snapshot: {path.stem for path in snapshot.glob("*") if path.suffix in _MODEL_SUFFIXES and path.is_file()}
        for snapshot in cache.glob("snapshots/*")
    }
    needed = stems.get(cache / "snapshots" / refs.get(_WHOLE_REF, "")) or set().union(*stems.values())

    def merit(snapshot: Path) -> tuple[int, bool, float]:
        return len(stems[snapshot] & needed), snapshot.name == refs.get("main"), snapshot.stat().st_mtime

    return max(filter(stems.get, stems), key=merit, default=None)
