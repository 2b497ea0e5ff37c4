"""Inline Markdown, by markdown-it. Its rules are wrapped to note where each mark lies, which its tokens do not say.

With `text_format` auto, a mark that is as likely an operator, or part of a name, opens nothing.
"""

from dataclasses import dataclass, field

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline

from vox8.settings import SpeechOptions
from vox8.text.elements import MAY_BE_A_TAG, Elements, entity
from vox8.text.marks import CJK, pattern
from vox8.text.tags import MODEL_TAG, PAUSE_TAG, VOICE_TAG
from vox8.text.traced import NOTHING, Edit, Swap, Traced

_MARK = pattern(r"[*_~`\[\]<&\\]")
_PYTHON_NAMES = "init|main|name|all|str|repr|len|call|new|del|eq|doc|file|dict|class|future|iter|next|enter|exit"
# Nothing in these is markup: our tags, addresses, paths, and Python's special names.
_LITERAL = pattern(
    rf"{VOICE_TAG}|{PAUSE_TAG}|{MODEL_TAG}|(?<![\w.+-])[\w.+-]{{1,64}}+(?=@\w[\w-]*+\.\w)|(?<=://)[^\s<>()\[\]`*&]++"
    rf"|(?:\b[A-Za-z]:|%\w{{1,30}}%|(?<![^\s(])(?:\.\.?|\\(?=\\\w+\\)))\\[^\s`*<\]]*+"
    rf"|\b__(?:(?:{_PYTHON_NAMES})__\b|\w{{1,40}}?__(?=\.py|\())|\\_\(ツ\)_"
)
_OPERAND = pattern(r"[\p{L}\p{N})\]/]")
_NO_SPACES = pattern(rf"{CJK}|\p{{Hangul}}|\p{{Thai}}")
_INSIDE_A_WORD = pattern(r"(?<=\p{L}{2})\*\*\p{L}{2,}\*\*(?!\d)")
_NOT_EMPHASIS = pattern(r"\*++(?:/|\.(?!\.)|[,;)])|\*\d(?![^*\s]*+\*|[^*]*\p{Ll}{2}[.!?]?\*(?!\w))")
_CLOSES = "：:。！？.!?）)」』】》”\"'%，`"
_LINK_TARGET = pattern(r"\((?:\)|.*[\p{L}/#])")
_OPEN_LINK = pattern(r"\[(?:[^\[\]]|\[[^\[\]]*+\])*+(?:\]\((?:[^()]|\([^()]*+\))*+)?\Z")
_QUOTED = pattern(r"`++[^`]*'[^`]*\s`++\w")  # `one' and `two', as TeX and old texts have it
# Its definition may come later or never, so only its shape can tell it from a[i][j] or from two citations.
_REFERENCE = pattern(
    r"(?<![\w\]])\[(?P<sure>(?=!\[|[^\[\]]*\p{L}{3}[^\[\]]*+\]\[\d*\]|[^\[\]]*\p{L} \p{L}).)?"
    r"(?:[^\[\]]|\[[^\[\]]*+\])*+(?P<target>\]\[[\w .-]{0,60}\])(?!\()"
)
_ADDRESS = pattern(r"<[^\s<>]*(?:://|@)")
_CDATA = pattern(r"<!\[CDATA\[(.*?)(\]\]>|\Z)")
_FOOTNOTE = pattern(r"\[\^\d{1,4}\](?::(?= |\Z))?")
_GESTURES = (
    "smile|grin|laugh|chuckle|giggle|sigh|nod|wink|blush|shrug|wave|frown|gasp|whisper|pause|lean|look|glance|tilt|"
    "clear|take|raise|roll|hug|smirk|yawn|cough|sniff|sniffle|sob|pout|bow|clap|blink|stare|gaze|shake|turn|walk|sit|"
    "stand|step|adjust|scratch|tap|rub|cross|beam|groan|gulp|hum|purr|snort|bounce|jump|think|ponder|gesture|point|pat"
)
_ACTION = pattern(
    rf"(?:(?:he|she|[a-z]+ly) )?(?:(?:{_GESTURES})e?s|cries|(?:smil|laugh|giggl|sigh|chuckl|blush|nodd|grinn)ing)\b"
    r"[^.!?]{0,100}\.?|(?:Smiles|Laughs|Sighs|Nods|Grins|Winks|Chuckles|Giggles|Shrugs|Blushes)(?: \w+ly)?|sigh|gasp"
    r"|Takes a (?:deep )?breath|Clears (?:\w+ )?throat"
    r"|(?:lächelt|lacht|seufzt|nickt|zwinkert|sourit|rit|soupire|sonríe|ríe|suspira|sorri|sorride|ride|sospira|"
    r"улыбается|смеётся|вздыхает|кивает)(?: [\w ]{1,40})?|(?:微笑|叹气|点头|眨眼|轻笑|笑).{0,8}"
)
_IN_A_SENTENCE = pattern(r"(?r)[\p{L}\p{N}] ?")
_SENTENCE_GOES_ON = pattern(r" (?:to|of|on|in|for|with|at|from|than|like|is|are|was|were|means)\b")


