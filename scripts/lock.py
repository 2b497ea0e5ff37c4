"""Rewrites the requirements files from pyproject.toml, keeping the present pins where they still fit. Needs uv."""

import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
HEADER = "# Written by `make lock` from pyproject.toml. "
CUDA_ONLY = ("nvidia-", "cuda-", "ziglang")


def resolve(*sets: str) -> set[str]:
    """For Python 3.10, whose versions also serve 3.11 and 3.12."""
    flavor = f"requirements-{sets[0]}.txt"
    with tempfile.NamedTemporaryFile("w+", suffix=".txt") as pins:
        for name in ("requirements.txt", "requirements-test.txt", flavor):
            pins.writelines(f"{pin}\n" for pin in read(name))
        pins.flush()
        command = ["uv", "pip", "compile", "pyproject.toml", "--extra=voxcpm1", *(f"--group={name}" for name in sets)]
        command += ["--python-version=3.10", "--python-platform=x86_64-manylinux_2_28", "--only-binary=:all:"]
        subprocess.run([*command, "--no-header", "--no-annotate", "-qo", pins.name], cwd=ROOT, check=True)
        return set(Path(pins.name).read_text().split())


def read(name: str) -> list[str]:
    path = ROOT / name
    return [line for line in path.read_text().splitlines() if line[0] not in "#-"] if path.exists() else []


def write(name: str, about: str, pins: set[str], index: str = "") -> None:
    source = [f"--extra-index-url https://download.pytorch.org/whl/{index}"] if index else []
    (ROOT / name).write_text("\n".join([HEADER + about, *source, *sorted(pins), ""]))


def main() -> None:
    cuda12, cuda13 = resolve("cublas12"), resolve("cublas13")
    shared = {pin for pin in cuda12 & cuda13 if not pin.startswith((*CUDA_ONLY, "transformers")) or "-ml-py" in pin}
    cpu = {pin for pin in cuda13 if not pin.startswith(CUDA_ONLY)}
    write("requirements.txt", "Every flavor installs these.", shared)
    write("requirements-cublas12.txt", "CUDA 12.8.", cuda12 - shared, "cu128")
    write("requirements-cublas13.txt", "CUDA 13.0.", cuda13 - shared, "cu130")
    write("requirements-cpu.txt", "No GPU. The tests run Triton's interpreter.", cpu - shared, "cpu")
    write("requirements-test.txt", "Tests and linters.", resolve("cublas13", "test") - cuda13)


if __name__ == "__main__":
    main()
