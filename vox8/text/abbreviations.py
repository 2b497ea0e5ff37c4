"""Whether a full stop ends a sentence, or belongs to an abbreviation, an initial or an ordinal."""

from vox8.text.language import certain_language, detect_language
from vox8.text.marks import pattern
from vox8.text.vocabulary import MONTHS, is_function_word, opens_sentence, word_set

DOTTED_ORDINALS = frozenset(("da", "de", "fi", "no", "pl", "tr"))  # "3. Mai"

# These stand before a name, in texts of any language.
_TITLES = word_set("mr mrs ms messrs dr prof mme mlle sra srta dra dott dhr mevr vs डॉ प्रो")
_ABBREVIATIONS = {
    code: word_set(words)
    for code, words in {
        "en": "st mt jr sr rev gen col capt lt sgt sen gov hon cf fig vol ch pp approx dept ave inc ltd co etc no "
        "jan feb apr aug sep sept oct nov dec",
        "de": "nr hr fr bzw ca vgl ggf inkl evtl str abs st usw etc sog mio mrd bsp geb tel jan feb okt nov dez",
        "fr": "mm av bd cf st ste etc env",
        "es": "sr ud uds pág núm av etc aprox",
        "pt": "sr av pág núm etc",
        "it": "sig ing avv ecc pag",
        "nl": "bijv blz nr ca",
        "sv": "kl nr ca",
        "da": "kl nr ca hr",
        "no": "kl nr ca",
        "fi": "esim mm",
        "pl": "ul np tzw godz",
        "tr": "doç sn",
        "id": "bpk jl dkk",
        "sw": "bw",
        "fil": "gng bb",
        "vi": "tp",
        "ru": "ул стр см им рис проф тов",
        "el": "κα σελ",
    }.items()
}
_ANY_ABBREVIATION = frozenset[str]().union(*_ABBREVIATIONS.values())
_BEFORE_AN_ORDINAL = word_set(
    "der die das den dem des am im vom zum zur beim ins ihr ihren ihrem ihrer sein seinen seinem seiner mein meinen "
    "meinem unser unseren unserem jeden jedem"
)
_LABELS = word_set(
    "plan vitamin option type grade class group part section appendix exhibit figure table gate row size model "
    "series hepatitis point block answer variante teil gruppe"
)
_LAST_WORDS = pattern(r"(?r)(?:(?P<before>[\p{L}\p{M}]++)(?P<gap>[.,]? |\.))?(?<![\w'’])(?P<word>[\p{L}\p{M}]++|\d++)")
_ALPHABETIC = pattern(r"[\p{Latin}\p{Cyrillic}\p{Greek}\p{Arabic}]")
_THAI = pattern(r"(?r)\p{Thai}\.\p{Thai}{1,2}")
_INITIAL = pattern(r"\p{L}\.")
_MONTH = pattern(rf"(?i)(?:{MONTHS}|jahrhundert)\b")
_LETTERS = pattern(r"\p{L}*")


def is_sentence_stop(before: str, after: str, language: str, settled: bool) -> bool | None:
    """For the stop between the sentence `before` and the word `after`. None if that word is needed and not there.

    `settled` says that no more is coming for now. `language` may be "", and is then guessed where it matters.
    """
    if not (found := _LAST_WORDS.match(before, max(0, len(before) - 60))):
        return True
    word, earlier = found["word"], found["before"] or ""
    if (lower := word.lower()) in _TITLES and (word != "ms" or not before[:-2].rstrip()[-1:].isdigit()):
        return False
    if word.isdecimal():
        return _ends_after_number(before, word, earlier, after, language, settled)
    if len(word) == 1 and _ALPHABETIC.match(word):
        if word.isupper() and found["gap"] == " " and not _opens_name(earlier, word):
            return not _INITIAL.match(after)
    elif lower in _ANY_ABBREVIATION:
        language = language or certain_language(before)
        if language in _ABBREVIATIONS and lower not in _ABBREVIATIONS[language]:
            return True
        if lower == "no":
            return not after[:1].isdigit() if after or word == "no" or settled else None
    else:
        return not _THAI.match(before)
    letters = _LETTERS.match(after)
    return bool(letters and opens_sentence(letters[0])) if after else True if settled else None


def _opens_name(earlier: str, letter: str) -> bool:
    """Whether a capital after this word is an initial, as in "John F." and "by J.", and not as in "plan B."."""
    if letter == "I" and earlier.islower():
        return False
    return earlier.lower() not in _LABELS and (earlier[0].isupper() or is_function_word(earlier))


def _ends_after_number(before: str, number: str, earlier: str, after: str, language: str, settled: bool) -> bool | None:
    rest = before[: -len(number)]
    if len(number) > 3 or rest[-1:] in (".", ",", ":"):
        return True
    if not rest.strip():  # the label of an item
        return settled and not after
    if after[:1].islower() or (_MONTH.match(after) and (language != "en" or after.startswith("Mai"))):
        return False
    if (language or detect_language(before) or ("de" if earlier in _BEFORE_AN_ORDINAL else "")) not in DOTTED_ORDINALS:
        return not (not language and earlier.lower() in ("am", "den", "zum", "vom", "im"))
    if earlier.lower() in _BEFORE_AN_ORDINAL and not opens_sentence(after):
        return settled and not after
    return True if after or settled else None


def may_be_abbreviated(text: str) -> bool:
    """Whether the word that ends `text` may well go on after a full stop."""
    found = _LAST_WORDS.match(text)
    word = found["word"].lower() if found else ""
    return len(word) == 1 or word.isdecimal() or word in _ANY_ABBREVIATION or word == "www"
