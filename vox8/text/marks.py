"""Punctuation, and the spans that must never be cut, in every script that the model reads."""

import regex

SENTENCE_MARK = r"[[\p{Sentence_Terminal}…។៕]--[၊]]"
CLAUSE_MARK = r"[,;:\u037e\u0387،؛၊៖，、；：—–]"
# A quote that a word follows is an opening one.
CLOSER = r"""(?:[\p{Pe}”]|[ \u00a0\u202f]?»(?!\w)|["'’“‘«*_`~](?!\w))"""
# Phonemes, a tag or a link. One that is still open where the text stops may yet be closed.
BRACKETED = r"\{[^{}\n]{0,200}(?:\}|\Z)|(?<!\x1b)\[[^\[\]\n]{0,200}(?:\](?:\([^()\s]{0,400}(?:\)|\Z))?|\Z)"

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
SPACED_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_]--{UNSPACED}--\p{{Hangul}}]"

# Those that stand before a name or a number, where a capital does not show a new sentence.
_ABBREVIATIONS = (
    "mr mrs ms dr prof st mt jr sr rev gen col capt lt sgt sen gov hon vs cf fig vol ch pp approx dept ave inc ltd "
    "jan feb apr aug sep sept oct nov dec nr hr fr bzw ca vgl ggf inkl evtl str abs mme mlle mm av bd sra srta dra "
    "ud uds pág núm sig dott ing avv dhr mevr bijv blz kl esim ul np tzw godz doç sn bpk jl dkk bw gng bb tp "
    "ул стр см им рис проф тов κα σελ डॉ प्रो"
)
# A full stop that belongs to the word before it: a listed one, an initial, or an ordinal such as "3. Mai".
ABBREVIATION_STOP = (
    rf"\.(?<=(?<![\w'’])(?i:{_ABBREVIATIONS.replace(' ', '|')}|"
    r"[\p{Latin}\p{Cyrillic}\p{Greek}\p{Arabic}]|(?<![.,:])\d\d?)\.|\p{Thai}\.\p{Thai}{1,2}\.|\bNo\.(?= ?\d))"
)


def pattern(source: str) -> "regex.Pattern[str]":
    return regex.compile(source, regex.VERSION1)


_SPEAKABLE = pattern(r"[\p{L}\p{N}]")
_CLOSED = pattern(rf"(?r){SENTENCE_MARK}{CLOSER}*")
_LOOSE_END = pattern(rf"(?r)(?:{CLAUSE_MARK}|[\s-])*({CLOSER}*)")
_LAST_LETTER = pattern(r"(?r)([\p{Han}\p{Hiragana}\p{Katakana}ー])|(\p{Devanagari})|(\p{Khmer})|(\p{Myanmar})|\p{L}")
_FULL_STOPS = ".。।។။"  # by the group that matches above


def is_speakable(text: str) -> bool:
    return _SPEAKABLE.search(text) is not None


def close_sentence(text: str) -> str:
    """Without a sentence mark the model clips the last syllable."""
    if _CLOSED.match(text):
        return text
    end, letter = _LOOSE_END.match(text), _LAST_LETTER.search(text)
    assert end is not None
    return text[: end.start()] + end[1] + _FULL_STOPS[(letter.lastindex or 0) if letter else 0]
