"""The part of a prefill that depends on the voice alone, kept for the voices that spoke last.

A miss computes that part apart from the text, exactly as it is kept, so the audio never depends on the cache.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray
from torch import Tensor

from vox8.models.batching import PrefillChunk
from vox8.models.voxcpm2.executor import Executor
from vox8.models.voxcpm2.prompt import Prompt
from vox8.runtime.snapshot import Snapshot

_FEWEST_PATCHES, _SHARE_OF_CONTEXT = 1024, 16  # It holds the larger: five 30 s clips, or a 16th of all the slots.


class _Entry(NamedTuple):
    clip: NDArray[np.float32]  # held, so that no other array can have its id
    state: Snapshot  # a reference's KV prefix, or the vocoder's history after a continued clip
    embeddings: Tensor | None = None


class VoiceCache:
    def __init__(self, executor: Executor) -> None:
        self._executor, patches = executor, executor.slots * executor.context // _SHARE_OF_CONTEXT
        self._entries = LRUCache[tuple[str, int], _Entry](
            max(patches, _FEWEST_PATCHES), lambda entry: min(len(entry.clip), _FEWEST_PATCHES)
        )

    def open(self, slot: int, prompt: Prompt) -> tuple[Prompt, int, int]:
        """Resets a slot. Returns the prompt to prefill, the position to go on from, and the positions that it ran."""
        executor, position, spent = self._executor, 0, 0
        if (clip := prompt.continued) is None:
            executor.reset(slot, prompt)
        else:
            history = [executor.state.vocoder_history[slot]]
            if entry := self._entries.get(key := ("continued", id(clip))):
                entry.state.restore(history)
            else:
                executor.reset(slot, prompt)
                entry = self._entries[key] = _Entry(clip, Snapshot(history), executor.embed_clip(clip))
            prompt = replace(prompt, continued_embeddings=entry.embeddings)
        if (clip := prompt.reference) is not None:
            position = len(clip) + 2  # with its two marks
            prefix = executor.cache_views(slot, position)
            if entry := self._entries.get(key := ("reference", id(clip))):
                entry.state.restore(prefix)
            else:
                for start in range(0, position, executor.prefill_rows):
                    executor.prefill(
                        [PrefillChunk(slot, prompt, range(start, min(position, start + executor.prefill_rows)))]
                    )
                self._entries[key], spent = _Entry(clip, Snapshot(prefix)), position
        return prompt, position, spent
