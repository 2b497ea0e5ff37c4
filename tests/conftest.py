import os

import pytest

from vox8.engine.engine import Engine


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
    from vox8.eval.transcriber import Transcriber

    class Judge(Transcriber):
        def word_error_rate(self, expected, samples, sample_rate):
            errors, words = self.word_errors(expected, self.transcribe(samples, sample_rate))
            return errors / words

    return Judge()


def pytest_collection_modifyitems(items):
    """The check for intelligible speech runs first: if it fails, little else matters."""
    items.sort(key=lambda item: item.path.name != "test_speaking.py")