@dataclass
class _Reading:
    """What the rules share while they read one piece."""

    piece: Traced
    before: str
    following: str
    doubting: bool
    elements: Elements
    edits: list[Edit] = field(default_factory=list)
    places: list[int] = field(default_factory=list)  # of the parser's delimiters
    still_open: list[int] = field(default_factory=list)
    targets: dict[int, int] = field(default_factory=dict)  # where each link ends, by where its label does

    def drop(self, start: int, end: int) -> None:
        self.edits.append((start, end, NOTHING))


class InlineParser:
    def __init__(self, options: SpeechOptions) -> None:
        self._format, self._skips_actions = options.text_format, options.actions == "skip"
        self._elements = Elements(ssml=self._format == "ssml", doubting=self._format == "auto")

    def parse(self, piece: Traced, before: str, following: str) -> tuple[Traced, list[int]]:
        """The piece without its markup, and where the marks are that more text could still close."""
        reading = _Reading(piece, before, following, self._format == "auto", self._elements)
        parser = _ELEMENTS if self._format == "ssml" else _MARKDOWN
        state = StateInline(_masked(piece), parser, {"reading": reading}, [])
        parser.inline.tokenize(state)
        if state.delimiters:
            rules_inline.link_pairs(state)
            self._drop_pairs(state, reading)
        return piece.edited(sorted(reading.edits, key=lambda edit: (edit[0], -edit[1]))), sorted(reading.still_open)

    def _drop_pairs(self, state: StateInline, reading: _Reading) -> None:
        text, places = reading.piece.text, reading.places
        for start, opener in zip(places, state.delimiters, strict=True):
            if opener.end < 0:
                reading.still_open += [start] * opener.open
                continue
            end = places[opener.end]
            if text[start] == "~":
                reading.drop(start, end + 2)
            elif text[start] == "*" and self._is_action(reading, start, end):
                reading.drop(start, end + 1)
            else:
                reading.drop(start, start + 1)
                reading.drop(end, end + 1)

    def _is_action(self, reading: _Reading, start: int, end: int) -> bool:
        text = reading.piece.text
        words, bold = text[start + 1 : end], text[start - 1 : start] == "*" == text[end + 1 : end + 2]
        if bold or not (self._skips_actions and _ACTION.fullmatch(words)):
            return False
        # Within a sentence it may be a stressed word: "She *smiles* a lot", "*looks good* to me".
        within = _IN_A_SENTENCE.match(reading.before + text[:start]) or _SENTENCE_GOES_ON.match(text, end + 1)
        return not within or words.endswith("ly")


def _masked(piece: Traced) -> str:
    """The text with a letter in place of each mark that is surely not markup."""
    text = _LITERAL.sub(lambda found: _MARK.sub("x", found[0]), piece.text)
    return _MARK.sub(lambda mark: "x" if isinstance(piece.origins[mark.start()], Swap) else mark[0], text)


def _delimiters(state: StateInline, silent: bool) -> bool:
    start, known = state.pos, len(state.delimiters)
    if state.src[start] not in "*_~":
        return False
    if not (rules_inline.emphasis.tokenize(state, silent) or rules_inline.strikethrough.tokenize(state, silent)):
        return False
    source, end, reading = state.src, state.pos, state.env["reading"]
    before, after, double = (reading.before + source[:start])[-1:], source[end : end + 1], end - start > 1
    size = 2 if source[start] == "~" else 1
    reading.places += range(start + (end - start) % size, end, size)
    for delimiter in state.delimiters[known:]:
        bold = double and source[start] == "*"
        if bold and before and before in _CLOSES:  # CommonMark leaves "**Note:**text" open.
            delimiter.close = True
        if bold and _NO_SPACES.match(before):
            delimiter.open = bool(after.strip())
        elif reading.doubting and _OPERAND.match(before):
            delimiter.open = delimiter.open and bool(_INSIDE_A_WORD.match(source, start))
        elif reading.doubting and _NOT_EMPHASIS.match(source, start):
            delimiter.open = False
    return True


