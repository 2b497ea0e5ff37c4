"""The host's share of serving, which must leave room for newcomers."""

import asyncio

import numpy as np
import pytest

from vox8.audio.joiner import rechunked
from vox8.engine.loop_turns import take_turn


def test_busy_readers_do_not_lengthen_the_event_loops_rounds():
    pieces, each_round = [], []

    async def reader(number):
        for _ in range(5):
            await take_turn()
            pieces.append(number)

    async def newcomer():
        while (done := len(pieces)) < 40:
            await asyncio.sleep(0)
            each_round.append(len(pieces) - done)

    async def main():
        await asyncio.gather(*map(reader, range(8)), newcomer())

    asyncio.run(main())
    assert max(each_round) == 1
    assert pieces == [*range(8)] * 5


@pytest.mark.parametrize("lengths", [[], [3], [10], [4, 4, 4, 4, 4], [1, 25, 0, 4], [9, 1, 10, 11]])
def test_rechunking_keeps_every_sample(lengths):
    samples = np.arange(sum(lengths), dtype=np.float32)
    chunks = list(rechunked(np.split(samples, np.cumsum(lengths, dtype=int)[:-1]), 10))
    assert [chunk.tolist() for chunk in chunks] == [samples[at : at + 10].tolist() for at in range(0, len(samples), 10)]
