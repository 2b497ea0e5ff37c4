import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from tests.speech.conftest import seeded
from vox8.errors import InvalidInput
from vox8.settings import SpeechOptions
from vox8.text import MAX_CHARACTERS
from vox8.text.duration import expected_seconds
from vox8.text.language import language_code
from vox8.text.marks import close_sentence
from vox8.text.numbers import spell_numbers
from vox8.text.segmenter import Pause, Segmenter, TextSegment

# Model-written, one for each language of VoxCPM2.
SENTENCES = {
    "ar": "الطقس جميل اليوم، وسنذهب إلى الحديقة معًا؟ ",
    "my": "ဒီနေ့ရာသီဥတုကောင်းတယ်၊ပန်းခြံကိုသွားကြမယ်။",
    "zh": "今天天气很好，我们一起去公园散步吧。",
    "da": "Vejret er godt i dag, så vi går i parken. ",
    "nl": "Het weer is mooi vandaag, dus we gaan naar het park. ",
    "en": "The weather is fine today, so we will walk to the park. ",
    "fi": "Tänään on kaunis sää, joten menemme puistoon. ",
    "fr": "Il a dit : « Allons au parc aujourd'hui ! » ",
    "de": "„Das Wetter ist schön, gehen wir in den Park.“ ",
    "el": "Ο καιρός είναι ωραίος σήμερα, πάμε στο πάρκο. ",
    "he": "מזג האוויר יפה היום, אז נלך לפארק. ",
    "hi": "आज मौसम अच्छा है, इसलिए हम पार्क जाएँगे। ",
    "id": "Cuaca hari ini cerah, jadi kami pergi ke taman. ",
    "it": "Oggi il tempo è bello, quindi andiamo al parco. ",
    "ja": "「今日は天気がいいので、公園へ行きましょう。」",
    "km": "ថ្ងៃនេះអាកាសធាតុល្អ យើងទៅសួនច្បារ។",
    "ko": "오늘 날씨가 좋으니, 공원에 갑시다. ",
    "lo": "ມື້ນີ້ອາກາດດີພວກເຮົາໄປສວນກັນເທາະ ",
    "ms": "Cuaca baik hari ini, jadi kami pergi ke taman. ",
    "no": "Været er fint i dag, så vi går til parken. ",
    "pl": "Dziś jest ładna pogoda, więc idziemy do parku. ",
    "pt": "O tempo está bom hoje, então vamos ao parque. ",
    "ru": "Сегодня хорошая погода, поэтому мы идём в парк. ",
    "es": "¿Hace buen tiempo hoy, y vamos al parque? ",
    "sw": "Hali ya hewa ni nzuri leo, kwa hiyo twende bustanini. ",
    "sv": "Vädret är fint i dag, så vi går till parken. ",
    "fil": "Maganda ang panahon ngayon, kaya pupunta kami sa parke. ",
    "th": "วันนี้อากาศดีมากเราไปเดินเล่นที่สวนกันเถอะ ",
    "tr": "Bugün hava güzel, bu yüzden parka gidiyoruz. ",
    "vi": "Hôm nay trời đẹp, nên chúng tôi đi công viên. ",
}


def polled(script):
    """Each item, or None while it waits, until it has finished."""
    while (item := script.next_item()) is not None or not script.finished:
        yield item


def items_of(text, limit=12, **options):
    script = Segmenter(limit, SpeechOptions(**options))
    script.write(text)
    script.end()
    return list(iter(script.next_item, None))


def spoken(text, limit=12, **options):
    return [item.spoken if isinstance(item, TextSegment) else item.seconds for item in items_of(text, limit, **options)]


def ready(items):
    return [item.spoken for item in iter(items.__next__, None)]


def letters(text):
    return regex.sub(r"[^\p{L}\p{N}]", "", text)


@pytest.mark.parametrize("language", SENTENCES)
def test_each_language_is_cut_between_sentences(language):
    sentence = SENTENCES[language]
    lines = items_of(sentence * 20)
    assert len(lines) > 3
    assert sum(line.text.count(sentence.strip().replace(" !", "!")) for line in lines) == 20
    assert all(1 <= line.seconds <= 12 and close_sentence(line.spoken) == line.spoken for line in lines)


@pytest.mark.parametrize("language", SENTENCES)
def test_text_with_no_punctuation_is_cut_between_characters(language):
    text = regex.sub(r"\p{P}", "", SENTENCES[language]).strip() * 60
    lines = items_of(text)
    assert letters("".join(line.text for line in lines)) == letters(text)
    assert all(line.seconds <= 12 and not regex.match(r"[\p{M}าະ]", line.text) for line in lines)


