"""Numbers as words, by Unicode's CLDR spell-out rules. What cannot be read with certainty stays as it is written."""

from decimal import Decimal
from functools import cache, partial

import regex
from unicode_rbnf import FormatPurpose, RbnfEngine

from vox8.text.marks import BRACKETED, pattern

# Lao is missing because its rules give Thai words.
_DECIMAL_POINT = {"ar", "en", "fil", "he", "hi", "ja", "km", "ko", "ms", "my", "sw", "th", "zh"}
_DECIMAL_COMMA = {"da", "de", "el", "es", "fi", "fr", "id", "it", "nl", "no", "pl", "pt", "ru", "sv", "tr", "vi"}
_WHOLE_NUMBERS_ONLY = {"ja", "pl", "ru"}  # their fractions are not read digit by digit
_DOTTED_ORDINALS = {"da", "de", "fi", "no", "pl", "tr"}  # "3. Mai"

_SPACED_LETTER = r"[[\p{L}\p{N}_]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Khmer}\p{Myanmar}]]"
# A number with all that clings to it, so that "v1.2", "B12" and "3/4" are seen whole, and left.
_TOKEN = pattern(
    rf"(?:{BRACKETED})(*SKIP)(*FAIL)|(?<!{_SPACED_LETTER})(?:(?<![^\s(])[-−])?\p{{Sc}}?(?={_SPACED_LETTER}*?\d)"
    rf"(?:{_SPACED_LETTER}|(?<=\d)(?:[.,:/-]|[ \u00a0\u202f](?=\d{{3}}(?!\d)))(?=\d))++(?:%|°[CF]?)?"
    r"(?: (?:million|billion|trillion)\b)?(?P<dot>(?=\. ))?"
)
_PLAIN = {
    point: pattern(rf"([-−]?)(0|[1-9]\d{{0,11}}|[1-9]\d{{0,2}}(?:[{groups}]\d{{3}}){{1,3}})(?:[{point}](\d{{1,6}}))?")
    for point, groups in ((".", ","), (",", ". \u00a0\u202f"))
}
_ENGLISH_TIME = pattern(r"([01]?[0-9]|2[0-3]):([0-5][0-9])")
_ENGLISH_ORDINAL = pattern(r"([0-9]{1,9})(?:st|nd|rd|th)")
_ENGLISH_YEAR = pattern(r"1[1-9][0-9][0-9]|20[0-9][0-9]")
_BEFORE_A_YEAR = pattern(r"(?ri)\b(?:in|since|from|until|year|(?-i:[A-Z][a-z]+ [0-9]{1,2}(?:st|nd|rd|th)?,)) ")
_ENGLISH_AMOUNT = pattern(r"([$€£]?)(.+?)( [a-z]+)?(%|°[CF]?|)")
_ENGLISH_UNITS = {
    "$": "dollar{s}", "€": "euro{s}", "£": "pound{s}", "%": "percent",
    "°": "degree{s}", "°C": "degree{s} Celsius", "°F": "degree{s} Fahrenheit", "": "",
}  # fmt: skip


def spell_numbers(text: str, language: str) -> str:
    """Leaves tags and phonemes alone, and the whole text if `language` is not one that it knows."""
    if language not in _DECIMAL_POINT and language not in _DECIMAL_COMMA:
        return text

    def replace(token: "regex.Match[str]") -> str:
        if language == "en":
            return _english(token[0], _BEFORE_A_YEAR.match(text, 0, token.start()) is not None) or token[0]
        ordinal = token["dot"] is not None and language in _DOTTED_ORDINALS
        counter = language == "ko" and text[token.end() : token.end() + 1].isalpha()  # 3개 is 세 개, not 삼 개
        year = language == "zh" and len(token[0]) == 4 and token[0].isdecimal() and text.startswith("年", token.end())
        if year:
            return "".join(_spell(language, digit) for digit in token[0])
        return (not (ordinal or counter) and _plain(token[0], language)) or token[0]

    return _TOKEN.sub(replace, text)


def _plain(token: str, language: str) -> str | None:
    number = _PLAIN["." if language in _DECIMAL_POINT else ","].fullmatch(token)
    if not number or (number[3] and language in _WHOLE_NUMBERS_ONLY):
        return None
    # The library drops digits from some fractions, so it is asked only for whole numbers and for the joining words.
    five = _spell(language, "5")
    words = _spell(language, "".join(filter(str.isdecimal, number[2])))
    if language == "zh":
        words = words.replace("〇", "零")  # The circle is for years.
    if number[3]:
        point = _spell(language, "5.5").removeprefix(five).removesuffix(five)
        words += point + (" " * point.endswith(" ")).join(_spell(language, digit) for digit in number[3])
    return _spell(language, "-5").replace(five, words) if number[1] else words


def _english(token: str, dated: bool) -> str | None:
    spell = partial(_spell, "en")
    if time := _ENGLISH_TIME.fullmatch(token):
        minutes = "o'clock" if time[2] == "00" else "oh " * (time[2] < "10") + spell(time[2])
        return f"{spell(time[1])} {minutes}"
    if ordinal := _ENGLISH_ORDINAL.fullmatch(token):
        return spell(ordinal[1], "ORDINAL")
    if dated and _ENGLISH_YEAR.fullmatch(token):
        return spell(token, "YEAR")
    amount = _ENGLISH_AMOUNT.fullmatch(token)
    if not amount or (amount[1] and amount[4]):
        return None
    currency, number, scale, unit = amount.groups("")
    whole, _, cents = number.partition(".")
    if currency and len(cents) == 2 and cents.isdecimal() and not scale and (main := _english(currency + whole, False)):
        coin = ("pence", "penny") if currency == "£" else ("cents", "cent")
        return f"{main} and {spell(cents)} {coin[int(cents) == 1]}" if int(cents) else main
    words = _plain(number, "en")
    plural = "" if number == "1" and not scale else "s"
    return words and f"{words}{scale} {_ENGLISH_UNITS[currency or unit].format(s=plural)}".rstrip()


def _spell(language: str, number: str, purpose: str = "CARDINAL") -> str:
    return _rules(language).format_number(Decimal(number), FormatPurpose[purpose]).text


@cache
def _rules(language: str) -> RbnfEngine:
    return RbnfEngine.for_language(language)
