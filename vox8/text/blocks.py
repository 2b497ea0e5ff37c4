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
from vox8.text.wrapping import FULL, NARROWEST, joins_hyphenated

Kind = Literal["", "text", "item", "heading", "row", "code"]  # "" is no line, or a blank one

_TAIL = 120  # characters that are kept of a line

_READY = pattern(rf"(?![\s>]*+(?:\||\[[^\]]*+(?:\]:|\]?\Z))|\P{{L}}*?[`~]{{3}})\P{{L}}*+(?:{CJK}|\S++\s)")
_QUOTE = pattern(r" *+(?:>(?! ?(?!1\. )[\d\p{Sc}=]| ?[-+.]\d|[:_.]\S) *+)*+")
_ANY_QUOTE = pattern(r"[ >]*+")
_FENCE = pattern(r"(?:[-*+] +|\d{1,3}[.)] +)?(?:(`{3,}+)[^`]*|(~{3,}+)[^~]*)")
_RULE = pattern(r"([-*_])(?: *\1){2,} *|[⁂─━═—]{3,} *|⁂ *")
_UNDERLINE = pattern(r"={3,} *")
_TABLE_RULE = pattern(r"(?=.*\|)\|? *+:?-++:? *+(?:\| *+:?-++:? *+)*+\|? *")
_ALERT = pattern(r"\[!([A-Za-z]+)\]")  # as in "> [!NOTE]"
_DEFINITION = pattern(r"""\[[^\]^]+\]: +<?(?:https?://|www\.|/)\S*(?: +["'(].*["')])? *""")
_MARK = pattern(r"(?P<heading>#{1,6} +)|(?:(?:[-*+] +|[•◦▪‣●■・] *)++(?:#{2,6} +)?(?P<task>\[[ xX]\] )?)")
_SIGNED = pattern(r"[-+] (?:\p{Sc} ?\d|\d\P{L}*$)|\+ \d")  # "- $500" is a sum, and "- 2 eggs" an item
_NUMBER = pattern(r"(\d{1,3})(?:[.)] |、)")
_OPENS_ITEM = r"(?:[-*+>]|\d{1,3}[.)]) "
_MAY_BE_AN_ITEM = pattern(rf"{_OPENS_ITEM}|# (?![\p{{Lu}}\p{{Lo}}\p{{So}}])")
_NEXT_ITEM = pattern(rf"\s*+{_OPENS_ITEM}")
_FIRST_SENTENCE = pattern(rf".*?(?:\p{{L}}{{2}}[.!?]{CLOSER}*+\s|[。！？])")
_GOES_ON = pattern(r"(?:\n.+)*\n\p{Ll}")
_BULLET = pattern(rf"{EMOJI}|[✓✗☐☒]|\[voice\s?[:=]")
_LABEL = pattern(rf"{_BULLET.pattern}|[—–] |\**+[\p{{Lu}}\p{{Lo}}][\w ]{{0,24}}+\**+(?::\**+ |：)")
_FIRST_WORD = pattern(rf"{CJK}|[\S--{CJK}]*")
_HELD = pattern(r"(?r)(?:[-‐\\]|#{1,6})\Z")
_PIPE = pattern(r"(?<!\\)\|")
_MARKUP = pattern(r"[*_~`\[<&\\]")
_SENTENCE_END = pattern(rf"(?r){SENTENCE_MARK}{CLOSER}*+ *")
_INTRODUCES = pattern(rf"(?r)(?:{SENTENCE_MARK}|[:：]|\*\*|`|{EMOJI}\ufe0f?){CLOSER}*+ *")
_PUNCTUATED = pattern(rf"(?r)(?:[\p{{Terminal_Punctuation}}…—–]|--){CLOSER}*+ *")
_BOLD = pattern(r"\*\*[^*]+\*\*:? *")
_STANDS_ALONE = pattern(rf"第.{{1,6}}[章节節回話话部].{{0,20}}|.*{EMOJI}\ufe0f? *")
_ENTRY = pattern(rf"[\p{{Lu}}\d][^\p{{Sentence_Terminal}}]{{0,{FULL - 2}}}")
_WORDS = pattern(r"[\p{L}\p{N}][\p{L}\p{M}\p{N}'’]*")
_UNSPACED = pattern(rf"{CJK}.|.{CJK}")
_TIGHT_DASH = pattern(r"[^\s-](?:[—–]|--)\n|\n(?:—|--)\w")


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
        self._wrapped = False  # One of those went on in lower case.
        self._width = 0  # of the paragraph's longest line
        self._hyphen = NOTHING  # that ended the last line
        self._fence = ""
        self._quoted = self._in_table = False
        self._labelled = False  # The last line opens with a label, as in "Name: Anna".
        self._in_list = False  # It is one of a list with no marks.
        self._ahead = ""  # the text after the line that is being judged, from its line break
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
        self._ahead = newline + rest
        if not (settled or self._fence) and self._must_look_ahead(line):
            return None
        return self._head(line, rest.partition("\n")[0])

    def _must_look_ahead(self, line: str) -> bool:
        """Whether more of this line, or the next one, is needed to tell how it opens."""
        if line.lstrip().startswith("|") and not self._in_table:  # It may be a table's head.
            return self._ahead.count("\n") < 2
        if self._kind not in ("text", "item") or line[:1].islower():
            return False
        if self._kind == "text" and _MAY_BE_AN_ITEM.match(line) and self._runs_on(line):
            if len(self._ahead.lstrip()) < len("100. "):  # The next line may be an item too.
                return True
        elif _PUNCTUATED.match(self._line) or _MARK.match(line) or (self._length >= FULL and not self._labelled):
            return False
        seen = len(line) >= FULL or len(self._ahead) >= FULL or "\n\n" in self._ahead
        return not (seen or self._first_sentence(line))

    def _first_sentence(self, line: str) -> str:
        """The line up to an early sentence end, or "". Nothing past it is evidence, so live text need not wait."""
        found = _FIRST_SENTENCE.match(line + self._ahead[:1], 0, FULL)
        return found[0].rstrip() if found else ""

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
        if opens_quote and (alert := _ALERT.match(words)):
            name = self.buffer[start + alert.start(1) : start + alert.end(1)]
            return self._open("text", start + alert.end(), LINE) + name + Traced.inserted(": ")
        mark = None if self._doubting and words.startswith("# of ") else _MARK.match(words)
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
        self._wrapped, self._width = self._wrapped and bool(self._lines), self._width if self._kind else 0
        self._inside, self._kind, self._line, self._length = True, kind, "", marks
        return self._release_hyphen() + Traced.inserted(separator)

    def _continue(self, words: str, start: int) -> Traced:
        """Joins a wrapped line to the last."""
        last = self._line
        self._wrapped = self._wrapped or words[0].islower()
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
        if len(self._line) < FULL:
            self._labelled = bool(_LABEL.match(self._line + line))
        self._line, self._length = (self._line + line)[-_TAIL:], self._length + len(line)
        self._width = max(self._width, self._length * (" " in self._line))  # A lone word may overflow its column.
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

    def _is_full(self, line: str) -> bool:
        """Whether wrapping may have ended the last line: with this one's first word, it would be the longest."""
        sentence = self._first_sentence(line)
        wrapped = self._wrapped or (not sentence and len(line) < FULL and _GOES_ON.match(self._ahead, 0, FULL))
        length = len(sentence or line) * (" " in (sentence or line[:FULL]))
        return not self._would_fit(line, max(self._width, length, 0 if wrapped else NARROWEST))

    def _would_fit(self, line: str, width: int) -> bool:
        word = _FIRST_WORD.match(line.lstrip())
        return self._length + 1 + len(word[0] if word else "") <= min(width, FULL)

    def _runs_on(self, line: str) -> bool:
        dashes = line.startswith("- ") and (self._lines or " - " in self._line) and self._line[-1:] != ":"
        return self._doubting and bool(dashes or not _INTRODUCES.match(self._line))

    def _wraps_before(self, line: str) -> bool:
        """Whether what looks like a mark is a dash, a sign or a number that wrapping moved to the start of a line."""
        if self._kind != "text" or not (_MAY_BE_AN_ITEM.match(line) or line[0] == ">"):
            return False
        return self._runs_on(line) and self._is_full(line) and (self._wrapped or not _NEXT_ITEM.match(self._ahead))

    def _is_numbered(self, number: int, line: str) -> bool:
        if self._kind != "text" and (self._kind != "item" or not self._is_full(line)):
            return True
        follows = number in (1, self._number + 1)
        return bool(_INTRODUCES.match(self._line)) if not follows else not self._wraps_before(line)

    def _follows_label(self, words: str) -> bool:
        """Whether this line and the last make a list of labels. Prose has colons too, so a plain label needs more."""
        if not (self._labelled and _LABEL.match(words)):
            return False
        return not words[0].isalpha() or (self._would_fit(words, FULL) and not _FIRST_SENTENCE.match(self._line))

    def _is_broken_before(self, words: str) -> bool:
        """Whether the last line ends on purpose, with no mark to say so. In doubt it does not."""
        last = self._line
        if self._hyphen or words[0].islower():
            return False
        if last.endswith(("  ", " \\")):
            return True
        if not self._wrapped and (_BOLD.fullmatch(last) or self._follows_label(words)):
            return True
        if _PUNCTUATED.match(last):
            return bool(_BULLET.match(words))
        before, first = _WORDS.findall(last), _WORDS.match(words)
        if self._is_full(words) or not before or is_function_word(before[-1]):
            return False
        if self._labelled or _LABEL.match(words) or _STANDS_ALONE.fullmatch(last):
            return True
        if (_ENTRY.fullmatch(words) and (self._ahead or self._in_list)) or (first and opens_sentence(first[0])):
            return True
        titled = all(word[0].isupper() or word[0].isdigit() or is_function_word(word) for word in before)
        return (
            titled
            and not before[0][0].islower()
            and not last.startswith(("…", "..."))
            and not _UNSPACED.fullmatch(last[-1] + words[0])
        )
