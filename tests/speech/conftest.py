import pytest
from hypothesis import settings

from tests.speech.fake import HummingRunner
from vox8.engine.engine import Engine

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)


@pytest.fixture
def humming(tmp_path, monkeypatch):
    """Makes engines over the fake runner. They share one voice library, as one server does across restarts."""
    engines = []

    def make(info=None, **options):
        monkeypatch.setattr(
            "vox8.engine.engine.load_runner",
            lambda _, load, __: HummingRunner(**{"folder": tmp_path, "slots": load.slots or 8} | (info or {})),
        )
        engines.append(Engine("demo", **{"voices_dir": tmp_path / "saved"} | options))
        return engines[-1]

    yield make
    for engine in engines:
        engine.runner.running.set()
        engine.close()
