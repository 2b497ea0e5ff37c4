"""The installer's choices, the pins, the wheel and the package."""

import ast
import os
import re
import shutil
import subprocess
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name

from tests.backend.process import ROOT, Backend

PACKAGE = Path(os.environ.get("VOX8_PACKAGE", ""))
needs_package = pytest.mark.skipif(not PACKAGE.name, reason="VOX8_PACKAGE does not name a folder from `make package`")
SHELL_TOOLS = ("bash", "dirname", "readlink")


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)


class Checkout:
    """The real install.sh, with a driver and a uv that only pretend. This uv installs a torch of a given CUDA."""

    def __init__(self, folder):
        self.folder = folder
        shutil.copytree(ROOT / "scripts", folder / "scripts")
        for path in (ROOT / "install.sh", *ROOT.glob("requirements*.txt")):
            shutil.copy(path, folder)
        script(
            folder / "bin/uv",
            f'[[ $1 == pip ]] || exit 0; echo "$@" >>{folder}/calls; cd {folder}/venv/lib/*/site-packages\n'
            'echo "__version__ = 2; class version: cuda = \'$TORCH_CUDA\'" | sed "s/; /\\n/" >torch.py',
        )
        self.driver(None)

    def driver(self, cuda, capability="8.6"):
        answer = f'[[ $1 ]] && printf "%s\\n" {capability} || echo "| Driver Version: 570.1   CUDA Version: {cuda}  |"'
        script(self.folder / "bin/nvidia-smi", answer if cuda else "exit 9")

    def install(self, *words, **environment):
        own = {"PATH": f"{self.folder}/bin:/usr/bin:/bin", "PYTHON": sys.executable, "VOX8_TORCH_INDEX": ""}
        command = [self.folder / "install.sh", *words]
        return subprocess.run(command, env=own | environment, capture_output=True, text=True)

    @property
    def calls(self):
        return (self.folder / "calls").read_text()


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


@pytest.mark.parametrize(
    ("driver", "environment", "flavor"),
    [
        (("12.4",), {}, "cublas12"),
        (("13.0",), {}, "cublas13"),
        (("13.0", "7.0"), {}, "cublas12"),
        (("13.0", "6.1"), {}, "cpu"),
        (("11.4", "5.2"), {}, "cpu"),
        (("13.0", "8.6 6.1"), {}, "cublas13"),
        ((None,), {}, "cpu"),
        (("13.0",), {"BUILD_TYPE": "cublas", "CUDA_MAJOR_VERSION": "12"}, "cublas12"),
    ],
)
def test_the_flavor_follows_the_host_or_else_the_driver(checkout, driver, environment, flavor):
    checkout.driver(*driver)
    result = checkout.install(TORCH_CUDA=f"{flavor[-2:]}.0", **environment)
    assert f"installed {flavor} " in result.stderr
    assert ("torch==2.8.0" if flavor == "cublas12" else "torch==2.11.0") in checkout.calls


def test_a_torch_of_another_cuda_fails_the_install_and_the_next_run_starts_again(checkout):
    result = checkout.install("cublas12", TORCH_CUDA="13.0")
    assert result.returncode
    assert "for CUDA 13.0, not for CUDA 12" in result.stderr
    assert "installed cublas12" in checkout.install("cublas12", TORCH_CUDA="12.8").stderr


def test_running_again_installs_only_when_the_pins_have_changed(checkout):
    checkout.install("cublas12", TORCH_CUDA="12.8")
    calls = checkout.calls
    assert checkout.install("--keep-flavor").returncode == 0
    assert checkout.calls == calls
    (checkout.folder / "requirements.txt").write_text("numpy==2.0.0\n")
    assert "installed cublas12" in checkout.install("--keep-flavor", TORCH_CUDA="12.8").stderr


@pytest.mark.parametrize(
    ("environment", "named"), [({"BUILD_TYPE": "hipblas"}, "hipblas"), ({"PYTHON": "/bin/false"}, "/bin/false")]
)
def test_what_cannot_be_installed_is_named(checkout, environment, named):
    result = checkout.install(**environment)
    assert result.returncode
    assert named in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("status", [200, 403])
