import contextlib

import pytest

from tests.backend.process import FAKE, Backend


@pytest.fixture
def start(tmp_path):
    with contextlib.ExitStack() as started:
        yield lambda command=FAKE, **environment: started.enter_context(Backend(command, tmp_path, environment))


@pytest.fixture
def fake(start):
    return start().load("hum", "voice:random", "slots:2", "max_queue:2")