def test_a_chinese_paragraph_is_read_fifty_characters_at_a_time():
    assert max(len(line.text) for line in items_of(SENTENCES["zh"].replace("。", "，") * 17)) <= 50


def test_a_long_sentence_is_cut_at_a_clause_and_closed():
    assert spoken("When the sun rose over the hills, we left the house", 3) == [
        "When the sun rose over the hills.",
        "we left the house.",
    ]


def test_tiny_fragments_join_a_neighbour():
    assert spoken("Hi . . there . Fine") == ["Hi. there. Fine."]
    assert spoken("One.\n\nA longer paragraph stands here.\n\nAnd another one after it.\n\nEnd.") == [
        "One. A longer paragraph stands here.",
        "And another one after it. End.",
    ]


@pytest.mark.parametrize(
    "unit",
    ["{HH AH0 L OW1}", "{ni3}{hao3}", "[Question-ah]", "[a tag. With, marks]", "1,234.56", "1 000 000", "Dr. Smith",
     "e.g. Paris", "J. R. Tolkien", "z. B. Bonn", "3. Mai", "No. 5", "10:30"],
)  # fmt: skip
def test_a_unit_is_never_cut(unit):
    for words in range(14):
        lines = spoken(f"{'Word ' * words}{unit} {'word ' * 12}", 3)
        assert any(unit in line for line in lines), lines


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("and then we left,", "and then we left."),
        ('He said "go,"', 'He said "go".'),
        ("你好，", "你好。"),
        ("नमस्ते", "नमस्ते।"),
        ("**Bold. Still bold.** And _slanted_, ~~gone~~, `ls`", "Bold. Still bold. And slanted, gone, ls."),
        ("# Title\r\n- Milk\r\n- [x] Eggs\r\n> Quoted", "Title. Milk. Eggs. Quoted."),
        ("# Old Mac\rlines in \x1b[1;32mgreen\x1b[0m", "Old Mac. lines in green."),
        ("See [the docs](https://example.com/a_(b)) ![a cat](cat.png)", "See the docs a cat."),
        ("| a | b |\n|---|:-:|\n| 1 | 2 |", "a, b. 1, 2."),
        ("Run:\n```bash\nmake\n```\nDone", "Run. make. Done."),
        ("Hi 😀 there 👨‍👩‍👧 👍🏽 🇩🇪!", "Hi there!"),
        ("\ufeffsoft\u00adly\x00 <|audio_start|>said", "softly said."),
        ("if a < 3 and 2 * 3 > b_c then #1 [laughing]", "if a < 3 and 2 * 3 > b_c then #1 [laughing]."),
        (
            "A line that was wrapped by the editor at\nColumn forty",
            "A line that was wrapped by the editor at Column forty.",
        ),
    ],
)
def test_what_the_model_is_given(text, expected):
    assert spoken(text) == [expected]


@pytest.mark.parametrize(
    ("text", "description", "expected"),
    [
        ("(happy)Good morning.", "happy", "Good morning."),
        (" （年轻女性）你好。", "年轻女性", "你好。"),
        ("(A man. Old (very), calm) Hello.", "A man. Old very, calm", "Hello."),
        ("(1) Mix the flour.", "", "1, Mix the flour."),
        ("(Nothing follows.)", "", "Nothing follows."),
    ],
)
def test_a_leading_parenthesis(text, description, expected):
    for size in (1, len(text)):
        script = Segmenter(12, SpeechOptions())
        items, lines = polled(script), []
        for start in range(0, len(text), size):
            script.write(text[start : start + size])
            lines += ready(items)
        script.end()
        assert (lines + [line.spoken for line in items], script.style) == ([expected], description)


def test_a_later_segment_never_opens_like_a_description():
    assert spoken("This is the first sentence here. (He lied) and then he left.", 3)[1] == "He lied, and then he left."


def test_pauses():
    text = "One. [pause:2s] Two [Pause 300ms][pause=1,5] three [pause] [pause for effect] four"
    assert spoken(text) == ["One.", 2, "Two.", 0.3, 1.5, "three.", 0.5, "[pause for effect] four."]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("word " * 5000 + "[pause:soon]", "cannot read the pause"),
        ("[pause:-1s]", "cannot read the pause"),
        ("[pause:61s]", "longer than 60 s"),
        ("[pause:60s]" * 61, "add up"),
        ("a" * (MAX_CHARACTERS + 1), "longer than 200,000"),
        ("half \ud83d", "not valid Unicode"),
    ],
    ids=range(6),
)
def test_bad_text_is_refused_when_it_is_written(text, message):
    with pytest.raises(InvalidInput, match=message):
        Segmenter(12, SpeechOptions()).write(text)


