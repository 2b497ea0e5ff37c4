"""Dropping what chat text shows but nobody says: Markdown marks, emoji and invisible characters.

Each rule looks at one mark and its neighbours, never for a partner, because emphasis may span several sentences.
"""

import unicodedata

from vox8.text.marks import pattern

_EMOJI = r"[\p{Extended_Pictographic}\p{Emoji_Modifier}\p{Regional_Indicator}]"
_RULES = [
    (pattern(source), replacement)
    for source, replacement in (
        (r"\x1b\[[0-9;]{0,20}m", ""),  # a terminal's colours
        (rf"(?:{_EMOJI}[\ufe0f\u200d]*|[\p{{Cc}}--\s])+", " "),
        # The zero-width space and joiners stay: they are spelling in Khmer, Hindi and others.
        (r"[[\p{Cf}\p{Co}\p{Noncharacter_Code_Point}\p{Variation_Selector}\u20e3]--[\u200b-\u200d]]+", ""),
        (r"\n[ \t]*+(?:```|~~~)[\w+#-]*+(?=\s*?(?:\n|\Z))", "\n"),  # a code fence, with its language
        (r"\n[-=*_|: \t\r]++(?=\n|\Z)", "\n"),  # a rule, or the line under a table's head
        (r"\n(?:[ \t]*+(?:>|#{1,6}(?=\s)|[-*+•](?=\s)(?: \[[ xX]\])?|\|))+", "\n"),  # quote, heading, list, table
        (r"!?\[([^\[\]\n]{0,200})\]\((?=[^()\s]*[./#:])(?:[^()\n]|\([^()\s]*\)){1,400}\)", r"\1"),  # link, image
        (r"\[\^\w{1,20}\]|</?(?:br|[biups]|em|strong|code|su[bp]) ?/?>|<\|\w{1,40}\|>", " "),
        (r"(?<!\s)\s*+\|++", ","),  # table cells
        (r"\\(?=[*_`#.!\[\]()-])|`+|~~+|(?<![\w])_++|(?<!_)_++(?!\w)", ""),
        (r"(?:(?<=\d)\*(?=\d)|(?<=\w )\*(?= \w))(*SKIP)(*FAIL)|\*+", ""),  # but not in "2 * 3"
    )
]
_MARKUP = pattern(r"""[^\p{L}\p{N} .,!?'"]""")
_LOOSE_MARK = pattern(r"\A(?:[.,!?]++ )++| (?=[.,!?]++(?: |\Z))")


def clean(text: str) -> str:
    """One line of plain words. The marks that open a line count only after a line break."""
    if _MARKUP.search(text.lstrip()):
        for rule, replacement in _RULES:
            text = rule.sub(replacement, text)
    return _LOOSE_MARK.sub("", " ".join(unicodedata.normalize("NFC", text).split()))
