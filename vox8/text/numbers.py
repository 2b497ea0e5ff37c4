"""Numbers as words, by Unicode's CLDR spell-out rules. What cannot be read with certainty stays as it is written."""

from collections.abc import Iterator
from decimal import Decimal
from functools import cache, lru_cache

from unicode_rbnf import FormatPurpose, RbnfEngine

from vox8.text.abbreviations import DOTTED_ORDINALS
from vox8.text.marks import BRACKETED, SPACED_LETTER, last_word, next_word, pattern
from vox8.text.vocabulary import CONNECTIVES, MONTHS, is_function_word

# Lao is missing because its rules give Thai words.
_DECIMAL_POINT = {"ar", "en", "fil", "he", "hi", "ja", "km", "ko", "ms", "my", "sw", "th", "zh"}
_DECIMAL_COMMA = {"da", "de", "el", "es", "fi", "fr", "id", "it", "nl", "no", "pl", "pt", "ru", "sv", "tr", "vi"}
_WHOLE_NUMBERS_ONLY = {"ja", "pl", "ru"}  # their fractions are not read digit by digit
_YEARS_DIFFER = {"da", "fi", "hi", "nl", "no", "pl", "ru", "sv", "el", "ar", "he"}  # from the same number of things
_INFLECTED = {"ar", "el", "fi", "he", "pl", "sw", "fil"}  # Most numbers take their form from what they count.
# The numbers that do so in the other languages.
_AGREEING = {
    language: pattern(source)
    for languages, source in {
        "de da no sv": r"(?:.*0)?1",
        "fr it": r"(?:.*[^179])?1|.*[79]1(?<=000.)",
        "es": r"(?:.*[^1])?1|.*[2-9]\d\d(?:\d{3})?|100|.*000000",
        "pt": r"(?:.*[^1])?[12]|.*[2-9]\d\d(?:\d{3})?|.*000000",
        "ru": r"(?:.*[^1])?[12]",
    }.items()
    for language in languages.split()
}

_CLINGS = rf"[{SPACED_LETTER}\p{{Sc}}\p{{Sm}}%％‰°℃#*^/\\@&§'’]"
# A number with all that clings to it, so that "v1.2", "US$5" and "2**3" are seen whole.
_TOKEN = pattern(
    rf"(?:{BRACKETED})(*SKIP)(*FAIL)|(?<!{_CLINGS})(?:[-−.](?<![{SPACED_LETTER}).].)(?=[.\p{{Sc}}]?\d)\.?)?"
    rf"(?:{_CLINGS}|[.,:：–~～-](?={_CLINGS})(?<={_CLINGS}.)|(?<=\d)[ \u00a0\u202f](?=\d))++"
)
_PLAIN = {
    point: pattern(
        rf"([-−]?)(0|[1-9][0-9]{{0,11}}|[1-9][0-9]{{0,2}}(?:[{groups}][0-9]{{3}}){{1,3}})(?:[{point}]([0-9]{{1,6}}))?"
    )
    for point, groups in ((".", ","), (",", ". \u00a0\u202f"))
}
_YEAR = pattern(r"1[0-9]{3}|20[0-9]{2}")
_UNIT = pattern(
    r" ?(?:[\p{Sc}\p{Sm}%％‰°℃*/]|(?:[kcmµn]?m|[km]?g|[mk]?[lLWV]|[kKMGT](?:B|b|Hz|Wh)|Hz|mph|lbs?|oz|ft|h|min|m?s|"
    r"USD|EUR|GBP|Mio|Mrd|[кмс]?[мг]|руб|тыс|млн)\b)|: ?\d| [-–] \d"
)
_SIGN_BEFORE = pattern(r"(?r)(?:[\p{Sc}\p{Sm}*/§№]|\d [-–]|\d[:)]|(?<!\w)-) ?")
_DIALLED = pattern(
    r"(?ri)(?:\b(?:call|dial|text|phone|tel|telephone|fax|notruf|telefon|ruf|wähle|appelez|composez|llame|llama)"
    r"(?: (?:me|us|on|at|is|number|sie|die|le|al))*|电话|電話|手机号?|号码|番号|拨打|拨|致电|热线)[是为は:：.]? ?"
)
_PHONE = pattern(r"[0-9]{3}[ -][0-9]{3,4}[ -][0-9]{4}")
_SHORT_PHONE = pattern(r"9[19][19]|11[0-9]|12[02]|[2-8]11|000|[0-9][0-9 -]{3,16}[0-9](?<!^[0-9]{1,4}000)")
_DIGITS = {"zh": "零幺二三四五六七八九", "ja": ["ゼロ", *"一二三四五六七八九"]}

