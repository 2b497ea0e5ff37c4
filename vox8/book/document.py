"""A book as its readers hand it over, and the rules for chapters that every input format shares."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from vox8.text.marks import is_speakable, pattern

MAX_TEXT_BYTES = 64 << 20  # markup included; a long novel has 4 MB
SCENE_BREAK = "* * *"  # Any block without words is one.

_LONGEST_TITLE = 200  # characters
_CONTROLS = pattern(r"[\p{Cc}\p{Cs}\ufffe\uffff]")
_GUTENBERG_MARK = pattern(r"(?i)\*{3} ?(START|END) OF TH(?:E|IS) PROJECT GUTENBERG")
_GUTENBERG_CREDIT = pattern(r"(?i)End of (?:the )?Project Gutenberg|(?:Produced|E-?text prepared) by ")
_CONTENTS = pattern(
    r"(?i)(?:(?:table of )?contents|inhalt(?:sverzeichnis)?|table des matières|sommaire|[ií]ndice|目[录錄次])\W*"
)
_DIVISIONS = (
    "chapter|book|part|volume|letter|stave|canto|act|kapitel|teil|buch|chapitre|livre|partie|cap[ií]tulo|capitolo|"
    "parte|libro|hoofdstuk|rozdział|глава|часть|книга"
)
_NUMBER_WORDS = (
    "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|(?:thir|four|fif|six|seven|eigh|nine)teen(?:th)?|"
    "(?:twen|thir|for|fif|six|seven|eigh|nine)t(?:y|ieth)|first|second|third|(?:four|fif|six|seven|eigh|nin|ten)th|"
    "eleventh|twelfth|last|premier|primero|перв(?:ая|ый)"
)
ROMAN_NUMERAL = r"(?=[IVXLC])C{0,3}(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3})"
# The start of a heading such as "Chapter 12", "BOOK THE FIRST", "Erstes Kapitel" or "第三章".
NUMBERED_HEADING = pattern(
    rf"(?i)(?:{_DIVISIONS})\s+(?:the\s+)?(?:\d+|{ROMAN_NUMERAL}|(?:{_NUMBER_WORDS})(?:-(?:{_NUMBER_WORDS}))?)\b(?<=\w)"
    r"|(?:\p{L}+tes|\d+\.)\s+(?:kapitel|buch)\b|第[\d〇零一二两三四五六七八九十百千]+[章回卷部]"
)


class Block(NamedTuple):
    """A paragraph or a heading. A line break in its text is the author's."""

    text: str
    level: int = 0  # of a heading, from 1
    anchors: tuple[str, ...] = ()  # the ids by which a table of contents can point here


class Chapter(NamedTuple):
    title: str
    blocks: list[Block]


class Cover(NamedTuple):
    data: bytes
    suffix: str  # ".jpg" or ".png"

    @classmethod
    def of(cls, data: bytes) -> "Cover | None":
        """None unless the image is of a kind that players show."""
        suffix = ".jpg" if data.startswith(b"\xff\xd8\xff") else ".png" if data.startswith(b"\x89PNG\r\n") else None
        return cls(data, suffix) if suffix else None


@dataclass
class Book:
    title: str
    chapters: list[Chapter]
    author: str = ""
    language: str = ""
    cover: Cover | None = None
    notes: list[str] = field(default_factory=list)  # sentences about what was left out


def one_line(text: str) -> str:
    """Text that is fit for a title, a tag or a terminal."""
    return " ".join(_CONTROLS.sub(" ", text[: 8 * _LONGEST_TITLE]).split())[:_LONGEST_TITLE]


def body_range(blocks: Sequence[Block]) -> range:
    """The blocks between Project Gutenberg's marks, less the credits just inside them. Without marks, all."""
    marks = {found[1].upper(): at for at, block in enumerate(blocks) if (found := _GUTENBERG_MARK.search(block.text))}
    body = range(marks.get("START", -1) + 1, marks.get("END", len(blocks)))
    if marks and body and _GUTENBERG_CREDIT.match(blocks[body[0]].text):
        body = body[1:]
    if marks and body and _GUTENBERG_CREDIT.match(blocks[body[-1]].text):
        body = body[:-1]
    return body


def is_contents_heading(text: str) -> bool:
    return _CONTENTS.fullmatch(text) is not None


def chapters_by_headings(blocks: Sequence[Block]) -> list[Chapter]:
    """Cuts at the highest level of heading that recurs, and at lower ones that are numbered as chapters.

    A heading with no text under it, such as a part's, opens the chapter that follows.
    """
    counts = Counter(block.level for block in blocks if block.level)
    level = min((level for level, count in counts.items() if count > 1), default=max(counts, default=0))
    chapters, has_text, last_level = [Chapter("", [])], False, 0
    for block in blocks:
        if 0 < block.level <= level or (block.level and NUMBERED_HEADING.match(block.text)):
            title = block.text
            if has_text:
                chapters.append(Chapter(title, []))
            elif block.level == last_level and not NUMBERED_HEADING.match(title):  # a number's subtitle
                title = f"{chapters[-1].title} {title}"
            chapters[-1], has_text, last_level = chapters[-1]._replace(title=title), False, block.level
        has_text = has_text or (not block.level and is_speakable(block.text))
        chapters[-1].blocks.append(block)
    return chapters


def finished_chapters(chapters: Iterable[Chapter], book_title: str) -> list[Chapter]:
    """The chapters that have words, each with a title."""
    finished: list[Chapter] = []
    for title, blocks in chapters:
        blocks = [block for block in blocks if not is_contents_heading(block.text)]
        if any(is_speakable(block.text) for block in blocks):
            heading = next((block.text for block in blocks if block.level), "")
            unnamed = f"Section {len(finished) + 1}" if finished else book_title
            finished.append(Chapter(one_line(title) or one_line(heading) or unnamed, blocks))
    return finished
