"""Reading lines: which are headings, items, rows or code, and which line breaks only wrap a paragraph.

A Markdown parser needs a whole block, which live text cannot wait for. So each line is judged by its first word and by
the lines before it, with CommonMark's marks. `inline` parses what is inside the lines.
"""

from typing import Literal

from vox8.settings import SpeechOptions
from vox8.text.marks import CJK, CLOSER, EMOJI, SENTENCE_MARK, pattern
from vox8.text.stage import CELL, HEADING, LINE, PARAGRAPH, SECTION, WINDOW, Edge, Stage
from vox8.text.traced import NOTHING, Traced
from vox8.text.vocabulary import is_function_word, opens_sentence
from vox8.text.wrapping import NARROWEST, NARROWEST_COLUMN, WIDEST, joins_hyphenated

Kind = Literal["", "text", "item", "heading", "row", "code"]  # "" is no line, or a blank one

_READY = pattern(rf"(?![\s>]*+(?:[|`~]{{3}}|\||\[\S*\]:))\P{{L}}*+(?:{CJK}|\S++\s)")
_QUOTE = pattern(r" *+(?:>(?! ?(?!1\. )[\d\p{Sc}=]| ?[-+.]\d|[:_.]\S) *+)*+")
_ANY_QUOTE = pattern(r"[ >]*+")
_FENCE = pattern(r"(`{3,}+)[^`]*|(~{3,}+)[^~]*")
_RULE = pattern(r"([-*_])(?: *\1){2,} *|[⁂─━═—]{3,} *|⁂ *")
_UNDERLINE = pattern(r"={3,} *")
_TABLE_RULE = pattern(r"(?=.*\|)\|? *+:?-++:? *+(?:\| *+:?-++:? *+)*+\|? *")
_DEFINITION = pattern(r"""\[[^\s\]^]+\]: +<?(?:https?://|www\.|/)\S*(?: +["'(].*["')])? *""")
_MARK = pattern(r"(?P<heading>#{1,6} +)|(?:(?:[-*+] +|[•◦▪‣●■・] *)++(?P<task>\[[ xX]\] )?)")
_SIGNED = pattern(r"[-+] (?:\p{Sc} ?\d|\d\P{L}*$)|\+ \d")  # "- $500" is a sum, and "- 2 eggs" an item
_NUMBER = pattern(r"(\d{1,3})(?:[.)] |、)")
_LABEL = pattern(rf"(?:{EMOJI}|[✓✗☐☒]|[—–] |\[voice\s?[:=]|\*\*[^*\s]++(?::\*\*|\*\*:)|\p{{Lu}}\p{{L}}*+: )")
_FIRST_WORD = pattern(rf"{CJK}|[\S--{CJK}]*")
_HELD = pattern(r"(?r)(?:[-‐\\]|#{1,6})\Z")
_PIPE = pattern(r"(?<!\\)\|")
_MARKUP = pattern(r"[*_~`\[<&\\]")
_SENTENCE_END = pattern(rf"(?r){SENTENCE_MARK}{CLOSER}*+ *")
_INTRODUCES = pattern(rf"(?r)(?:{SENTENCE_MARK}|[:：]|\*\*|`|{EMOJI}\ufe0f?){CLOSER}*+ *")
_STANDS_ALONE = pattern(
    rf"\*\*[^*]+\*\*:? *|[^:：]{{1,30}}(?:: |：)\S.*|第.{{1,6}}[章节節回話话部].{{0,20}}|.*{EMOJI}\ufe0f? *"
)
_ENTRY = pattern(rf"[\p{{Lu}}\d][^\p{{Sentence_Terminal}}]{{0,{NARROWEST - 10}}}")
_WORDS = pattern(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}'’]*")
_UNSPACED = pattern(rf"{CJK}.|.{CJK}")
_TIGHT_DASH = pattern(r"[^\s-](?:[—–]|--)\n|\n(?:—|--)[^\s-]")


