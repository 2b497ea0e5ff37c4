"""Which language a text is in. The model needs no telling; numbers and the choice of cloning mode do."""

from vox8.text.marks import pattern
from vox8.text.vocabulary import FUNCTION_WORDS, TELLING_WORDS, is_function_word

_CODES = {
    "arabic": "ar", "burmese": "my", "chinese": "zh", "danish": "da", "dutch": "nl", "english": "en",
    "finnish": "fi", "french": "fr", "german": "de", "greek": "el", "hebrew": "he", "hindi": "hi",
    "indonesian": "id", "italian": "it", "japanese": "ja", "khmer": "km", "korean": "ko", "lao": "lo",
    "malay": "ms", "norwegian": "no", "polish": "pl", "portuguese": "pt", "russian": "ru", "spanish": "es",
    "swahili": "sw", "swedish": "sv", "tagalog": "fil", "thai": "th", "turkish": "tr", "vietnamese": "vi",
    "filipino": "fil", "tl": "fil", "iw": "he", "nb": "no", "nn": "no", "mandarin": "zh", "cmn": "zh",
    "auto": "", "un": "",
}  # fmt: skip
_NOT_WORDS = pattern(r"[^\p{L}\p{M}']+")
_HAN, _KANA = pattern(r"\p{Han}"), pattern(r"[\p{Hiragana}\p{Katakana}]")
_SCRIPTS = {
    "latin": pattern(r"\p{Latin}"),
    "han": pattern(r"[\p{Han}\p{Hiragana}\p{Katakana}]"),
    "other": pattern(r"[\p{L}--[\p{Latin}\p{Han}\p{Hiragana}\p{Katakana}]]"),
}
_OWN_SCRIPT = ("ar", "el", "he", "hi", "km", "ko", "lo", "my", "th", "vi")
_LONGEST_RUN_OF_KANJI = 12  # A Japanese sentence with more has kana too.


def language_code(name: str) -> str:
    """Gives "en" for "en", "en-US", "en_GB" or "English"."""
    base = name.lower().replace("_", "-").partition("-")[0]
    return _CODES.get(base, base)


def detect_language(text: str) -> str:
    """A code, or "" where the words do not tell."""
    import pycld2

    _, _, likeliest = pycld2.detect(_NOT_WORDS.sub(" ", text), isPlainText=True, bestEffort=True)
    return language_code(likeliest[0][1])


def certain_language(text: str, before: str = "") -> str:
    """A code only if the evidence leaves no real doubt. `before` is the text that came earlier, which may settle it."""
    if language := _proven(text):
        return language
    # A sentence too short to tell takes the language of what came before, if nothing in it speaks against that.
    earlier, words = _proven(before, by_words=False) if before else "", _NOT_WORDS.sub(" ", text).lower().split()
    foreign = any(is_function_word(word) and not is_function_word(word, earlier) for word in words if len(word) > 2)
    return "" if foreign or (words and _script(text) != _script(before)) else earlier


def likely_language(text: str, before: str) -> str:
    """The certain language, or else a guess if the script is not Latin, in which an English word would be odd."""
    return certain_language(text, before) or (detect_language(text) if _script(text) != "latin" else "")


def _proven(text: str, by_words: bool = True) -> str:
    """`by_words` lets a language's small words confirm a weak guess, which only suits a single sentence."""
    import pycld2

    words = _NOT_WORDS.sub(" ", text)
    if _script(text) == "han":
        if _KANA.search(text):
            return "ja"
        characters = _HAN.findall(text)
        return "zh" if len(characters) >= _LONGEST_RUN_OF_KANJI or any(map(_is_only_chinese, characters)) else ""
    # The detector calls a guess on a few words reliable when it is not, so the small words must agree with it.
    reliable, _, likeliest = pycld2.detect(words, isPlainText=True)
    guess = language_code(likeliest[0][1]) if reliable and likeliest[0][2] >= 90 else ""
    small = set(words.lower().split())
    telling = {code: len(small & known) for code, known in TELLING_WORDS.items()}
    scores = {code: len(small & known) + telling.get(code, 0) for code, known in FUNCTION_WORDS.items()}
    best, second = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    if guess in _OWN_SCRIPT or scores.get(guess, 0) >= max(scores[best], 1 if len(small) > 8 else 2):
        return guess
    confirmed = best == detect_language(text) or 2 * telling.get(best, 0) > len(small)
    enough = scores[best] > 1 or telling.get(best) or best == guess
    return best if by_words and scores[best] > scores[second] and confirmed and enough else ""


def _script(text: str) -> str:
    return max(_SCRIPTS, key=lambda name: len(_SCRIPTS[name].findall(text)) * (3 if name == "han" else 1))


def _is_only_chinese(character: str) -> bool:
    """Whether it is among China's common characters and not among Japan's: the first level of each standard."""
    chinese, japanese = character.encode("gb2312", "ignore"), character.encode("euc_jp", "ignore")
    return b"\xb0" <= chinese < b"\xd8" and not b"\xb0" <= japanese < b"\xd0"
