"""From the fragments that a caller writes to text with no markup, through the stages in turn."""

from collections import deque

from vox8.settings import SpeechOptions
from vox8.text.blocks import Blocks
from vox8.text.hidden import HiddenSpans, InvisibleCharacters
from vox8.text.inline import Inline
from vox8.text.marks import pattern
from vox8.text.stage import Edge, Stage
from vox8.text.traced import NOTHING, Traced

_FRAGMENT = 400  # characters: two segments, so that little is read before the first
_PLAIN = pattern(r"""[\p{L}(][\p{L}\p{M}\p{N} .,!?'"’“”:;()%$。，！？、-]*+""")


class Reader:
    """One thread may `write` and `flush` while another calls `read`."""

    def __init__(self, options: SpeechOptions) -> None:
        self.notes: list[str] = []
        self.inbox: deque[str | None] = deque()  # None is a flush
        self.offset = 0  # characters that have left the inbox
        self._options = options
        self._stages: list[Stage] = []  # Plain words on one line need none.

    def write(self, text: str) -> None:
        self.inbox.extend([text[start : start + _FRAGMENT] for start in range(0, len(text), _FRAGMENT)])

    def unread(self) -> list[str]:
        return [*(stage.buffer.text for stage in reversed(self._stages)), *filter(None, self.inbox.copy())]

    def read(self, edge: Edge) -> Traced | None:
        """Takes one short step. The result may be empty, and is None if nothing is left that can be read.

        `edge` is for the end of the inbox, or for its next flush.
        """
        inbox = self.inbox
        if not self._stages:
            if not inbox:
                return None
            if edge is Edge.END and len(inbox) == 1 and _PLAIN.fullmatch(inbox[0] or ""):
                return self._next_fragment()
            self._stages = self._make_stages()
        stages = self._stages
        for index in reversed(range(len(stages))):  # The last goes first, so that no buffer grows.
            if stages[index].buffer and (result := stages[index].step(Edge.OPEN)) is not None:
                return self._pass_on(index, result)
        if inbox and inbox[0] is not None:
            return self._pass_on(-1, self._next_fragment())
        for index, stage in enumerate(stages if edge else ()):
            if (result := stage.step(edge)) is not None:
                return self._pass_on(index, result)
        return None

    def _make_stages(self) -> list[Stage]:
        options = self._options
        if options.text_format == "plain":
            return [InvisibleCharacters(), Blocks(options, self.notes)]
        return [InvisibleCharacters(), HiddenSpans(), Blocks(options, self.notes), Inline(options)]

    def _next_fragment(self) -> Traced:
        text = self.inbox.popleft() or ""
        while self.inbox and self.inbox[0] is not None and len(text) < _FRAGMENT:
            text += self.inbox.popleft() or ""
        self.offset += len(text)
        return Traced.at(text, self.offset - len(text))

    def _pass_on(self, index: int, result: Traced) -> Traced:
        if index + 1 == len(self._stages):
            return result
        self._stages[index + 1].buffer += result
        return NOTHING
