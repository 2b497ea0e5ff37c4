"""From a sentence as it is written to what the model gets: symbols, pronunciations, numbers and the closing mark."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from vox8.text.language import certain_language, likely_language
from vox8.text.marks import CJK, close_sentence, is_speakable, pattern
from vox8.text.pronunciations import PronunciationList, respellings
from vox8.text.styles import PARENTHESIS
from vox8.text.symbols import SYMBOL, symbol_words
from vox8.text.tags import MODEL_TAG, PHONEMES
from vox8.text.traced import NOTHING, Edit, Swap, Traced

_SPACE = Traced.inserted(" ")
_SYMBOL = pattern(SYMBOL)
# The tokenizer would take <|audio_start|> for the model's own token.
_TOKEN = pattern(r"<\|\w{1,40}\|>")
_LOOSE = pattern(r"\A\s*+(?:[.,!?]++\s++)++|(?<=,)\s++,|\s++(?=[.,!?]++(?:\s|\Z))|(?P<space>\s{2,}+|[^\S ])")
_SPACED_MARK = pattern(" [ .,!?]")
_TAG = pattern(rf"{MODEL_TAG}|{PHONEMES}|(?P<key>(?i:\[ ?pause ?\]))")
_FORMULA = pattern(r"\((?:[^()]*[\p{Sm}*^]|[^()]*\)(?:\(| ?[\p{Sm}*/^²³]))")  # Its brackets carry meaning.
_CJK = pattern(CJK)
_SPACED = pattern(rf"[[\p{{L}}\p{{N}}]--{CJK}]")


def spoken_form(
    sentence: Traced,
    context: str,
    language: str,
    lists: Sequence[PronunciationList],
    normalize: bool,
    plain: bool,
) -> Traced:
    """`context` is the text before the sentence. `language` is detected if it is "" and needed."""
    written = sentence.text
    if "<|" in sentence.text:
        sentence = sentence.edited((token.start(), token.end(), _SPACE) for token in _TOKEN.finditer(sentence.text))
    sentence = _single_spaced(sentence, plain)
    if "[" in sentence.text or "{" in sentence.text:
        sentence = sentence.edited(_tags(sentence, plain))
    if lists:
        sentence = _swapped(sentence, respellings(sentence.text, lists))
    if not plain and not sentence.text.isascii() and _SYMBOL.search(sentence.text):
        symbols = _symbols(sentence, context[-1:], cache(lambda: language or likely_language(written, context)))
        sentence = _single_spaced(sentence.edited(symbols), plain)
    if normalize and any(map(str.isdecimal, sentence.text)):
        from vox8.text.numbers import number_words

        sentence = _swapped(sentence, number_words(sentence.text, language or certain_language(written, context)))
    return sentence


def needs_language(text: str, normalize: bool) -> bool:
    return bool(_SYMBOL.search(text)) or (normalize and any(map(str.isdecimal, text)))


def tidied(text: Traced) -> Traced:
    return spoken_form(text, "", "", (), normalize=False, plain=False)


def for_the_model(segment: str, plain: bool = False) -> str:
    """A segment that ends with a sentence mark, and that opens with nothing which the model would take for a style."""
    text = unicodedata.normalize("NFC", segment)
    if text.startswith(("(", "（")) and (plain or _FORMULA.match(text)):
        text = f"… {text}"
    while text.startswith(("(", "（")):
        if found := PARENTHESIS.match(text):
            rest, comma = text[found.end() :], "，" if _CJK.search(found[1]) else ", "
            comma = comma if found[1][-1:].isalnum() and is_speakable(rest.lstrip()[:1]) else ""
            text = (found[1] + (comma + rest.lstrip() if comma else rest)).lstrip()
        else:
            text = text.lstrip("(（ ")
    return close_sentence(text, keep_marks=plain)


def _single_spaced(sentence: Traced, plain: bool) -> Traced:
    text = sentence.text
    if text.isprintable() and text[:1].isalnum() and not _SPACED_MARK.search(text):
        return sentence.strip()
    loose = _LOOSE.finditer(text)
    edits = ((each.start(), each.end(), _SPACE if each["space"] or plain else NOTHING) for each in loose)
    return sentence.edited(edit for edit in edits if not plain or sentence.text[edit[0] : edit[1]].isspace()).strip()


def _tags(sentence: Traced, plain: bool) -> Iterator[Edit]:
    for tag in _TAG.finditer(sentence.text):
        if not tag["key"]:
            yield sentence.swap(tag.start(), tag.end(), tag[0], "")
        elif not plain:  # The model may take a word in brackets for a tag, and not say it.
            yield sentence.swap(tag.start(), tag.end(), tag[0].strip("[ ]"))


def _symbols(sentence: Traced, previous: str, language: Callable[[], str]) -> Iterator[Edit]:
    text = sentence.text
    for start, end, words in symbol_words(text, previous, language):
        before, after = text[start - 1 : start], text[end : end + 1]
        if not words:
            parts = text[start] not in "\ufe0e\ufe0f" or "\u20e3" in text[start:end]
            yield start, end, _SPACE if parts and _SPACED.match(after) else NOTHING
        else:
            left = _SPACE if _SPACED.match(words) and before.strip() and before not in "('’" else NOTHING
            right = _SPACE if _SPACED.match(after) and words[0] not in "×+−÷=$" else NOTHING
            yield start, end, left + sentence.swap(start, end, words)[2] + right


def _swapped(sentence: Traced, changes: Iterator[tuple[int, int, str]]) -> Traced:
    """Makes the changes, but none inside an earlier replacement. One that covers it may take its place."""

    def parts_a_swap(index: int) -> bool:
        origins = sentence.origins
        return 0 < index < len(origins) and isinstance(origins[index], Swap) and origins[index] is origins[index - 1]

    whole = (change for change in changes if not (parts_a_swap(change[0]) or parts_a_swap(change[1])))
    return sentence.edited(sentence.swap(*change) for change in whole)
