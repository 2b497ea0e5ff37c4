import random
import struct

import pytest

from tests.book.epubs import epub, page, picture
from vox8.book import epub as epub_module
from vox8.book.reader import read_book
from vox8.errors import InvalidInput


def outline(path):
    return [(chapter.title, [block.text for block in chapter.blocks]) for chapter in read_book(path).chapters]


def words(path):
    return [text for _, texts in outline(path) for text in texts]


def written(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


@pytest.mark.parametrize("version", [2, 3])
def test_an_epub_is_read_in_spine_order_with_the_titles_of_its_contents(tmp_path, version):
    pages = {
        "z.xhtml": "<p>For my cat.</p>",
        "y%20y.xhtml": '<h1>I</h1><p>One.<a id="two"/></p><h1>II</h1><p>Two.</p>',
        "x.xhtml": "<p>Two goes on.</p>",
        "plate.xhtml": '<img src="cover.png" alt="A plate"/>',
        "w.xhtml": "<p>Three.</p>",
        "notes.xhtml": "<p>A note.</p>",
        "v.xhtml": "<h2>Not <em>listed</em></h2><p>Four.</p>",
    }
    contents = [("y%20y.xhtml", "Part 1"), ("y%20y.xhtml", "A & B"), ("y%20y.xhtml#two", "二"), ("plate.xhtml", "C")]
    path = epub(tmp_path / "a.epub", pages, contents, version, not_linear=["notes.xhtml"])
    assert outline(path) == [
        ("The Garden", ["For my cat."]),
        ("A & B", ["I", "One."]),
        ("二", ["II", "Two.", "Two goes on."]),
        ("C", ["Three."]),
        ("Not listed", ["Not listed", "Four."]),
    ]
    book = read_book(path)
    assert (book.title, book.author, book.language, book.cover.data) == ("The Garden", "Zoë Author", "en-GB", picture())


def test_without_contents_the_headings_make_the_chapters_or_else_the_pages(tmp_path):
    body = "<h1>Garden</h1><h2>Dawn</h2><p>One.</p><h3>Later</h3><p>Two.</p><h2>Dusk</h2><p>Three.</p>"
    assert [title for title, _ in outline(epub(tmp_path / "a.epub", {"a.xhtml": body}))] == ["Dawn", "Dusk"]
    bare = epub(tmp_path / "b.epub", {"a.xhtml": "<p>One.</p>", "b.xhtml": "<p>Two.</p>"})
    assert outline(bare) == [("The Garden", ["One."]), ("Section 2", ["Two."])]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ('<p>The ri<span epub:type="pagebreak" id="p7">7</span>ver ran.</p>', "The river ran."),
        ('<p>The river <span role="doc-pagebreak">7</span> ran.</p>', "The river ran."),
        ('<p>The river <span class="pagenum">[Pg 7]</span>ran.</p>', "The river ran."),
        ('<p>It ran,<span class="lnum">10</span> and<b class="x page-no">[p. xii]</b> on.</p>', "It ran, and on."),
        ('<p class="page">In <span class="number">1920</span>.</p>', "In 1920."),
        ('<p>It ran.</p><section epub:type="index"><h1>Index</h1><p>River, 7</p></section>', "It ran."),
        ('<p>It ran.<a epub:type="noteref" href="#n">1</a></p><aside epub:type="footnote">Far.</aside>', "It ran."),
        (
            '<p>It<sup><a href="n.html#n">12</a></sup> ran<a href="#n"><sup>b</sup></a>.<a href="#n">[3]</a></p>',
            "It ran.",
        ),
        ("<p>It ran<sup>*</sup> on the 2<sup>nd</sup>, 5 m<sup>2</sup>.</p>", "It ran on the 2nd, 5 m2."),
        ('<p>See page <a href="#p">12</a>, <a href="https://example.org">here</a>.</p>', "See page 12, here."),
        ('<h2>Contents</h2><p><a href="b.xhtml">Dawn</a> 12</p><nav>Up</nav><p>It ran.</p>', "It ran."),
        ("<p><ruby>山<rp>(</rp><rt>やま</rt><rp>)</rp></ruby>路</p><script>x()</script><p hidden=''>No.</p>", "山路"),
        ("<p><b>T</b>he ri&#173;ver\n  ran<!-- no --> on<br/>and on.</p>", "The river ran on\nand on."),
        ("<p>Caf&eacute;&nbsp;AT&T<br><script src='a'/>ran <i>on</p>", "Café AT&T\nran on"),  # not XML
        ("<table><tr><td>One</td><td>two</td></tr></table>", "One two"),
    ],
)
def test_only_what_a_narrator_reads_is_kept(tmp_path, body, expected):
    assert words(epub(tmp_path / "a.epub", {"a.xhtml": body})) == [expected]


