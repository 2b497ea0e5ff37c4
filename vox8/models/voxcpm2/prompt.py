"""Building a segment's prompt: the tokens and audio patches of its prefill."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor

from vox8.errors import InvalidInput, LoadError, TranscriptTooLong
from vox8.models.interface import SegmentRequest
from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.options import VoxCPM2Options
from vox8.text.duration import expected_seconds

SPEECH_START, REFERENCE_START, REFERENCE_END = 101, 103, 104
AUDIO = -1  # in place of a token id
WARM_UP_PATCHES = 3  # of a continued clip, run through the vocoder so that speech does not start from silence

_ENOUGH_PATCHES = 256  # 41 s: longer than any segment, however many tokens its script takes
_SLOW_PACE = 1.5  # real over expected seconds
_CHINESE_WORD = re.compile("[\u4e00-\u9fff]{2,}")


@dataclass(frozen=True)
class Prompt:
    tokens: NDArray[np.int64]  # [positions]
    patches: NDArray[np.float32]  # [positions, values]: zero under text
    limit: int  # patches
    cut_by_caller: bool  # reaching `limit` is what was asked for, not a runaway
    seed: int
    options: VoxCPM2Options
    # The voice's own arrays, which key its cache. The reference opens the prompt, and the continued clip ends it.
    reference: NDArray[np.float32] | None = None
    continued: NDArray[np.float32] | None = None
    continued_embeddings: Tensor | None = None  # [patches, LM width], once the cache has given them


class PromptBuilder:
    def __init__(self, folder: Path, config: Config, context: int) -> None:
        self._tokenizer = _read_tokenizer(folder / "tokenizer.json", config.lm_config.vocab_size)
        self._config, self._context = config, context
        self._patch_seconds = config.samples_in_a_patch / config.audio_vae_config.sample_rate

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

    def build(self, segment: SegmentRequest) -> Prompt:
        options, mode = VoxCPM2Options.of(segment.options), segment.mode if segment.clip else None
        continued = mode in ("continuation", "both")
        text = (
            (segment.transcript if continued else "") + (f"({segment.style})" if segment.style else "") + segment.text
        )
        try:
            text_ids = self.token_ids(text)
        except TypeError:
            raise InvalidInput("the text is not valid Unicode") from None
        tokens = [*text_ids, SPEECH_START]
        reference = self._clip(segment, "reference") if mode in ("reference", "both") else None
        tail = self._clip(segment, "continuation") if continued else None
        if reference is not None:
            tokens = [REFERENCE_START, *[AUDIO] * len(reference), REFERENCE_END, *tokens]
        if tail is not None:
            tokens += [AUDIO] * len(tail)

        spoken = len(text_ids if text == segment.text else self.token_ids(segment.text))
        room = self._context - len(tokens)
        cap = options.runaway_patches(expected_seconds(segment.text), spoken, self._patch_seconds)
        needed = min(cap, _ENOUGH_PATCHES, self._context // 2)
        if segment.largest_text:
            most = len(self.token_ids(segment.largest_text))
            wanted = min(
                options.runaway_patches(expected_seconds(segment.largest_text), most, self._patch_seconds),
                _ENOUGH_PATCHES,
                self._context // 2,
            )
            if room < needed or room + spoken - most < wanted:
                raise TranscriptTooLong("the transcript leaves too little of the context for the speech")
        elif continued and options.clone_mode == "auto":  # The mode is settled, on an estimate of this segment's size.
            needed = min(needed, int(_SLOW_PACE * expected_seconds(segment.text) / self._patch_seconds) + 1)
        if room < needed:
            raise InvalidInput(
                f"the voice and the text take {len(tokens)} of {self._context} positions, which leaves too few for "
                "the speech: use a shorter clip or raise the context option"
            )
        limit = min(cap, room, options.max_steps or cap)
        ids = np.array(tokens, np.int64)
        patches = np.zeros((len(ids), self._config.patch_values), np.float32)
        if clips := [clip for clip in (reference, tail) if clip is not None]:
            patches[ids == AUDIO] = np.concatenate(clips)
        return Prompt(ids, patches, limit, limit == options.max_steps, segment.seed, options, reference, tail)

    def _clip(self, segment: SegmentRequest, name: str) -> NDArray[np.float32]:
        patches = (segment.clip or {}).get(name, np.zeros(0, np.float32))
        if patches.shape[1:] != (self._config.patch_values,) or len(patches) < WARM_UP_PATCHES:
            raise InvalidInput("the voice was not encoded by a VoxCPM2 model")
        return patches


def _read_tokenizer(path: Path, embedded: int) -> Tokenizer:
    """The tokenizer, without any added tokens that the model does not embed: transformers saves two such."""
    try:
        tokenizer = Tokenizer.from_file(str(path))
        if any(token_id >= embedded for token_id in tokenizer.get_added_tokens_decoder()):
            layout = json.loads(tokenizer.to_str())
            layout["added_tokens"] = [token for token in layout["added_tokens"] if token["id"] < embedded]
            tokenizer = Tokenizer.from_str(json.dumps(layout))
    except Exception as error:  # tokenizers raises nothing narrower
        raise LoadError(f"cannot read {path}: {error}") from None
    if (size := max(tokenizer.get_vocab().values(), default=0) + 1) > embedded:
        raise LoadError(f"{path} has {size} tokens, but the model embeds {embedded}")
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer
