"""What holds for any text."""

import itertools
import sys
import textwrap

import pytest
import regex
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.speech.conftest import seeded
from tests.speech.reading import read, said, spoken, words
from tests.speech.test_text import SENTENCES
from vox8.settings import SpeechOptions
from vox8.text import MAX_CHARACTERS
from vox8.text.duration import expected_seconds
from vox8.text.marks import close_sentence
from vox8.text.numbers import spell_numbers
from vox8.text.segmenter import Segmenter, TextSegment

quick = settings(seeded, max_examples=80)

PROSE = (
    "the old bridge and we met Anna Berlin I at gate 12. 1. 3.5 1,000 well-known spark-gap stopped. rain, why? No! Dr. "
    '"Yes," said: (aside) - + * > # = 5% $20 2**3 a*b O- A* x_1 & R&D and/or über été день — it\'s e.g. B.'
)
sentences = st.lists(st.sampled_from(PROSE.split()), min_size=1, max_size=60).map(lambda each: "So " + " ".join(each))
NAMES = (
    "For the fashion of Minas Tirith was such that The Tale Of Two Cities Whenever literary German Herr Müller sah ein "
    'großes Haus I It Then We Anna O\'Brien NASA 1984 Mr. St. J. said, asked. "Who goes there?" “Never,” (Paris) '
    "twenty-one mother-in-law Baden-Württemberg self-made Anglo-Saxon — -- yes--no Москва и"
)
stories = st.lists(st.sampled_from(NAMES.split()), min_size=4, max_size=60).map(lambda each: "In " + " ".join(each))
MARKUP = [
    *"ab9好の.,!?。，…\"'()（）{}[]*_#|-<>~`\\&:\n\r\t😀✅ก\u00ad", *" " * 6, ". ", "\n\n", "Dr.", "word", "Word", "**",
    "~~", "```\n", "\n- ", "\n> ", "\n# ", "\n1. ", "---\n", "<b>", "</b>", "<p>", "<think>", "</think>", "<!--", "-->",
    "&amp;", "](x.org)", "[pause:1s]", "[voice:a]", "(sad)", "|-|\n", " »", "smiles", "\nWord", "\nA: ",
]  # fmt: skip
markup = st.lists(st.tuples(st.sampled_from(MARKUP), st.sampled_from([1] * 100 + [3, 3, 400])), max_size=50).map(
    lambda runs: "".join(piece * (1 if "pause" in piece else count) for piece, count in runs)
)


def split(text, sizes):
    ends = itertools.accumulate(itertools.cycle(max(size, len(text) // 200) for size in sizes), initial=0)
    starts = itertools.takewhile(lambda start: start < len(text), ends)
    return [text[start:end] for start, end in itertools.pairwise([*starts, len(text)])]


def signs(text):
    return regex.sub(r"[^\p{L}\p{N}\p{S}*#%&@/_]", "", text)


@quick
@given(sentences, st.sampled_from([3, 12]))
def test_plain_prose_keeps_every_letter_digit_and_sign(text, limit):
    assert signs(said(text, limit)) == signs(text)


@settings(seeded, max_examples=300)
@given(stories, st.integers(20, 39) | st.integers(40, 200))
def test_wrapping_changes_nothing(text, width):
    assert spoken(textwrap.fill(text, width, break_long_words=False)) == spoken(text)


@quick
@given(stories, st.integers(4, 19))  # At less, "--" gets a line to itself, which loses its spacing.
def test_a_narrower_column_changes_nothing_once_it_shows(text, width):
    text = f"It was then that we all saw it. {text}"  # Its second line goes on in lower case.
    assert spoken(textwrap.fill(text, width, break_long_words=False)) == spoken(text)


@quick
@given(sentences, st.integers(20, 200))
def test_wrapping_makes_no_markup_of_signs_and_numbers(text, width):
    wrapped = textwrap.fill(text, width)
    # These are Markdown to any reader: a mark after a sentence or a colon, two items in a row, and a title.
    mark = r"\n(?:[-+*>#]|\d+\.)"
    if not regex.search(rf"[.!?:]{mark}|{mark}.*{mark}|\n# \p{{Lu}}", wrapped):
        assert spoken(wrapped) == spoken(text)


@quick
@given(markup, st.lists(st.integers(1, 9), min_size=1, max_size=5), st.sampled_from([2, 12]))
def test_any_split_into_fragments_gives_the_same_words(text, sizes, limit):
    def letters(items):
        return regex.sub(r"[^\p{L}\p{N}]", "", "".join(item.spoken for item in items if isinstance(item, TextSegment)))

    (whole, items), (live, live_items) = read(text, limit), read(split(text, sizes), limit)
    assert (letters(live_items), live.style) == (letters(items), whole.style)
    segments = [item for item in live_items if isinstance(item, TextSegment)]
    assert not any(segment.last for segment in segments[:-1])
    for segment in segments:
        assert not segment.spoken.startswith(("(", "（")) and close_sentence(segment.spoken) == segment.spoken
        assert segment.spoken.isprintable()
    places = [(word.start, word.end) for segment in segments for word in segment.words()]
    assert places == sorted(places) and all(0 <= start < end <= len(text) for start, end in places)


@quick
@given(st.lists(st.sampled_from(["**", "*", "`", "~~", "", ""]), min_size=1, max_size=12), st.integers(1, 9))
def test_well_formed_markup_goes_however_it_arrives(marks, size):
    text = " ".join(f"{mark}Part {index}, said. Twice{mark}" for index, mark in enumerate(marks))
    expected = [
        word for index, mark in enumerate(marks) for word in ("Part", str(index), "said", "Twice") if mark != "~~"
    ]
    assert words(said(text)) == words(said(split(text, [size]))) == expected


@quick
@given(
    st.lists(st.sampled_from(["So", "we", "it's", "好", "I", "12", " ", " ", ", ", "-", "，"])),
    st.sampled_from(".!。 "),
)
def test_a_lone_sentence_is_read_like_any_other(parts, mark):
    text = f"A{''.join(parts)}{mark}".strip()
    assert spoken(text) == spoken(text, pronunciations="unused=unused")


@quick
@given(sentences)
def test_a_segment_is_no_longer_than_asked(text):
    assert all(expected_seconds(item.text) <= 5 + 3 for item in read(text, 5)[1])


@quick
@given(st.sampled_from(list(SENTENCES)), st.text("0123456789٣５.,:-$%°' stx年", max_size=24))
def test_any_digits_can_be_normalized(language, text):
    assert bool(spell_numbers(text, language).strip()) == bool(text.strip())


def calls_of_each_step(text):
    """Counts of function calls, which stand for time and do not depend on the machine's load."""
    segmenter, counts = Segmenter(12, SpeechOptions()), []

    def count(*_):
        counts[-1] += 1

    segmenter.write(text)
    segmenter.end()
    sys.setprofile(count)
    try:
        while not segmenter.finished:
            counts += [0]
            segmenter.next_item()
    finally:
        sys.setprofile(None)
    return counts


@pytest.mark.parametrize(
    ("unit", "length"),
    [("The **old** bridge stood over the river, and we met there at noon.\n", MAX_CHARACTERS), ("word", MAX_CHARACTERS),
     (". ", 8000), ("*a ", 8000), ("[a](", 8000), ("<!-- ", 8000)],
)  # fmt: skip
def test_work_grows_linearly_and_comes_in_short_steps(unit, length):
    short, long = (calls_of_each_step((unit * size)[:size]) for size in (length // 8, length))
    assert sum(long) < 9.2 * sum(short) and max(long) < 50_000