@pytest.mark.parametrize("encoding", ["utf-16", "iso-8859-1"])
@pytest.mark.parametrize("body", ["<p>Café.</p>", "<p>Café.<br>"])
def test_a_page_is_read_in_the_encoding_that_it_declares(tmp_path, encoding, body):
    data = page(body).replace('"1.0"', f'"1.0" encoding="{encoding}"').encode(encoding)
    assert words(epub(tmp_path / "a.epub", {"a.xhtml": ""}, files={"OPS/a.xhtml": data})) == ["Café."]


def test_nothing_in_a_book_opens_another_file(tmp_path):
    secret = written(tmp_path, "secret.xhtml", "<p>secret</p>")
    dtd = written(tmp_path, "secret.dtd", '<!ENTITY b "secret">')
    doctype = f'<!DOCTYPE html SYSTEM "{dtd.as_uri()}" [<!ENTITY a SYSTEM "{secret.as_uri()}"><!ENTITY c "here">]>'
    include = f'<include xmlns="http://www.w3.org/2001/XInclude" href="{secret}"/><iframe src="{secret}"/>'
    files = {"OPS/a.xhtml": page(f"<p>Only &a;&b;&c;&hellip;</p>{include}", doctype)}
    assert words(epub(tmp_path / "a.epub", {"a.xhtml": ""}, files=files)) == ["Only here…"]
    for href in (str(secret), "../secret.xhtml", secret.as_uri()):
        with pytest.raises(InvalidInput, match="is not in it"):
            read_book(epub(tmp_path / "a.epub", {href: ""}, files={f"OPS/{href}": None}))
    markdown = written(tmp_path, "a.md", f'![x]({secret})<iframe src="{secret}"></iframe>\n\nOnly here.')
    assert words(markdown) == ["Only here."]


def test_entities_that_multiply_are_not_expanded(tmp_path):
    entities = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    files = {"OPS/a.xhtml": page("<p>One &e12;</p>", f"<!DOCTYPE html [{entities}]>")}
    assert len("".join(words(epub(tmp_path / "a.epub", {"a.xhtml": ""}, files=files)))) < 2000


