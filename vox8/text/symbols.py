"""Emoji and other symbols: one that stands for a word is spoken, and decoration is not."""

import unicodedata
from collections.abc import Callable, Iterator

from vox8.text.marks import EMOJI, pattern

_YES_NO = {
    "en": "yes no", "de": "ja nein", "fr": "oui non", "es": "sí no", "it": "sì no", "pt": "sim não", "nl": "ja nee",
    "sv": "ja nej", "da": "ja nej", "no": "ja nei", "fi": "kyllä ei", "pl": "tak nie", "ru": "да нет", "el": "ναι όχι",
    "tr": "evet hayır", "id": "ya tidak", "ms": "ya tidak", "vi": "có không", "fil": "oo hindi", "sw": "ndiyo hapana",
    "ar": "نعم لا", "he": "כן לא", "hi": "हाँ नहीं", "ko": "예 아니요", "zh": "是 否", "ja": "はい いいえ",
    "th": "ใช่ ไม่", "lo": "ແມ່ນ ບໍ່", "km": "បាទ ទេ", "my": "ဟုတ် မဟုတ်",
}  # fmt: skip
_TASKS = {
    "en": ("done", "not done"), "de": ("erledigt", "offen"), "fr": ("fait", "à faire"), "es": ("hecho", "pendiente"),
    "it": ("fatto", "da fare"), "pt": ("feito", "pendente"), "ru": ("сделано", "не сделано"),
    "zh": ("已完成", "未完成"), "ja": ("完了", "未完了"), "ko": ("완료", "미완료"),
}  # fmt: skip
# The subject before a heart also tells the language.
_LOVES = {
    "i": "love", "we": "love", "you": "love", "they": "love", "he": "loves", "she": "loves", "ich": "liebe",
    "wir": "lieben", "j'": "aime", "je": "aime", "nous": "aimons", "yo": "amo", "te": "amo", "io": "amo", "ti": "amo",
    "eu": "amo", "ik": "hou van", "я": "люблю", "мы": "любим", "我": "爱", "我们": "爱",
}  # fmt: skip
_SIGNS = dict(zip("✖✕❌➕➖➗🟰➡⬅↔", "×××+−÷=→←↔", strict=True))
_BEFORE_A_NUMBER = dict(zip("➕➖💲⬆⬇🔺🔻", "+−$↑↓↑↓", strict=True))
_MARKS = {"‼": "!", "⁉": "?!", "❗": "!", "❕": "!", "❓": "?", "❔": "?", "🔟": "10", "〰": "", "〽": ""}
_COLOURS = {"🔴": "red", "🟠": "orange", "🟡": "yellow", "🟢": "green", "🔵": "blue"}
_TICKS, _CROSSES, _HEARTS, _STARS = "✅✔✓☑", "❌❎✖✗✘✕☒🚫⛔", "❤♥💙💚💛💜🧡🖤🤍💖💕", "⭐🌟★"

SYMBOL = rf"[{EMOJI}✓✗✘✕☐☒★\p{{Variation_Selector}}\u20e3]"
_ONE = r"[\p{Variation_Selector}\p{Emoji_Modifier}\u20e3]*+"
_SYMBOL = pattern(rf"[{_STARS}](?:\ufe0f?[{_STARS}])*+{_ONE}☆*+|{SYMBOL}{_ONE}(?:\u200d{SYMBOL}{_ONE})*+")
_SUBJECT = pattern(r"(?r)(我们?|\b\p{L}+'?) ?")
_LABELLED = pattern(r"(?r)(?:[:：=?？(]|\s[-–—→]) ?")
_OPERAND_BEFORE, _OPERAND_AFTER = pattern(r"(?r)(?:[\d)]|\b\p{Ll}) ?"), pattern(r" ?(?:[\d(]|\p{Ll}\b)")
_WORD_BEFORE, _WORD_AFTER = pattern(r"(?r)[\p{L}\p{M}\p{N})%] ?"), pattern(r" ?[\p{L}\p{N}]")
_AFTER_A_SENTENCE = pattern(r"(?r)[.!。！] ?")
_NEGATED = pattern(r"(?i) ?(?:(?:no|not|never|do not|don['’]t|avoid|kein\w*|nicht|ne|pas|non|não|не)\b|[不禁请勿])")
# An English sentence cannot do without a noun here: "I need a ☕.", "made with ❤️ in Berlin".
_NEEDS_A_NOUN = pattern(r"(?r)\b(?:(an?|the|my|y?our|their|(?:I|[Ww]e) (?:love|like|need|want))|with|of|for) ")
_AFTER_A_NOUN = pattern(r"( (?:and|or|in|by|from|for|with|to|at|on|is|was)\b)| ?(?:[.,!?]|\Z)")
_THING = pattern(r"[\p{Extended_Pictographic}--[😀-🙏🤐-🤯🥰-🥺✨]]")  # and no face or gesture
_CROSS = pattern(f"[{_CROSSES}]")