_ENGLISH_TIME = pattern(r"(0?[1-9]|1[0-9]|2[0-3]):([0-5][0-9])")
_HALF_OF_THE_DAY = pattern(r"(?i) ?(?:[ap]\.?m\b|o'clock)")
_ENGLISH_ORDINAL = pattern(r"([0-9]{1,9})(?:st|nd|rd|th)")
_BEFORE_A_YEAR = pattern(
    rf"(?ri)\b(?:in|since|from|until|till|year|before|after|during|between|circa|early|late|(?:{MONTHS})\.?,?"
    r"(?: [0-9]{1,2}(?:st|nd|rd|th)?,?| of)?|(?:spring|summer|autumn|fall|winter|class|end) of|"
    r"(?:from|between|in) [12][0-9]{3} (?:to|and|or|through)) "
)
_MONTH, _MONTH_BEFORE = pattern(rf"(?i){MONTHS}"), pattern(rf"(?r)\b(?=\p{{Lu}})(?i:{MONTHS})\.? ")
_PLURAL = pattern(r"(?!(?:was|has|is|as|his|its|this|does|thus|us)$)\p{Ll}+s|people|men|women|children|feet")
_RANGE_END = pattern(r"^ (?:to|and|or) [0-9,]+")
_STREET = pattern(r"(?: \p{Lu}\w+){2}")
_VERSION = pattern(r"[0-9]+\.[0-9]{2,}")  # In "Python 3.10" the digits are no fraction.
_LABELS = pattern(r"(?i)room|flight|route|highway|bus|code|pin|error|number|no|extension|model|version|zip|id|port")
_ENGLISH_AMOUNT = pattern(r"([-−]?)([$€£]?)(.+?)([%％€£$]|°[CF]?|℃|)")
_SCALE = pattern(r" (?:thousand|million|billion|trillion)\b")
_ENGLISH_UNITS = {
    "$": "dollar{s}", "€": "euro{s}", "£": "pound{s}", "%": "percent", "％": "percent",
    "°": "degree{s}", "°C": "degree{s} Celsius", "℃": "degree{s} Celsius", "°F": "degree{s} Fahrenheit", "": "",
}  # fmt: skip

_CHINESE_DURATION = pattern(r" ?年(?:的?(?:历史|歷史|文明|时间)|多|之久|来)")
_CHINESE_MEASURE = pattern(
    r" ?(?:[个個只本张条件位名次天周岁种台辆杯瓶块元斤米点倍份家人双把片颗场部首篇句]|年(?!级)|小时|分钟|公里|公斤|秒|"
    r"[千万亿])"
)
_TWO_THOUSANDS = pattern(r"2[0-9]{3,4}")
_KOREAN_UNIT = pattern(r" ?(?:원|년|일|분|초|층|퍼센트|킬로|미터)")  # Other counters take the native numbers.
_RUSSIAN_OBLIQUE = pattern(r"\w*(?:[ая][мх]|ми|ом|[ое]й|[аеи]я|ря|ля|ня|рта|ста|е|у)|год\w*|класс|этаж|век\w*")


def number_words(text: str, language: str, guess: bool = False) -> Iterator[tuple[int, int, str]]:
    """The start, end and words of each number that is certain. Tags and phonemes are left alone.

    With `guess`, a plain number that is not certain is read as a quantity.
    """
    if language not in _DECIMAL_POINT and language not in _DECIMAL_COMMA:
        return
    for found in _TOKEN.finditer(text):
        token, start = found[0].strip("'’"), found.end() - len(found[0].lstrip("'’"))
        if not any(map(str.isdecimal, token)) or (start > found.start() and len(token) == 2):  # '90
            continue
        end = start + len(token)
        before, after = text[max(0, start - 40) : start], text[end : end + 20]
        if _PHONE.fullmatch(token) or (_SHORT_PHONE.fullmatch(token) and _DIALLED.match(before)):
            words = _digit_by_digit(token, language) if _is_dialled(token, before, after, language) else None
        elif _UNIT.match(after) or _SIGN_BEFORE.match(before):
            words = None
        elif language == "en":
            scale = _SCALE.match(after) if token[0] in "$€£" else None
            words, end = _english(token, before, after, scale[0] if scale else ""), end + (scale.end() if scale else 0)
        elif language in ("zh", "ja"):
            words = _chinese_or_japanese(token, before, after, language)
        else:
            words = _other(token, before, after, language)
        if words := words or (guess and _plain(token, language)) or None:
            yield start, end, words


