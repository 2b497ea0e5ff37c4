import av
import numpy as np
import pytest

from vox8.audio.encode import FORMATS
from vox8.errors import InvalidInput


def decoded(name, encoded):
    context = av.CodecContext.create(FORMATS[name].encoding, "r")
    context.sample_rate, context.layout = 8000, "mono"
    return np.concatenate([frame.to_ndarray()[0] for frame in context.decode(av.Packet(encoded))])


@pytest.mark.parametrize("name", ["ulaw_8000", "alaw_8000"])
def test_every_sample_comes_back_within_half_a_step(name):
    linear = np.arange(-32767, 32768)
    back = decoded(name, FORMATS[name].encode([(linear / 32767).astype(np.float32)], 8000))
    assert (np.abs(back - linear) <= np.abs(linear) / 32 + 9).all()
    assert len(np.unique(back)) >= 255
    with pytest.raises(InvalidInput, match="choose from 8000"):
        FORMATS[name].check_rate(16000)
