"""Proof-listening: which words of a text are missing, extra or wrong in its audio, by Whisper.

Whisper spells names and numbers in its own way, so a word that is only spelled otherwise counts as right.
"""

import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from vox8.audio.pcm import Samples
from vox8.text.marks import pattern
from vox8.text.numbers import spell_numbers

if TYPE_CHECKING:
    from vox8.eval.transcriber import Transcriber

_LONGEST_SECONDS = 29  # within Whisper's window
_ALIKE = 0.65  # the share of their letters that two spellings of one word have in common
_NAME_LENGTHS = 3  # A name may be heard as this many times longer or shorter.
_HOMOPHONE_RUN = 4  # characters in a row that may be written otherwise, in a script without spaces
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TOKEN = pattern(rf"[{_UNSPACED}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+")
_IS_UNSPACED = pattern(rf"[{_UNSPACED}]+")
_CAPITALISED = pattern(r"\b\p{Lu}[\p{L}\p{M}]*")
_SENTENCE_START = pattern(r"(?r)(?:^|[\p{Sentence_Terminal}:\"“‘«—])\W*")
_NOT_WORDS = pattern(r"\[[^\[\]]*\]|\{[^{}]*\}|[()（）]")  # tags and phonemes; the normaliser would drop an aside
_ACCENTS = pattern(r"(?<=[\p{Latin}\p{Greek}\p{Cyrillic}\p{Arabic}\p{Hebrew}])\p{Mn}+")
_ROMAN_NUMERAL = pattern(r"[ivxlcdm]+")
_DIGIT = pattern(r"\d")
# Groups of English words that sound the same and share few letters.
_HOMOPHONES = "one won|eight ate|i eye aye|you ewe yew|right write rite|no know|oh zero o|way weigh|are our hour"
_SOUNDS = {word: group.split()[0] for group in _HOMOPHONES.split("|") for word in group.split()}


class ProofListener:
    def __init__(self, transcriber: "Transcriber", batch_size: int = 1) -> None:
        """`batch_size` is how many clips it is worth hearing at once."""
        self._transcriber, self.name, self.batch_size = transcriber, transcriber.name, batch_size

    def hear(self, clips: Sequence[Samples], sample_rate: int, language: str) -> list[str]:
        """The words in each clip, of any length."""
        windows = [_windows(clip, sample_rate) for clip in clips]
        texts = iter(
            self._transcriber.transcribe_batch([each for some in windows for each in some], sample_rate, language)
        )
        return [" ".join(islice(texts, len(some))) for some in windows]

    def differences(self, expected: str, heard: str, language: str) -> list[tuple[str, str]]:
        """Each run of words that differs, as it should be and as it was heard. One of the two may be empty."""
        names = {token for name in self._names(expected) for token in self._tokens(name, language)}
        # Numbers are compared as digits and as words: "one two" is "12" to Whisper's normaliser, but "1, 2" is not.
        readings = (
            _differences(self._tokens(expected, language, spell), self._tokens(heard, language, spell), names, language)
            for spell in (False, True)
        )
        return min(readings, key=word_errors)

    def _tokens(self, text: str, language: str, spell: bool = False) -> list[str]:
        text = _NOT_WORDS.sub(" ", text.replace("’", "'"))
        if spell:
            text = spell_numbers(text, language)
        elif language == "en":
            text = self._transcriber.normalize(text)
        plain = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold())))
        return _TOKEN.findall(plain.replace("'", ""))

    def _names(self, text: str) -> list[str]:
        """Rare words with a capital, and any with one within a sentence that is not a title."""
        words = list(_CAPITALISED.finditer(text))
        is_title = len(words) == len(_TOKEN.findall(text))
        return [
            word[0]
            for word in words
            if not self._transcriber.is_common(word[0])
            or not (is_title or len(word[0]) == 1 or _SENTENCE_START.match(text, 0, word.start()))
        ]


def word_errors(differences: Sequence[tuple[str, str]]) -> int:
    return sum(max(len(wanted.split()), len(got.split())) for wanted, got in differences)


def _differences(wanted: list[str], got: list[str], names: set[str], language: str) -> list[tuple[str, str]]:
    steps = SequenceMatcher(None, wanted, got, autojunk=False).get_opcodes()
    runs = ((wanted[start:end], got[first:last]) for kind, start, end, first, last in steps if kind != "equal")
    return [
        (" ".join(want), " ".join(have)) for want, have in runs if not _may_sound_alike(want, have, names, language)
    ]


def _may_sound_alike(wanted: list[str], got: list[str], names: set[str], language: str) -> bool:
    if not (wanted and got):
        return False
    want, have = "".join(wanted), "".join(got)
    if _IS_UNSPACED.fullmatch(want + have):
        return max(len(want), len(have)) <= _HOMOPHONE_RUN and abs(len(want) - len(have)) <= 2
    if _DIGIT.search(want) and _DIGIT.search(have) and _DIGIT.findall(want) != _DIGIT.findall(have):
        return False
    if _ROMAN_NUMERAL.fullmatch(want) and (have.isdigit() or have.rstrip("stndrh").removeprefix("the").isdigit()):
        return True
    if names.issuperset(wanted):
        return 1 / _NAME_LENGTHS <= len(have) / len(want) <= _NAME_LENGTHS
    if any(_spelled_alike(*(_letters(side, language, spell) for side in (wanted, got))) for spell in (False, True)):
        return True
    # A name beside a word that is spelled otherwise.
    return len(wanted) == len(got) > 1 and all(
        _may_sound_alike([one], [other], names, language) for one, other in zip(wanted, got, strict=True)
    )


def _letters(words: list[str], language: str, spell: bool) -> str:
    spelled = _TOKEN.findall(spell_numbers(" ".join(words), language)) if spell else words
    return "".join(_SOUNDS.get(word, word) for word in spelled)


def _spelled_alike(one: str, other: str) -> bool:
    """A word that is lost beside one that is spelled otherwise shows in the length."""
    return abs(len(one) - len(other)) <= 2 and SequenceMatcher(None, one, other).ratio() >= _ALIKE


def _windows(samples: Samples, rate: int) -> list[Samples]:
    """Cuts long audio where its middle third is quietest."""
    if len(samples) <= _LONGEST_SECONDS * rate:
        return [samples]
    step, third = rate // 10, len(samples) // 3
    cut = min(range(third, 2 * third, step), key=lambda at: np.abs(samples[at : at + step]).max()) + step // 2
    return _windows(samples[:cut], rate) + _windows(samples[cut:], rate)
