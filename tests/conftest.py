import gc
import os
import sys
from types import SimpleNamespace

import pytest

from vox8.engine.engine import Engine
from vox8.system.cpus import usable_cpus

# The check for intelligible speech leads: if it fails, little else matters. The longest tests follow, so that none of
# them is left for the end, when the other workers would stand idle.
FIRST = ["backend/test_speaking.py", "speech/test_with_the_demo_model.py", "fp8/test_demo_speaks.py"]
# These mostly wait for timers. Workers steal from the back of a queue, so these then run beside tests that compute.
LAST = ["backend/test_contract.py", "backend/test_faults.py", "backend/test_reply_lock.py"]
MODULES_FROZEN = pytest.StashKey[int]()


@pytest.fixture(scope="session", autouse=True)
def private_data_home(tmp_path_factory):
    """Speakers that tests make, here or in a child process, stay out of the user's own folder."""
    os.environ["XDG_DATA_HOME"] = str(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def engine(private_data_home):
    demo = Engine("demo", device="cpu")
    yield demo
    demo.close()


@pytest.fixture(scope="session")
def transcriber():
    from tests.judge import Judge  # late, as it imports transformers

    return Judge()


@pytest.fixture(autouse=True)
def frozen_imports(pytestconfig, monkeypatch):
    """Keeps imported modules out of garbage collections, which else take half a second of each server's start and end.

    A server in this process still collects all that its test made. A test of its own freezing sets `gc` back.
    """
    if len(sys.modules) > pytestconfig.stash.get(MODULES_FROZEN, 0) + 100:
        pytestconfig.stash[MODULES_FROZEN] = len(sys.modules)
        gc.collect()
        gc.freeze()
    collecting_only = SimpleNamespace(collect=gc.collect, freeze=lambda: None, unfreeze=lambda: None)
    monkeypatch.setattr("vox8.runtime.memory.gc", collecting_only)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, to use the time in which a test waits for a timer."""
    return usable_cpus() + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make little garbage, and searching for it would take a quarter of their time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.enable()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [*(not item.path.match(name) for name in FIRST), any(map(item.path.match, LAST))])