def _code(state: StateInline, silent: bool) -> bool:
    start, reading = state.pos, state.env["reading"]
    if state.src[start] != "`" or (reading.doubting and start and state.src[start - 1].islower()):  # as in don`t
        return False
    rules_inline.backtick(state, True)
    span = state.src[start : state.pos]
    ticks = len(span) - len(span.lstrip("`"))
    if reading.doubting and _QUOTED.match(state.src, start, state.pos + 1):
        state.pos = start + ticks
    elif not silent and ticks == len(span):
        reading.still_open.append(start)
    elif not silent:
        reading.drop(start, start + ticks)
        reading.drop(state.pos - ticks, state.pos)
    return True


def _escape(state: StateInline, silent: bool) -> bool:
    start = state.pos
    if not rules_inline.escape(state, silent):
        return False
    if not silent and len(state.tokens[-1].content) < state.pos - start:
        state.env["reading"].drop(start, start + 1)
    return True


def _link(state: StateInline, silent: bool) -> bool:
    """Drops the brackets and the target of a link or an image, and leaves its label to the other rules."""
    start, source, reading = state.pos, state.src, state.env["reading"]
    if silent:
        return False
    if start in reading.targets:
        state.pos = reading.targets[start]
        return True
    label = start + (source[start] == "!")
    if not source.startswith("[", label):
        return False
    if footnote := _FOOTNOTE.match(source, start):
        reading.drop(*footnote.span())
        state.pos = footnote.end()
        return True
    if (reference := _REFERENCE.match(source, label)) and (label > start or not reading.doubting or reference["sure"]):
        return _enter_label(state, label, reference.start("target"), reference.end())
    if "](" not in source or not (rules_inline.image if label > start else rules_inline.link)(state, True):
        reading.still_open += [start] * bool(_OPEN_LINK.match(source, label))
        return False
    end, state.pos = state.pos, start
    label_end = state.md.helpers.parseLinkLabel(state, label)
    target, before = source[label_end + 1 : end], source[start - 1 : start]
    indexed = before.isascii() and (before.isalnum() or before in (")", "]", "_")) and "://" not in target
    formula = not any(map(str.isalpha, source[label:label_end])) and target[1:-1].isalnum()  # [0,1](x)
    if reading.doubting and (((indexed or formula) and label == start) or not _LINK_TARGET.match(target)):
        return False
    return _enter_label(state, label, label_end, end)


def _enter_label(state: StateInline, label: int, label_end: int, end: int) -> bool:
    reading = state.env["reading"]
    reading.drop(state.pos, label + 1)
    reading.drop(label_end, end)
    reading.targets[label_end], state.pos = end, label + 1
    return True


def _html(state: StateInline, silent: bool) -> bool:
    start, reading = state.pos, state.env["reading"]
    if silent or state.src[start] not in "<&":
        return False
    piece = reading.piece
    if state.src[start] == "&":
        edit, still_open = entity(piece, start), False
    elif section := _CDATA.match(piece.text, start):
        still_open = not section[2]
        edit = None if still_open else (start, section.end(), piece[section.start(1) : section.end(1)])
    elif _ADDRESS.match(state.src, start) and rules_inline.autolink(state, True):
        reading.drop(start, start + 1)
        reading.drop(state.pos - 1, state.pos)
        return True
    else:
        edit, still_open = reading.elements.read(piece, start, reading.before, reading.following)
        still_open = still_open or (not edit and bool(MAY_BE_A_TAG.match(piece.text, start)))
    reading.still_open += [start] * still_open
    if edit:
        reading.edits.append(edit)
        state.pos = edit[1]
    return bool(edit)


def _parser(*rules: object) -> MarkdownIt:
    parser = MarkdownIt("zero", {"maxNesting": 20})
    for index, rule in enumerate(rules):
        parser.inline.ruler.push(str(index), rule)  # type: ignore[arg-type]
    return parser


_MARKDOWN, _ELEMENTS = _parser(_delimiters, _code, _escape, _link, _html), _parser(_html)