def test_torchs_index_is_used_if_it_answers(checkout, status):
    class Index(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        index = f"http://127.0.0.1:{server.server_port}"
        assert checkout.install("cublas12", TORCH_CUDA="12.8", VOX8_TORCH_INDEX=index).returncode == 0
    assert (index in checkout.calls) == (status == 200)


def test_every_requirement_is_one_exact_version():
    for path in ROOT.glob("requirements*.txt"):
        for line in path.read_text().splitlines():
            assert re.fullmatch(r"#.*|--extra-index-url \S+|[\w.-]+==[\w.]+", line), f"{path.name}: {line}"
            assert not line.startswith(("gradio", "funasr", "modelscope"))


def test_every_import_is_supplied_by_a_pin():
    """Late imports too, in branches that no test reaches. torch imports pynvml only on a machine of several GPUs."""
    imported = {"pynvml"}
    for node in (node for path in (ROOT / "vox8").rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            imported |= {name.partition(".")[0] for name in names}
    files = ("requirements.txt", "requirements-no-deps.txt", "requirements-cpu.txt")
    pinned = set(re.findall(r"(?m)^([\w.-]+)==", "".join((ROOT / name).read_text() for name in files)))
    # By their files: Python 3.10's `packages_distributions` misses a package that has no top_level.txt.
    installed = (each for each in distributions() if canonicalize_name(each.metadata["Name"]) in pinned)
    supplied = {file.parts[0].partition(".")[0] for each in installed for file in each.files or ()}
    assert imported - sys.stdlib_module_names - {"vox8"} - supplied == set()


def test_the_wheel_holds_every_file_and_speaks_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        files = (path for path in (ROOT / "vox8").rglob("*") if path.is_file() and path.suffix != ".pyc")
        assert {str(path.relative_to(ROOT)) for path in files} <= set(wheel.namelist())
        wheel.extractall(tmp_path)
    command = [sys.executable, "-m", "vox8", "say", "Hello.", "--model", "demo", "--voices-dir", "v", "-o", "a.wav"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert (tmp_path / "a.wav").stat().st_size > 20_000


@pytest.fixture
def bare_machine(tmp_path):
    """No Python and no compiler, and broken CUDA libraries and packages that come first."""
    (tools := tmp_path / "tools").mkdir()
    for name in SHELL_TOOLS:
        (tools / name).symlink_to(shutil.which(name))
    (foreign := tmp_path / "foreign").mkdir()
    for library in PACKAGE.glob("python/lib/python3.*/site-packages/nvidia/*/lib/*.so*"):
        (foreign / library.name).write_text("not a library")
    (foreign / "numpy.py").write_text("raise SystemExit(3)")
    folders = {"PATH": tools, "LD_LIBRARY_PATH": foreign, "PYTHONPATH": foreign, "PYTHONHOME": foreign}
    return {name: str(path) for name, path in folders.items()} | {"HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}


@needs_package
def test_the_package_speaks_on_a_bare_machine(bare_machine, tmp_path, transcriber):
    with Backend([PACKAGE / "run.sh"], tmp_path, bare_machine) as backend:
        audio = backend.load("demo").stream("Good morning, world.", voice="woman", params={"seed": "1"})
        maps = Path(f"/proc/{backend.process.pid}/maps").read_text()
    assert transcriber.word_error_rate("Good morning, world.", *audio) == 0
    loaded = set(re.findall(r"/.*\.so.*", maps))
    assert {path for path in loaded if not path.startswith((str(PACKAGE), "/usr/lib", "/lib"))} == set()


@needs_package
def test_the_package_builds_tritons_driver_module_with_no_system_compiler(bare_machine, tmp_path):
    """Against a libcuda whose functions do nothing, as there may be no driver here."""
    program = r"""
import os, pathlib, re, subprocess, sys
from triton.backends.nvidia import driver
from triton.runtime.build import _build
source = pathlib.Path(driver.dirname, "driver.c")
names = set(re.findall(r"\bcu[A-Z][A-Za-z]+", source.read_text()))
pathlib.Path("cuda.c").write_text("".join(f"void {name}() {{}} void {name}_v2() {{}}" for name in names))
subprocess.run([os.environ["CC"], "-shared", "cuda.c", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so.1"], check=True)
os.symlink("libcuda.so.1", "libcuda.so")
arguments = ["cuda_utils", str(source), os.getcwd(), [os.getcwd()], driver.include_dirs, driver.libraries]
_build(*arguments, *[[]] * (_build.__code__.co_argcount - 6))
use = "import cuda_utils; print(cuda_utils.load_binary.__name__)"
subprocess.run([sys.executable, "-c", use], env={"LD_LIBRARY_PATH": os.getcwd()}, check=True)
"""
    command = [PACKAGE / "scripts/python", "-c", program]
    built = subprocess.run(command, env=bare_machine, cwd=tmp_path, capture_output=True, text=True)
    assert built.stdout == "load_binary\n", built.stderr
