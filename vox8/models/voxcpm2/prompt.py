"""From a take to the positions that the model reads before it speaks."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from vox8.errors import InvalidInput, LoadError
from vox8.models.voxcpm2.config import Config
from vox8.runner import Take
from vox8.settings import SpeechOptions

SPEECH_START, REFERENCE_START, REFERENCE_END = 101, 103, 104
AUDIO = -1  # in place of a token id
WARM_UP_PATCHES = 3  # of a continued clip, run through the vocoder so that speech does not start from silence

_ENOUGH_PATCHES = 256  # 41 s: longer than any segment, however many tokens its script takes
_CHINESE_WORD = re.compile("[\u4e00-\u9fff]{2,}")


@dataclass(frozen=True)
class Prompt:
    tokens: NDArray[np.int64]  # [positions]
    patches: NDArray[np.float32]  # [positions, values]: zero under text
    limit: int  # patches
    cut_by_caller: bool  # reaching `limit` is what was asked for, not a runaway
    seed: int
    options: SpeechOptions


class PromptBuilder:
    def __init__(self, folder: Path, config: Config, context: int) -> None:
        path = folder / "tokenizer.json"
        try:
            self._tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # tokenizers raises nothing narrower
            raise LoadError(f"cannot read {path}: {error}") from None
        if (size := self._tokenizer.get_vocab_size()) > config.lm_config.vocab_size:
            raise LoadError(f"{path} has {size} tokens, but the model embeds {config.lm_config.vocab_size}")
        self._config, self._context = config, context

    def token_ids(self, text: str) -> list[int]:
        """The model was trained with Chinese words split into their characters."""
        encoding, ids = self._tokenizer.encode(text, add_special_tokens=False), []
        for token, token_id in zip(encoding.tokens, encoding.ids, strict=True):
            word = token.replace("▁", "")
            if _CHINESE_WORD.fullmatch(word) and self._tokenizer.token_to_id(word) is not None:
                ids += [self._tokenizer.token_to_id(character) or 0 for character in word]  # 0 is <unk>
            else:
                ids.append(token_id)
        return ids

    def build(self, take: Take) -> Prompt:
        options, mode = take.options, take.mode if take.clip else None
        continued = mode in ("continuation", "both")
        text = (take.transcript if continued else "") + (f"({take.style})" if take.style else "") + take.text
        try:
            tokens = [*self.token_ids(text), SPEECH_START]
        except TypeError:
            raise InvalidInput("the text is not valid Unicode") from None
        clips = []
        if mode in ("reference", "both"):
            clips.append(self._clip(take, "reference"))
            tokens = [REFERENCE_START, *[AUDIO] * len(clips[-1]), REFERENCE_END, *tokens]
        if continued:
            clips.append(self._clip(take, "continuation"))
            tokens += [AUDIO] * len(clips[-1])

        cap = int(len(self.token_ids(take.text)) * options.retry_badcase_ratio_threshold + 10)
        room = self._context - len(tokens)
        if room < min(cap, _ENOUGH_PATCHES, self._context // 2):
            if continued and options.clone_mode == "auto":  # A transcript in a script of one token a byte can be long.
                return self.build(replace(take, mode="reference"))
            raise InvalidInput(
                f"the voice and the text take {len(tokens)} of {self._context} positions, which leaves too few for "
                "the speech: use a shorter clip or raise the context option"
            )
        limit = min(cap, room, options.max_steps or cap)
        ids = np.array(tokens, np.int64)
        patches = np.zeros((len(ids), self._config.patch_values), np.float32)
        if clips:
            patches[ids == AUDIO] = np.concatenate(clips)
        return Prompt(ids, patches, limit, limit == options.max_steps, take.seed, options)

    def _clip(self, take: Take, name: str) -> NDArray[np.float32]:
        patches = (take.clip or {}).get(name, np.zeros(0, np.float32))
        if patches.shape[1:] != (self._config.patch_values,) or len(patches) < WARM_UP_PATCHES:
            raise InvalidInput("the voice was not encoded by a VoxCPM2 model")
        return patches