class Blocks(Stage):
    def __init__(self, options: SpeechOptions, notes: list[str]) -> None:
        super().__init__()
        self._marked = options.text_format in ("auto", "markdown")
        self._doubting = options.text_format == "auto"
        self._reads_code, self._notes = options.code_blocks == "read", notes
        self._inside = False  # of a line, past its marks
        self._kind: Kind = ""  # of that line, or else of the last one
        self._line, self._length = "", 0  # its last characters, and how many it has
        self._lines = 0  # before it in its block
        self._wrapped = 0  # the longest of those that was surely wrapped
        self._hyphen = NOTHING  # that ended the last line
        self._fence = ""
        self._quoted = self._in_table = False
        self._is_entry = self._in_list = False  # of short lines with no marks: the next line, and the last
        self._number = 0  # of the last item of a numbered list

    def step(self, edge: Edge) -> Traced | None:
        text = self.buffer.text[:WINDOW]
        if not text:
            return self._release_hyphen() or None if edge >= Edge.FLUSH else None
        line, newline, rest = text.partition("\n")
        if self._inside:
            return self._body(line, bool(newline), edge)
        settled = bool(edge) or len(text) == WINDOW
        opens_plainly = not (self._kind or self._fence) and line[:1].isalpha()
        if not (newline or settled or opens_plainly or (not self._fence and _READY.match(line))):
            return None
        if line.lstrip().startswith("|") and not (self._in_table or self._fence or settled or "\n" in rest):
            return None  # The next line tells whether this is a table's head.
        # Whether the last line, if it is short, is one of a list shows only in how this one ends.
        self._is_entry = bool(_ENTRY.fullmatch(line))
        if self._is_entry and not (newline or settled) and self._may_be_entry():
            return None
        self._is_entry = self._is_entry and (bool(newline) or self._in_list)
        return self._head(line, rest.partition("\n")[0])

    def _head(self, line: str, following: str) -> Traced:
        """Reads the marks that open a line, and gives what parts it from the last."""
        quote = (_QUOTE if self._doubting and not self._quoted else _ANY_QUOTE).match(line)
        assert quote is not None
        start = quote.end() if self._marked else 0
        quoted = ">" in line[:start]
        if quoted and not self._quoted and self._wraps_before(line) and line.startswith(">"):
            start, quoted = 0, False
        words = line[start:]
        if self._fence or (self._marked and _FENCE.fullmatch(words)):
            return self._code(line, words)
        if not words.strip():
            self._in_table = False
            return self._whole_line(line, PARAGRAPH)
        if not self._marked:
            return self._open("text", 0, " " if self._kind else "")
        if _RULE.fullmatch(words) or _UNDERLINE.fullmatch(words) or _DEFINITION.fullmatch(words):
            return self._whole_line(line, {"=": HEADING, "[": LINE}.get(words[0], SECTION))
        if _TABLE_RULE.fullmatch(words):
            self._in_table = True
            return self._whole_line(line, LINE)
        opens_quote, self._quoted = quoted and not self._quoted, quoted
        framed = words.startswith("| ") and words.rstrip().endswith(" |")
        if self._in_table or framed or (words.startswith("|") and _TABLE_RULE.fullmatch(following.strip())):
            self._in_table = self._in_table and not _MARK.match(words)
            if self._in_table or words.startswith("|"):
                return self._open("row", start, LINE)
        mark = _MARK.match(words)
        if mark and not (words[0].isascii() and not start and self._wraps_before(line) and not mark["task"]):
            if mark["heading"]:
                return self._open("heading", start + mark.end(), HEADING)
            if mark["task"]:
                at, symbol = start + mark.start("task"), "☑" if "x" in mark[0].lower() else "☐"
                box = self.buffer.swap(at, at + 3, symbol)[2]
                return self._open("item", start + mark.end(), LINE) + box + Traced.inserted(" ")
            return self._open("item", start + (0 if self._doubting and _SIGNED.match(words) else mark.end()), LINE)
        if (number := _NUMBER.match(words)) and self._is_numbered(int(number[1]), line):
            self._number = int(number[1])
            return self._open("item", start, LINE)
        if not self._kind or self._kind in ("heading", "row", "code") or opens_quote or self._is_broken_before(words):
            return self._open("text", start, LINE if self._kind else "")
        return self._continue(words, start)

    def _whole_line(self, line: str, separator: str) -> Traced:
        """Drops a line that is all markup."""
        self._inside = len(line) == WINDOW and bool(self._fence)  # The rest of a very long line of code follows.
        self._take(len(line) + (not self._inside and self.buffer.text[len(line) : len(line) + 1] == "\n"))
        self._kind, self._quoted = "code" if self._inside else "", False
        return self._release_hyphen() + Traced.inserted(separator)

    def _code(self, line: str, words: str) -> Traced:
        fence = _FENCE.fullmatch(words)
        if not self._fence:
            assert fence is not None
            self._fence = fence[1] or fence[2]
            if not self._reads_code and not self._notes:
                self._notes.append("A code block is not spoken, because code_blocks is skip.")
        elif fence and words.startswith(self._fence) and not words.strip(f"{self._fence[0]} "):
            self._fence = ""
        elif self._reads_code and line:
            return self._open("code", 0, LINE)
        return self._whole_line(line, PARAGRAPH)

    def _open(self, kind: Kind, marks: int, separator: str) -> Traced:
        self._take(marks)
        self._in_list = kind == "text" and separator == LINE
        self._lines = self._lines + 1 if self._kind and separator in " " else 0
        self._wrapped = self._wrapped if self._lines else 0
        self._inside, self._kind, self._line, self._length = True, kind, "", marks
        return self._release_hyphen() + Traced.inserted(separator)

    def _continue(self, words: str, start: int) -> Traced:
        """Joins a wrapped line to the last."""
        last = self._line
        if words[0].islower() and self._length >= NARROWEST_COLUMN:
            self._wrapped = max(self._wrapped, self._length)
        if self._hyphen:
            separator = joins_hyphenated(last[:-1], words)
            if separator is None:
                self._hyphen = NOTHING
        else:
            dashed = _TIGHT_DASH.search(f"{last[-3:]}\n{words[:3]}")
            separator = "" if dashed or _UNSPACED.fullmatch(last[-1:] + words[0]) else " "
        return self._open(self._kind, start, separator or "")

    def _release_hyphen(self) -> Traced:
        hyphen, self._hyphen = self._hyphen, NOTHING
        return hyphen

    def _body(self, line: str, ended: bool, edge: Edge) -> Traced | None:
        held = _HELD.match(line) if self._marked else None
        if not ended and held and edge < Edge.FLUSH and not (line := line[: held.start()]):
            return None
        taken = self._take(len(line) + ended)[: len(line)]
        self._line, self._length = (self._line + line)[-WIDEST:], self._length + len(line)
        self._inside = not ended
        if self._kind == "code":  # A swapped character is not taken for markup.
            marks = _MARKUP.finditer(line)
            return (
                taken.edited(taken.swap(mark.start(), mark.end(), mark[0]) for mark in marks)
                if self._reads_code
                else NOTHING
            )
        if self._kind == "row":
            taken = Traced(_PIPE.sub(CELL, line), taken.origins)
        if not ended:
            return taken
        before = self._line[: -len(held[0])][-1:] if held else ""
        if held and held[0] in "-‐" and before.isalnum() and self._kind in ("text", "item"):
            self._hyphen = taken[-1:]
            return taken[:-1]
        if held and before == " " and (held[0] == "\\" or (held[0][0] == "#" and self._kind == "heading")):
            taken = taken[: held.start()]
        if self._kind in ("heading", "row"):
            return taken + Traced.inserted(HEADING if self._kind == "heading" else LINE)
        # A space at once, so that a live sentence need not wait for the next line.
        return taken + Traced.inserted(" " * bool(_SENTENCE_END.match(self._line) and self._line[-1:].isascii()))

    def _may_be_entry(self) -> bool:
        return self._kind == "text" and self._length < NARROWEST and not _SENTENCE_END.match(self._line)

    def _is_full(self, line: str) -> bool:
        """Whether the last line could have been wrapped because this one's first word did not fit."""
        word = _FIRST_WORD.match(line.lstrip())
        return self._length + 1 + len(word[0] if word else "") > min(NARROWEST, self._wrapped or NARROWEST)

    def _wraps_before(self, line: str) -> bool:
        """Whether what looks like a mark is a dash, a sign or a number that wrapping moved to the start of a line."""
        running = self._doubting and self._kind == "text" and self._length <= WIDEST
        dashes = line.startswith("- ") and (self._lines or " - " in self._line) and self._line[-1:] != ":"
        return running and self._is_full(line) and bool(dashes or not _INTRODUCES.match(self._line))

    def _is_numbered(self, number: int, line: str) -> bool:
        if self._kind != "text" and (self._kind != "item" or not self._is_full(line)):
            return True
        follows = number in (1, self._number + 1)
        return bool(_INTRODUCES.match(self._line)) if not follows else not self._wraps_before(line)

    def _is_broken_before(self, words: str) -> bool:
        """Whether the last line ends on purpose, with no mark to say so. In doubt it does not."""
        last = self._line
        if self._hyphen or words[0].islower():
            return False
        if last.endswith(("  ", " \\")) or self._length > WIDEST:
            return bool(last.endswith(("  ", " \\")) or _LABEL.match(words))
        if not self._lines and last.startswith("**") and _STANDS_ALONE.fullmatch(last):
            return True
        before, first = _WORDS.findall(last), _WORDS.match(words)
        if self._is_full(words) or not before or is_function_word(before[-1]):
            return False
        if self._is_entry and self._may_be_entry() and not last.endswith(","):
            return True
        if _STANDS_ALONE.fullmatch(last) or _LABEL.match(words) or (first and opens_sentence(first[0])):
            return True
        titled = all(word[0].isupper() or word[0].isdigit() or is_function_word(word) for word in before)
        return (
            titled
            and not before[0][0].islower()
            and not last.startswith(("…", "..."))
            and not _UNSPACED.fullmatch(last[-1] + words[0])
        )
