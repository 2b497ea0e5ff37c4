"""A pronunciation list: words and phrases, each with its respelling or `{phonemes}`."""

import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache

from vox8.settings.pronunciations import Entries
from vox8.text.marks import BRACKETED, SPACED_LETTER, pattern

_START = pattern(
    rf"(?=\{{)(?:{BRACKETED})(*SKIP)(*FAIL)|(?<!{SPACED_LETTER}['’]?(?={SPACED_LETTER})|\p{{Katakana}}ー?(?=\p{{Katakana}})"
    rf"|\p{{Hangul}}(?=\p{{Hangul}})|[เ-ไເ-ໄ\u17d2\u1039])[^\s\p{{M}}]|(?<=\b(?:\p{{L}}|qu|[dn]ell|all)['’])\p{{L}}{{2}}"
)
_PARTICLES = "은|는|이|가|을|를|의|에|에서|에게|와|과|도|만|로|으로|부터|까지|입니다|이다|예요|이에요"
_INSIDE_A_WORD = pattern(
    rf"[\p{{M}}ะาำະາຳ]|(?<={SPACED_LETTER})(?:{SPACED_LETTER}|['’]t\b)|(?<=[\p{{Katakana}}ー])[\p{{Katakana}}ー]"
    rf"|(?<=\p{{Hangul}})(?!(?:{_PARTICLES}){{1,2}}\b)\p{{Hangul}}"
)
_LETTER = pattern(SPACED_LETTER)


class PronunciationList:
    """An entry in lower case matches in any case. One with a capital matches as it is written, or all in capitals."""

    def __init__(self, entries: Entries = ()) -> None:
        """Of two entries for one word, the later wins."""
        self._entries: dict[str, dict[str, str]] = {}  # by the word in lower case, and then as written
        lengths: dict[str, set[int]] = {}
        for written, spoken in entries:
            for form in {unicodedata.normalize(name, written.replace("’", "'")) for name in ("NFC", "NFD")}:
                self._entries.setdefault(form.lower(), {})[form] = spoken
                lengths.setdefault(form[0].lower(), set()).add(len(form))
        self._lengths = {first: sorted(each, reverse=True) for first, each in lengths.items()}

    def __bool__(self) -> bool:
        return bool(self._entries)

    def match(self, text: str, start: int) -> tuple[int, str]:
        """Where the longest entry at `start` ends, and how to say it. The end is 0 if there is none."""
        for length in self._lengths.get(text[start].lower(), ()):
            written = text[start : (end := start + length)]
            forms = self._entries.get(written.lower())
            if forms and end <= len(text) and not _INSIDE_A_WORD.match(text, end):
                capitals = next(iter(forms.values())) if written.isupper() else None
                if spoken := forms.get(written) or forms.get(written.lower()) or capitals:
                    return end, spoken
        return 0, ""


pronunciation_list = lru_cache(32)(PronunciationList)


def respellings(text: str, lists: Sequence[PronunciationList]) -> Iterator[tuple[int, int, str]]:
    """The start, end and respelling of each whole word that is listed. The longest wins, and then the first list."""
    text, done = text.replace("’", "'"), 0
    for found in _START.finditer(text):
        if (start := found.start()) >= done:
            end, spoken = max((each.match(text, start) for each in lists), key=lambda match: match[0])
            if end:
                # An entry that opens or ends with a sign may touch a word, as ".NET" and "%" do.
                left, right = (" " * bool(_LETTER.match(side)) for side in (text[start - 1 : start], text[end:]))
                yield start, (done := end), left + spoken + right
