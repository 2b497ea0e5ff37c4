import contextlib

import pytest

from tests.fronts.rig import Hummer, humming_engine, serving
from vox8.engine.engine import Engine


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    for variable in ("VOXCPM_HOST", "VOXCPM_PORT", "VOXCPM_API_KEY"):
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def hummer():
    return Hummer()


@pytest.fixture
def serve(hummer, tmp_path):
    """Starts servers on the hummer. `engine` holds engine options, and the rest are the server's."""
    with contextlib.ExitStack() as stack:

        def start(engine=None, **options):
            load_options = {"voices_dir": tmp_path / "voices", **(engine or {})}
            return stack.enter_context(
                serving(lambda **more: humming_engine(hummer, **load_options, **more), **options)
            )

        yield start


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture(scope="session")
def demo_server(tmp_path_factory):
    with serving(lambda: Engine("demo", device="cpu", voices_dir=tmp_path_factory.mktemp("voices"))) as server:
        yield server


@pytest.fixture(scope="module")
def shared_server(tmp_path_factory):
    """For tests that leave no trace."""
    with serving(lambda: humming_engine(Hummer(), voices_dir=tmp_path_factory.mktemp("voices"))) as server:
        yield server
