"""Forced alignment: dynamic time warping over Whisper's cross-attention, with boundaries moved to nearby silences."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
import regex
import soxr
from numpy.typing import NDArray

from vox8.audio.pcm import Samples
from vox8.timestamps.clip import Clip, Span
from vox8.timestamps.whisper import FRAME_SAMPLES, RATE, Whisper

_FRAME_SECONDS = FRAME_SAMPLES / RATE
_WHISPER_CODES = {"fil": "tl", "jv": "jw"}
_MARKS = regex.compile(r"[^\w\s]")
_UNSPACED = ("zh", "yue", "ja", "th", "lo", "km", "my")
_TRAILING_FRAMES = 25  # of silence, on which the end of the text can rest
_SILENT_DB = 45  # below the loudest frame
_REACH_FRAMES = 8  # how far a boundary moves to a silence
_LEAST_LOG_PROBABILITY = -3.5  # a token, on average: the right text scored over -3.1, and another's under -4.4


class _Text(NamedTuple):
    tokens: list[int]  # the decoder's input
    firsts: list[int]  # the index of each word's first token, and lastly that of the end of the text
    own_share: float  # A token is heard between the row that predicts it and its own row, which counts this much.


def align(whisper: Whisper, clips: Sequence[Clip]) -> list[list[Span] | None]:
    """Each word's span in seconds, or None for a clip that does not fit Whisper or in which it misses the words."""
    fitting = {index: ready for index, clip in enumerate(clips) if (ready := _prepared(whisper, clip))}
    spans: list[list[Span] | None] = [None] * len(clips)
    if fitting:
        audios, usual, finest = zip(*fitting.values(), strict=True)
        encoded = whisper.encode(audios)
        likelihoods = whisper.log_probabilities(encoded, [text.tokens for text in usual])
        attention = whisper.attention(encoded, [text.tokens for text in finest])
        for row, index in enumerate(fitting):
            if likelihoods[row, usual[row].firsts[0] - 1 : usual[row].firsts[-1] - 1].mean() > _LEAST_LOG_PROBABILITY:
                frames = len(audios[row]) // FRAME_SAMPLES
                spans[index] = _snapped(_boundaries(attention[row, :, :frames], finest[row]), audios[row])
    return spans


def _prepared(whisper: Whisper, clip: Clip) -> tuple[Samples, _Text, _Text] | None:
    """The audio, and the text in Whisper's usual tokens and in the finest that fit."""
    audio = soxr.resample(clip.samples, clip.sample_rate, RATE)
    audio = np.pad(audio, (0, -len(audio) % FRAME_SAMPLES + _TRAILING_FRAMES * FRAME_SAMPLES))
    frames, space = len(audio) // FRAME_SAMPLES, "" if clip.language in _UNSPACED else " "
    room = min(whisper.max_tokens, frames)
    usual = _text(whisper, clip.language, [[space + word] for word in clip.words], 0.5)
    # Spelled out, words are placed three times as exactly.
    spelled = _text(whisper, clip.language, [space + (_MARKS.sub("", word) or word) for word in clip.words], 0.7)
    if frames > whisper.max_frames or len(usual.tokens) > room:
        return None
    return audio, usual, spelled if len(spelled.tokens) <= room else usual


def _text(whisper: Whisper, language: str, words: Sequence[Iterable[str]], own_share: float) -> _Text:
    """Each word is given as pieces, which no token crosses."""
    named = whisper.tokenizer.token_to_id
    tag = named(f"<|{_WHISPER_CODES.get(language, language)}|>") or named("<|en|>")
    prompt = [named("<|startoftranscript|>"), tag, named("<|transcribe|>"), named("<|notimestamps|>")]
    tokens = [[token for piece in word for token in _tokens(whisper, piece)] for word in words]
    firsts = list(accumulate(map(len, tokens), initial=len(prompt)))
    return _Text([*prompt, *chain(*tokens), named("<|endoftext|>")], firsts, own_share)


@lru_cache(4096)
def _tokens(whisper: Whisper, piece: str) -> list[int]:
    return list(whisper.tokenizer.encode(piece, add_special_tokens=False).ids)


def _boundaries(attention: NDArray[np.float32], text: _Text) -> list[int]:
    """The first frame of each word but the first."""
    first, end = text.firsts[0], text.firsts[-1] + 1
    scores = (1 - text.own_share) * attention[first - 1 : end - 1] + text.own_share * attention[first:end]
    starts = monotonic_path(scores / (np.linalg.norm(scores, axis=0) + 1e-12))  # Every frame has an equal vote.
    return [starts[token - first] for token in text.firsts[1:-1]]


def monotonic_path(scores: NDArray[np.floating]) -> list[int]:
    """Each token's first frame, on the best path through [tokens, frames] that gives every token at least one."""
    tokens, frames = scores.shape
    sums = np.pad(scores.cumsum(1, dtype=np.float64), ((0, 0), (1, 0)))  # [token, f]: of the frames before f
    best = np.where(np.arange(frames + 1) == 0, 0, -np.inf)  # [f]: of the tokens so far, if they end before frame f
    entering = np.empty((tokens, frames))
    for token in range(tokens):
        entering[token] = (best - sums[token])[:-1]
        best = np.concatenate([[-np.inf], np.maximum.accumulate(entering[token]) + sums[token, 1:]])
    starts = [frames]
    for token in reversed(range(tokens)):
        starts.append(int(entering[token, : starts[-1]].argmax()))
    return starts[:0:-1]


def _snapped(boundaries: list[int], audio: Samples) -> list[Span] | None:
    """Whisper gives a silence to either word beside it. Here it goes to neither."""
    power = np.square(audio).reshape(-1, FRAME_SAMPLES).mean(1)
    loud = np.flatnonzero(power > power.max() * 10 ** (-_SILENT_DB / 10))
    if not len(loud):
        return None
    first, last = int(loud[0]), int(loud[-1]) + 1
    inner = np.clip(boundaries, first, last)
    gaps = [(int(at), int(at)) for at in inner]  # where one word ends and the next starts
    for before in np.flatnonzero(np.diff(loud) > 2) if gaps else ():
        start, end = int(loud[before]) + 1, int(loud[before + 1])
        distances = np.maximum(start - inner, inner - end)
        nearest = int(distances.argmin())
        # A short silence may be a stop inside a word, so it draws a boundary from less far.
        reach, taken = min(_REACH_FRAMES, 2 * (end - start)), gaps[nearest][1] - gaps[nearest][0]
        if distances[nearest] <= reach and end - start > taken:
            gaps[nearest] = start, end
    edges = np.maximum.accumulate([first, *(edge for gap in gaps for edge in gap), last]) * _FRAME_SECONDS
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))