def encrypting(name):
    return f'<encryption><EncryptedData><CipherReference URI="{name}"/></EncryptedData></encryption>'


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"META-INF/encryption.xml": encrypting("OPS/a.xhtml")}, "protected by DRM"),
        ({"META-INF/container.xml": None}, "not an EPUB"),
        ({"OPS/book.opf": "\0\1"}, "'OPS/book.opf' is not XML"),
        ({"OPS/a.xhtml": None}, "'OPS/a.xhtml' is not in it"),
        ({"OPS/a.xhtml": random.Random(1).randbytes(999)}, "is not text"),
        ({"OPS/a.xhtml": page("<div>" * 3000 + "Deep." + "</div>" * 3000)}, "cannot be read to its end"),
        ({"OPS/a.xhtml": page('<img src="cover.png"/>')}, "no text to speak"),
        ({"OPS/a.xhtml": " " * (2 << 20)}, "its text unpacks to more than 1 MiB"),
        ({"OPS/film.mp4": bytes(5 << 20)}, "it unpacks to more than 4 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_book_that_cannot_be_read_is_refused_with_the_cause(tmp_path, monkeypatch, files, message):
    monkeypatch.setattr(epub_module, "MAX_TEXT_BYTES", 1 << 20)
    monkeypatch.setattr(epub_module, "MAX_UNPACKED_BYTES", 4 << 20)
    with pytest.raises(InvalidInput, match=message):
        read_book(epub(tmp_path / "a.epub", {"a.xhtml": "<p>One.</p>"}, files=files))


def test_obfuscated_fonts_and_a_cover_that_players_cannot_show_do_not_stop_a_book(tmp_path):
    files = {"META-INF/encryption.xml": encrypting("OPS/a.otf"), "OPS/a.otf": b"x", "OPS/cover.png": b"<svg/>"}
    book = read_book(epub(tmp_path / "a.epub", {"a.xhtml": "<p>One.</p>"}, files=files))
    assert book.cover is None
    assert "the cover is left out" in book.notes[0]


def test_a_file_that_hides_its_true_size_is_damaged(tmp_path):
    path = epub(tmp_path / "a.epub", {"a.xhtml": " " * 123_000})
    path.write_bytes(path.read_bytes().replace(struct.pack("<I", len(page(" " * 123_000))), struct.pack("<I", 10)))
    with pytest.raises(InvalidInput, match="damaged"):
        read_book(path)


def test_a_damaged_epub_is_read_or_refused_and_never_crashes(tmp_path):
    whole, draw = (
        epub(tmp_path / "a.epub", {"a.xhtml": "<p>One.</p>"}, [("a.xhtml", "A")]).read_bytes(),
        random.Random(1),
    )
    refused = 0
    for _ in range(300):
        data = bytearray(whole[: draw.choice([len(whole), len(whole), draw.randrange(1, len(whole))])])
        data[draw.randrange(len(data))] = draw.randrange(256)
        (tmp_path / "a.epub").write_bytes(data)
        try:
            assert words(tmp_path / "a.epub")[-1] == "One."
        except InvalidInput:
            refused += 1
    assert 100 < refused < 300


GUTENBERG = """The Project Gutenberg eBook of The Garden

Title: The Garden,
       or a Story
Author: Zoë Author
Language: English

*** START OF THE PROJECT GUTENBERG EBOOK THE GARDEN ***

Produced by volunteers

[Illustration: The gate,
at dawn]

Contents

 CHAPTER I.     Dawn
 CHAPTER II.    The long day
 Chapter Twenty-One


CHAPTER I.
Dawn

The river _ran_ over[1] the
stones, as it did in
Chapter 2 of the other book.

[Footnote 1: Or [so] they say.]

Part two was better.

       *       *       *

CHAPTER II. The long day

It [Pg 7]rained.

Chapter Twenty-One
It stopped, and
the sun came out.

EPILOGUE

The end.

*** END OF THE PROJECT GUTENBERG EBOOK THE GARDEN ***

Section 1. General Terms of Use
"""


@pytest.mark.parametrize(
    "text", [GUTENBERG, "\ufeff" + GUTENBERG.replace("\n", " \r\n").replace(" ", "\xa0")], ids=["tidy", "untidy"]
)
def test_plain_text_as_project_gutenberg_has_it(tmp_path, text):
    path = written(tmp_path, "a.txt", text)
    river = "The river ran over the stones, as it did in Chapter 2 of the other book."
    assert outline(path) == [
        ("CHAPTER I. Dawn", ["CHAPTER I.\nDawn", river, "Part two was better.", "*       *       *"]),
        ("CHAPTER II. The long day", ["CHAPTER II. The long day", "It rained."]),
        ("Chapter Twenty-One", ["Chapter Twenty-One", "It stopped, and the sun came out."]),
        ("EPILOGUE", ["EPILOGUE", "The end."]),
    ]
    book = read_book(path)
    assert (book.title, book.author, book.language) == ("The Garden, or a Story", "Zoë Author", "English")


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        ("I.\n\nOne.\n\nII. THE RIVER\n\nI\nran.", ["I.", "II. THE RIVER"]),
        ("第一章 早晨\n天亮了。\n第二章 夜晚\n天黑了。\n第三章说过，天会亮。", ["第一章 早晨", "第二章 夜晚"]),
        ("Chapter 1\nOne.\nChapter 2\nTwo.", ["Chapter 1", "Chapter 2"]),
        (
            "PART I\n\nChapter 1\n\nOne.\n\nPART II\n\nChapter 1\n\nTwo.\n\nChapter 2\n\nThree.",
            ["Chapter 1"] * 2 + ["Chapter 2"],
        ),
        ("Erstes Kapitel\n\nEins.\n\nKapitel 2\n\nZwei.", ["Erstes Kapitel", "Kapitel 2"]),
        ("No headings.\n\nAt all.", ["a"]),
    ],
)
def test_headings_in_plain_text(tmp_path, text, titles):
    assert [title for title, _ in outline(written(tmp_path, "a.txt", text))] == titles


def laid_out(*sections):
    """As Project Gutenberg does it: four blank lines before each section. `|` parts its paragraphs."""
    return "\n\n\n\n\n".join(sections).replace("|", "\n\n")


PROSE = "It was late, and the river ran\nover the stones."


