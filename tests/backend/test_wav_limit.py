"""Whole audio that cannot fit in a WAV file."""

import asyncio

import numpy as np
import pytest
from grpc import StatusCode

from tests.backend.test_contract import failure
from vox8.errors import InvalidInput
from vox8.serve.grpc import wav_limit
from vox8.settings import SpeechOptions


@pytest.mark.parametrize(("options", "params"), [([], {"speed": "0.25"}), (["speed:0.25"], {})])
def test_a_text_that_is_too_long_is_refused_before_any_audio(start, options, params):
    backend = start().load("hum", "voice:random", *options)
    text = "Now exhaust it. " * 12_000  # Its first step would fail in another way.
    code, details = failure(backend.whole, text, params=params)
    assert code == StatusCode.INVALID_ARGUMENT
    assert "4 GiB" in details
    assert "12.4 hours" in details
    assert [path.name for path in backend.folder.iterdir()] == ["backend.log"]
    assert failure(backend.whole, text, params=params | {"sample_rate": "24000"})[1] == "the GPU is out of memory"


class Paced:
    """Speaks a text in 100 equal chunks."""

    sample_rate, progress = 1000, 0.0

    def __init__(self, seconds):
        self.options = SpeechOptions()
        self._chunk = np.zeros(seconds * self.sample_rate // 100, np.float32)

    async def __aiter__(self):
        for done in range(1, 101):
            self.progress = done / 100
            yield self._chunk


def test_a_slow_speaker_is_stopped_long_before_the_limit(monkeypatch):
    monkeypatch.setattr(wav_limit, "LARGEST_DATA", 2 * 1000 * 80)  # 80 s, for a text of about 70 s

    async def size(speech):
        return sum([2 * len(chunk) async for chunk in wav_limit.within_wav_limit(speech, "a" * 1000)])

    assert asyncio.run(size(Paced(79))) == 2 * 1000 * 79
    with pytest.raises(InvalidInput, match="4 GiB"):
        asyncio.run(size(slow := Paced(140)))
    assert slow.progress < 0.3
