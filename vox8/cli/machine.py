"""The lines about this machine and its model with which `check` and `bench` open."""

import platform
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vox8.engine.engine import Engine

_PACKAGES = ("vox8", "triton", "torchao", "transformers")


def show(label: str, value: str) -> None:
    print(f"{label:<9} {value}", flush=True)


def show_versions() -> None:
    import torch

    show("python", f"{platform.python_version()} on {platform.platform()}")
    show("torch", f"{torch.__version__}, built for {f'CUDA {torch.version.cuda}' if torch.version.cuda else 'CPUs'}")
    show("packages", ", ".join(map(_with_version, _PACKAGES)))


def show_engine(engine: "Engine") -> None:
    show("model", f"{engine.info.family} from {engine.info.folder}")
    show("device", engine.info.device)
    show("path", engine.info.path)
    if engine.info.fallback_reason:
        show("fallback", engine.info.fallback_reason)


def _with_version(package: str) -> str:
    try:
        return f"{package} {version(package)}"
    except PackageNotFoundError:
        return "vox8 from a source folder" if package == "vox8" else f"no {package}"