@pytest.mark.parametrize(
    ("sections", "titles"),
    [
        (["I. The River|+", "2. The Long Day|+"], ["I. The River", "2. The Long Day"]),
        (["TALE I. DAWN|I.|+|II.|+", "TALE II. DUSK|+"], ["TALE I. DAWN", "TALE II. DUSK"]),
        (["PART I|I.|+|II.|+", "PART II|I.|+"], ["PART I I.", "II.", "PART II I."]),
        (["1|The Old Mill|+", "2|“Tom!”|+", "CHAPTER 3|AT SEA.|+"], ["1 The Old Mill", "2", "CHAPTER 3 AT SEA."]),
        (["Garden|by Zoë", "THE DOOR|+|A SIGN|+", "The Last Night|+", "THE END"], ["a", "THE DOOR", "The Last Night"]),
        (["+", "THE DOOR|+|[Illustration]|[Illustration]|A SIGN|+", "DUSK|+"], ["a", "THE DOOR", "DUSK"]),
        (["Chapter 1|+", "A LETTER|+", "Chapter 2|+", "1914. It was over."], ["Chapter 1", "Chapter 2"]),
        (["+", "Henry V. was dead.|+", "I. said the Duke.|+"], ["a"]),
    ],
)
def test_headings_that_are_set_off_by_blank_lines(tmp_path, sections, titles):
    path = written(tmp_path, "a.txt", laid_out(*sections).replace("+", PROSE))
    assert [title for title, _ in outline(path)] == titles
    assert words(path).count(PROSE.replace("\n", " ")) == "".join(sections).count("+")


@pytest.mark.parametrize(
    ("front", "kept"),
    [
        ("CONTENTS|PART ONE\nAt Home|1. DAWN . . . . 11\n2. NOON . . . . 17|PART TWO|3. DUSK . . . . 24", []),
        ("Contents.|CHAPTER I\n     Page|Dawn   1|CHAPTER II|The long day   14", []),
        ("CONTENTS|CHAPTER I. We rise.--The mill and\nits miller.|CHAPTER II. Noon.", []),
        ("LIST OF ILLUSTRATIONS|" + "The Mill|" * 12 + "It was a trap.", []),
        ("  I. Dawn\n II. Noon\nIII. Dusk", []),
        ("1. Flour\n2. Eggs\n3. Milk", ["1. Flour 2. Eggs 3. Milk"]),
        ("CONTENTS|Dawn|For my mother, who\nread it first.", ["Dawn", "For my mother, who read it first."]),
    ],
)
def test_tables_before_the_first_chapter_are_left_out_and_prose_never(tmp_path, front, kept):
    headings = [f"CHAPTER {number}. {title}" for number, title in (("I", "DAWN"), ("II", "NOON"), ("III", "DUSK"))]
    text = laid_out("Garden", front, *(f"{heading}|One.|Two.|Three." for heading in headings))
    assert outline(written(tmp_path, "a.txt", text)) == [
        ("a", ["Garden", *kept]),
        *((heading, [heading, "One.", "Two.", "Three."]) for heading in headings),
    ]


def test_markdown(tmp_path):
    text = (
        "---\ntitle: 1984\nauthor: [One, Two]\n---\n# Garden\n\n- [Dawn](#dawn)\n\n## Dawn {#dawn}\n\n"
        "The *river*[^a]\n[ran](https://example.org). ![A map](map.png)\n\n[^a]: Far.\n\n"
        "```\n# no heading\n```\n\nDusk\n----\n\nIt slept. [pause:1s]\n"
    )
    path = written(tmp_path, "a.md", text)
    assert outline(path) == [
        ("Dawn", ["Garden", "Dawn", "The river ran.", "# no heading"]),
        ("Dusk", ["Dusk", "It slept. [pause:1s]"]),
    ]
    assert (read_book(path).title, read_book(path).author) == ("1984", "One, Two")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.pdf", b"%PDF", "convert it"),
        ("a.txt", "Café".encode("latin-1"), "not UTF-8"),
        ("a.txt", "One".encode("utf-16-le"), "not UTF-8"),
        ("a.md", b"", "no text"),
        ("a.epub", b"<html>Please log in</html>", "damaged"),
    ],
)
def test_other_files_are_refused(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InvalidInput, match=message):
        read_book(tmp_path / name)


def test_a_folder_is_refused_as_one(tmp_path):
    with pytest.raises(InvalidInput, match="is a folder"):
        read_book(tmp_path)