def spell_numbers(text: str, language: str) -> str:
    """For comparing a text with a transcript, where a likely reading is better than none."""
    for start, end, words in reversed(list(number_words(text, language, guess=True))):
        text = text[:start] + words + text[end:]
    return text


def _is_dialled(token: str, before: str, after: str, language: str) -> bool:
    if _PLURAL.fullmatch(next_word(after)) and language == "en":  # "call 112 customers"
        return False
    return language in ("en", "zh", "ja") or _DIALLED.match(before) is not None or "-" in token


def _digit_by_digit(token: str, language: str) -> str:
    names = _DIGITS.get(language) or [_spell(language, str(digit)) for digit in range(10)]
    space, comma = ("", "，") if language in _DIGITS else (" ", ", ")
    return comma.join(space.join(names[int(digit)] for digit in group) for group in token.replace("-", " ").split())


def _plain(token: str, language: str) -> str | None:
    number = _PLAIN["." if language in _DECIMAL_POINT else ","].fullmatch(token)
    if not number or (number[3] and language in _WHOLE_NUMBERS_ONLY):
        return None
    # The library drops digits from some fractions, so it is asked only for whole numbers and for the joining words.
    five = _spell(language, "5")
    words = _spell(language, "".join(filter(str.isdecimal, number[2])))
    if number[3]:
        point = _spell(language, "5.5").removeprefix(five).removesuffix(five)
        words += point + (" " * point.endswith(" ")).join(_spell(language, digit) for digit in number[3])
    words = words.replace("〇", "零")  # The circle is for years.
    return _spell(language, "-5").replace(five, words) if number[1] else words


def _is_code(token: str) -> bool:
    """Whether it is as likely a postcode or an order's number as a quantity."""
    return token.isdecimal() and len(token) > 4 and not token.endswith("00")


def _english(token: str, before: str, after: str, scale: str) -> str | None:
    last, following = last_word(before), next_word(after)
    if time := _ENGLISH_TIME.fullmatch(token):
        hour = _spell("en", time[1])
        if time[2] != "00":
            return f"{hour} {'oh ' * (time[2] < '10')}{_spell('en', time[2])}"
        return hour if _HALF_OF_THE_DAY.match(after) else f"{hour} o'clock" if 0 < int(time[1]) <= 12 else None
    if ordinal := _ENGLISH_ORDINAL.fullmatch(token):
        return _spell("en", ordinal[1], "ORDINAL")
    counts = _PLURAL.fullmatch(next_word(_RANGE_END.sub("", after)))
    named = _LABELS.fullmatch(last) or (last[:1].isupper() and not counts)  # Room 101, Boeing 747
    if _YEAR.fullmatch(token):
        if bool(dated := _BEFORE_A_YEAR.match(before)) == bool(counts) or (counts and last.lower() == "the"):
            return None
        if dated:
            return _spell("en", token, "YEAR")
    if token.isascii() and token.isdecimal():
        if _MONTH_BEFORE.match(before) and not counts:
            return _spell("en", token, "ORDINAL") if 0 < int(token) <= 31 else None
        if _is_code(token) or (len(token) > 2 and (named or _STREET.match(after))):
            return None
        if following[:1].isupper() and _MONTH.fullmatch(following):
            return None
    if named and _VERSION.fullmatch(token):
        return None
    if token[0] in "$€£" and last.lower() in ("a", "an") and following:  # a $5 bill
        return None
    return _english_amount(token, scale)


