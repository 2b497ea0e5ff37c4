import os

import pytest

from vox8.engine import Engine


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
def listener():
    from vox8.verify.listener import Listener

    return Listener()
