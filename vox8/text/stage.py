"""What the readers of arriving text share. Each gives the same result however the text is split into fragments."""

from enum import IntEnum

from vox8.text.traced import NOTHING, Traced

WINDOW = 1000  # characters that one step looks at, which bounds its time

# The structure that the stages find, as control characters. The caller's own have been removed by then.
CELL, LINE, PARAGRAPH, HEADING, SECTION = BREAKS = "\x01\n\x02\x03\x04"  # from the weakest


class Edge(IntEnum):
    """What is known of the end of the text so far."""

    OPEN = 0  # More may follow at any moment.
    QUIET = 1  # Nothing has followed a sentence mark for a while.
    FLUSH = 2
    END = 3


class Stage:
    def __init__(self) -> None:
        self.buffer = NOTHING  # given, and not yet read

    def step(self, edge: Edge) -> Traced | None:
        """Reads a little of the buffer. The result may be empty, and is None if only more text can tell."""
        raise NotImplementedError

    def _take(self, count: int) -> Traced:
        taken, self.buffer = self.buffer[:count], self.buffer[count:]
        return taken
