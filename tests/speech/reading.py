"""Running a `Segmenter` over a text, whole or in fragments."""

import regex

from vox8.settings import SpeechOptions
from vox8.text.segmenter import Segmenter, TextSegment


def read(fragments, limit=12, **options):
    """The segmenter and its items. A text that is no list of fragments arrives whole."""
    segmenter, items = Segmenter(limit, SpeechOptions(**options)), []
    if isinstance(fragments, str):
        segmenter.write(fragments)
    else:
        for fragment in fragments:
            segmenter.write(fragment)
            items += segmenter.ready()
    segmenter.end()
    return segmenter, [*items, *segmenter.ready()]


def spoken(fragments, limit=12, **options):
    """What the model gets for each segment, and the seconds of each pause."""
    return [
        item.spoken if isinstance(item, TextSegment) else item.seconds for item in read(fragments, limit, **options)[1]
    ]


def said(fragments, limit=12, **options):
    return " ".join(item for item in spoken(fragments, limit, **options) if isinstance(item, str))


def words(text):
    """The words and signs, without the punctuation that depends on where segments end."""
    return regex.findall(r"[\p{Han}\p{Hiragana}\p{Thai}]|[^\W\p{Han}\p{Hiragana}\p{Thai}]+|[\p{S}*#%&@/]", text)