def _english_amount(token: str, scale: str = "") -> str | None:
    amount = _ENGLISH_AMOUNT.fullmatch(token)
    if not amount or (amount[2] and amount[4]):
        return None
    minus, number, unit = "minus " * bool(amount[1]), amount[3], amount[2] or amount[4]
    whole, _, cents = number.partition(".")
    if unit in ("$", "€", "£") and len(cents) == 2 and cents.isascii() and cents.isdecimal() and not scale:
        coin = (("pence", "penny") if unit == "£" else ("cents", "cent"))[int(cents) == 1]
        main = _english_amount(unit + (whole or "0"))
        parts = [main] * (whole.strip("0") != "" or not int(cents)) + [f"{_spell('en', cents)} {coin}"] * bool(
            int(cents)
        )
        return main and minus + " and ".join(filter(None, parts))
    words = _plain(number if whole else f"0{number}", "en")
    if not words:
        return None
    name = _ENGLISH_UNITS[unit].format(s="" if number == "1" and not scale else "s")
    return f"{minus}{words if whole else words.removeprefix('zero ')}{scale} {name}".rstrip()


def _chinese_or_japanese(token: str, before: str, after: str, language: str) -> str | None:
    following = after.lstrip()[:1]
    if token[-1] in "%％":
        words = _plain(token[:-1].lstrip("-−"), language)
        minus = ("负" if language == "zh" else "マイナス") * (token[0] in "-−")
        return words and (f"{minus}百分之{words}" if language == "zh" else f"{minus}{words}パーセント")
    if _is_code(token) and following not in tuple("元円人个名"):
        return None
    if language == "zh" and token.isascii() and token.isdecimal():
        measured = _CHINESE_MEASURE.match(after)
        if following == "年" and len(token) == 4 and not _CHINESE_DURATION.match(after):
            if after.lstrip().startswith(("年前", "年后", "年以")) and token.endswith("00"):
                return None
            if _YEAR.fullmatch(token):
                return "".join(_spell("zh", digit) for digit in token)
        elif (
            (following == "年" and 50 < int(token) < 100)
            or (len(token) > 2 and following in tuple("房室路号次"))
            or (len(token) > 2 and not token.endswith("00") and not measured)
        ):
            return None
        if measured and _TWO_THOUSANDS.fullmatch(token) and not before.rstrip().endswith("第"):
            return "两" + _spell("zh", token)[1:].replace("〇", "零")
        if token == "2" and not before.rstrip().endswith(("第", "星期", "周")):
            known = not following.isalpha() or following in "月号日楼"
            return "两" if measured else "二" if known else None
    words = _plain(token, language)
    if words and language == "zh" and following == "度" and token[0] in "-−" and "温" in before:
        return "零下" + words[1:]
    return words


def _other(token: str, before: str, after: str, language: str) -> str | None:
    last, following = last_word(before).lower(), next_word(after)
    digits = "".join(filter(str.isdecimal, token))
    dotted = language in DOTTED_ORDINALS and after.startswith(".") and len(token) <= 3
    if _is_code(token) or (dotted and (after != "." or not last or is_function_word(last, language))):
        return None
    if language == "ko":
        return _plain(token, language) if _KOREAN_UNIT.match(after) else None
    if _YEAR.fullmatch(token) and language == "de" and 1100 <= int(token) < 2000:
        # Before a noun it may be either: "1985 Euro", "als 1985 Krieg war".
        hundreds, rest = _spell("de", token[:2]), _spell("de", token[2:]) if int(token[2:]) else ""
        return None if following[:1].isupper() or token.endswith("00") else f"{hundreds}hundert{rest}"
    if _YEAR.fullmatch(token) and language in _YEARS_DIFFER:
        return None
    if language in _INFLECTED and (following or last in CONNECTIVES[language] or after.startswith("'")):
        return None
    if language == "ru" and ((last in CONNECTIVES["ru"] and last not in "иа") or _RUSSIAN_OBLIQUE.fullmatch(following)):
        return None
    if following and language in _AGREEING and _AGREEING[language].fullmatch(digits):
        return None
    return _plain(token, language)


@lru_cache(4096)
def _spell(language: str, number: str, purpose: str = "CARDINAL") -> str:
    return _rules(language).format_number(Decimal(number), FormatPurpose[purpose]).text.replace("\u00ad", "")


@cache
def _rules(language: str) -> RbnfEngine:
    return RbnfEngine.for_language(language)
