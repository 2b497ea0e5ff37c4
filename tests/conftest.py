import pytest

from vox8.engine import Engine


@pytest.fixture(scope="session")
def engine():
    demo = Engine("demo", device="cpu")
    yield demo
    demo.close()


@pytest.fixture(scope="session")
def listener():
    from vox8.verify.listener import Listener

    return Listener()
