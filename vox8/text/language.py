"""Which language a text is in. The model needs no telling; numbers and the choice of cloning mode do."""

from vox8.text.marks import pattern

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


def language_code(name: str) -> str:
    """Gives "en" for "en", "en-US", "en_GB" or "English"."""
    base = name.lower().replace("_", "-").partition("-")[0]
    return _CODES.get(base, base)


def detect_language(text: str) -> str:
    """A code, or "" where the words do not tell."""
    import pycld2

    _, _, likeliest = pycld2.detect(_NOT_WORDS.sub(" ", text), isPlainText=True, bestEffort=True)
    return language_code(likeliest[0][1])