def symbol_words(text: str, previous: str, language: Callable[[], str]) -> Iterator[tuple[int, int, str]]:
    """The start, end and words of each symbol; "" for decoration. `previous` is the mark that the text follows."""
    for found in _SYMBOL.finditer(text):
        yield (
            found.start(),
            found.end(),
            _words(found[0], text[: found.start()] or previous, text[found.end() :], language),
        )


def _words(symbol: str, before: str, after: str, language: Callable[[], str]) -> str:
    first, before = symbol[0], before[-80:]
    labelled, follows_word = _LABELLED.match(before), _WORD_BEFORE.match(before)
    leads_word = _WORD_AFTER.match(after)
    if first in _SIGNS and _OPERAND_BEFORE.match(before) and _OPERAND_AFTER.match(after):
        return _SIGNS[first]
    if first in "➕➖➗🟰➡⬅↔" and follows_word and leads_word:
        return _SIGNS[first]
    if first in _BEFORE_A_NUMBER and after.lstrip()[:1].isdigit() and (follows_word or labelled or after[0] != " "):
        return _BEFORE_A_NUMBER[first]
    if first in "☑☐" and not before.strip() and leads_word:
        return _TASKS.get(code := language() or "en", _yes_no(code))[first == "☐"] + ":"
    if first in _TICKS + _CROSSES or (first in "👍👎" and labelled and "?" not in labelled[0]):
        yes = first in _TICKS + "👍"
        bullet, after_sentence = not (labelled or follows_word) and leads_word, _AFTER_A_SENTENCE.match(before)
        # A tick beside a statement only underlines it, unless a cross nearby makes it an answer.
        underlines = bullet or after_sentence or (follows_word and not after.lstrip()[:1].islower())
        if bullet and not yes and _NEGATED.match(after):
            return ""
        if (yes and underlines and not _CROSS.search(before + after[:80])) or (after_sentence and not leads_word):
            return ""
        return _yes_no(language())[not yes] + (
            ":" if bullet else "," if leads_word and not after.lstrip()[0].islower() else ""
        )
    if first in _HEARTS and leads_word and (subject := _SUBJECT.match(before)) and subject[1].lower() in _LOVES:
        return _LOVES[subject[1].lower()]
    if first in _STARS and (
        (counted := before.rstrip()[-1:].isdigit())
        or "☆" in symbol
        or (labelled and (not leads_word or len(symbol) > 2))
    ):
        count = sum(map(symbol.count, _STARS))
        one = before.split()[-1] == "1" if counted else count == 1
        return ("" if counted else f"{count} ") + ("★" if language() not in ("en", "") else "star" if one else "stars")
    if first in _COLOURS and labelled and not leads_word:
        return _COLOURS[first] if language() in ("en", "") else first
    if first in "©®™" or (symbol in "♀♂♠♣♦♥" and follows_word and before[-1] != " "):
        return first
    if words := _MARKS.get(first) or _enclosed(first, bool(follows_word or leads_word or labelled)):
        return words
    place, rest = _NEEDS_A_NOUN.match(before), _AFTER_A_NOUN.match(after)
    if place and rest and (place[1] or rest[1]) and _THING.match(first):
        return "love" if first in _HEARTS and not place[1] else _name(first)
    return ""


def _name(symbol: str) -> str:
    return "heart" if symbol in _HEARTS else unicodedata.name(symbol, "").lower()


def _yes_no(language: str) -> tuple[str, ...]:
    return tuple(_YES_NO.get(language, _YES_NO["en"]).split())


def _enclosed(symbol: str, among_words: bool) -> str:
    """The letters in a square or a circle, as in 🈚 and 🆗."""
    if "\U0001f200" <= symbol <= "\U0001f251" or symbol in "㊗㊙":
        return unicodedata.normalize("NFKC", symbol)
    if "\U0001f170" <= symbol <= "\U0001f19a" and among_words:
        return unicodedata.name(symbol, "").removesuffix(" WITH EXCLAMATION MARK").rpartition(" ")[2]
    return ""