def test_sentences_are_released_as_they_are_finished():
    script = Segmenter(12, SpeechOptions())
    items, released = polled(script), []
    for fragment in ("Ask Dr", ".", " Smith for 3", ".", "5 ml", ".", " Then", " rest"):
        script.write(fragment)
        released.append(ready(items))
    assert released == [[]] * 6 + [["Ask Dr. Smith for 3.5 ml."], []]
    script.flush()
    assert ready(items) == ["Then rest."]


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("", "Tengo 25 años.", "Tengo veinticinco años."),
        ("", "Ich habe 3 Äpfel für 2,05 €.", "Ich habe drei Äpfel für zwei Komma null fünf €."),
        ("", "У меня 5 книг.", "У меня пять книг."),
        ("", "100円です", "百円です。"),
        ("", "사과 3개 주세요.", "사과 3개 주세요."),
        ("", "I have 2345 apples 😀", "I have two thousand three hundred forty-five apples."),
        ("", "Meet 李 at 5.", "Meet 李 at five."),
        ("zh-CN", "{ni3}{hao3}2024年有105个", "{ni3}{hao3}二〇二四年有一百零五个。"),
        ("English", "(A 30-year-old man) {HH AH0} [tag 2] 2", "{HH AH0} [tag 2] two."),
        ("en", "$1,200.56 or £1", "one thousand two hundred dollars and fifty-six cents or one pound."),
        ("en", "-0.5°C, 80% at 7:05 PM", "minus zero point five degrees Celsius, eighty percent at seven oh five PM."),
        ("en", "the 21st, in 1999", "the twenty-first, in nineteen ninety-nine."),
        ("en", "x² B12 v1.2 3/4 007 555-1234", "x² B12 v1.2 3/4 007 555-1234."),
        ("de", "am 3. Mai", "am 3. Mai."),
        ("tlh", "wa' 5", "wa' 5."),
    ],
)
def test_normalize(language, text, expected):
    assert spoken(text, language=language_code(language), normalize=True) == [expected]


def test_numbers_stay_unless_asked():
    assert spoken("I have 25 apples.") == ["I have 25 apples."]


@seeded
@given(st.sampled_from(list(SENTENCES)), st.text("0123456789٣５.,:-$%° stx", max_size=24))
def test_any_digits_can_be_normalized(language, text):
    assert bool(spell_numbers(text, language).strip()) == bool(text.strip())


PIECES = [*"abZ9好の.,!?。，…\"'()（）{}[]*_#|-\n\r\t 😀ก", " ", " ", ". ", "\n\n", "Dr.", "word", "[pause:1s]", " »"]
texts = st.lists(st.tuples(st.sampled_from(PIECES), st.sampled_from([1] * 8 + [3, 40, 900])), max_size=40).map(
    lambda runs: "".join(piece * (count if "pause" not in piece else 1) for piece, count in runs)
)


@seeded
@given(texts, st.sampled_from([2, 5, 12]), st.sampled_from([1, 7, 500, 10**6]))
def test_no_word_is_lost_or_repeated_however_the_text_arrives(text, limit, size):
    script = Segmenter(limit, SpeechOptions())
    items, got = polled(script), []
    size = max(size, len(text) // 200)
    for start in range(0, len(text), size):
        script.write(text[start : start + size])
        got += iter(items.__next__, None)
    script.end()
    got += items
    lines = [item for item in got if isinstance(item, TextSegment)]
    said = script.style + "".join(getattr(item, "spoken", "pause1s" * (item.seconds == 1)) for item in got)
        "pause1s" * (item.seconds == 1) if isinstance(item, Pause) else item.spoken for item in got
    )
    if "](" not in text:  # A link's target is not spoken.
        assert letters(said) == letters(text)
    assert not any(line.last for line in lines[:-1])
    for line in lines:
        assert not line.spoken.startswith(("(", "（")) and close_sentence(line.spoken) == line.spoken
        assert expected_seconds(line.text) <= limit + 1 or regex.search(r"[\[{(（9]|Dr\.|[abZ]\.", line.text)


@seeded
@given(st.text(max_size=200), st.booleans())
def test_any_text_is_spoken_or_refused(text, normalize):
    try:
        lines = items_of(text, 2, normalize=normalize)
    except InvalidInput:
        assert "pause" in text.lower()
    else:
        assert all(letters(line.spoken) for line in lines if isinstance(line, TextSegment))
