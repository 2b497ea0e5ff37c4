"""Punctuation, and the spans that must never be cut, in every script that the model reads."""

import regex

SENTENCE_MARK = r"[[\p{Sentence_Terminal}…។៕]--[၊]]"
CLAUSE_MARK = r"[,;:\u037e\u0387،؛၊៖，、；：—–]"
# A quote that a word follows is an opening one.
CLOSER = r"""(?:[\p{Pe}”]|[ \u00a0\u202f]?»(?!\w)|["'’“‘«*_`~](?!\w))"""
# Phonemes or a tag. One that is still open where the text stops may yet be closed.
BRACKETED = r"\{[^{}\0-\x1f]{0,200}(?:\}|\Z)|\[[^\[\]\0-\x1f]{0,265}(?:\]|\Z)"

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
SPACED_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_]--{UNSPACED}--\p{{Hangul}}]"

CJK = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\u3000-\u303f\uff01-\uff60]"
EMOJI = r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}]"


def pattern(source: str) -> "regex.Pattern[str]":
    return regex.compile(source, regex.VERSION1)


_SPEAKABLE = pattern(r"[\p{L}\p{N}\p{Sc}%]")
_NEXT_WORD, _LAST_WORD = pattern(r"\s*+([\p{L}\p{M}]*+)"), pattern(r"(?r)([\p{L}\p{M}]*+)[.,;:：]? ?")
_CLOSED = pattern(rf"(?r){SENTENCE_MARK}{CLOSER}*")
_LOOSE_END = pattern(rf"(?r)(?:{CLAUSE_MARK}|\s|(?<!\w)-|--)*({CLOSER}*)")
_LAST_LETTER = pattern(r"(?r)([\p{Han}\p{Hiragana}\p{Katakana}ー])|(\p{Devanagari})|(\p{Khmer})|(\p{Myanmar})|\p{L}")
_FULL_STOPS = ".。।។။"  # by the group that matches above


def is_speakable(text: str) -> bool:
    return _SPEAKABLE.search(text) is not None


def next_word(text: str, start: int = 0) -> str:
    found = _NEXT_WORD.match(text, start)
    return found[1] if found else ""


def last_word(text: str, end: int | None = None) -> str:
    found = _LAST_WORD.match(text, 0, end)
    return found[1] if found else ""


def full_stop(text: str) -> str:
    """The one of the script that the text ends in."""
    letter = _LAST_LETTER.search(text)
    return _FULL_STOPS[(letter.lastindex or 0) if letter else 0]


def close_sentence(text: str, keep_marks: bool = False) -> str:
    """Without a sentence mark the model clips the last syllable. It takes the place of a comma or a dash."""
    if _CLOSED.match(text):
        return text
    end = _LOOSE_END.match(text)
    assert end is not None
    return (text if keep_marks else text[: end.start()] + end[1]) + full_stop(text)
