from types import SimpleNamespace

import pytest

from tests.book.rig import Reader
from vox8.cli import main


@pytest.fixture(autouse=True)
def _own_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.delenv("VOXCPM_API_KEY", raising=False)


@pytest.fixture
def vox8(capsys, monkeypatch, tmp_path):
    """Runs a command in this process. A thread stands in for the encoders' processes, which take a second to start."""
    monkeypatch.setattr("vox8.book.encoding._SECONDS_A_WORKER", 1e9)

    def run(command, *words, status=0):
        local = [] if "--url" in words else ["--model", "demo", "--device", "cpu", "--voices-dir", tmp_path / "voices"]
        found, printed = main(list(map(str, [command, *local, "--voice", "woman", *words]))), capsys.readouterr()
        assert found == status, printed.err
        return SimpleNamespace(out=printed.out, err=printed.err)

    return run


@pytest.fixture
def reader(monkeypatch):
    """Stands in for the model in every engine."""
    runner = Reader()
    monkeypatch.setattr("vox8.engine.engine.load_runner", lambda *_: runner)
    return runner
