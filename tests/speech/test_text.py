import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from tests.speech.conftest import seeded
from tests.speech.reading import read, spoken
from vox8.errors import InvalidInput
from vox8.settings import SpeechOptions
from vox8.text import MAX_CHARACTERS
from vox8.text.marks import close_sentence, is_speakable
from vox8.text.segmenter import Segmenter, TextSegment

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


def items_of(text, limit=12, **options):
    return read(text, limit, **options)[1]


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
        ("**Bold. Still bold.** And _slanted_, ~~gone~~, `ls`", "Bold. Still bold. And slanted, ls."),
        ("- Milk\r\n- Eggs\r\n> Quoted", "Milk. Eggs. Quoted."),
        ("- Old Mac\r- lines in \x1b[1;32mgreen\x1b[0m", "Old Mac. lines in green."),
        ("See [the docs](https://example.com/a_(b)) ![a cat](cat.png)", "See the docs a cat."),
        ("| a | b |\n|---|:-:|\n| 1 | 2 |", "a, b. 1, 2."),
        ("Run:\n```bash\nmake\n```\nDone", "Run: Done."),
        ("Hi 😀 there 👨‍👩‍👧 👍🏽 🇩🇪!", "Hi there!"),
        ("\ufeffsoft\u00adly\x07 <|audio_start|>said", "softly said."),
        ("if a < 3 and 2 * 3 > b_c then #1 [laughing]", "if a < 3 and 2 * 3 > b_c then #1 [laughing]."),
        (
            "A line that was wrapped by the editor at\nColumn forty",
            "A line that was wrapped by the editor at Column forty.",
        ),
    ],
)
def test_what_the_model_is_given(text, expected):
    assert spoken(text) == [expected]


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
        ("H\0i\0", "NUL"),
        ("half \ud83d", "not valid Unicode"),
    ],
    ids=range(7),
)
def test_bad_text_is_refused_when_it_is_written(text, message):
    with pytest.raises(InvalidInput, match=message):
        Segmenter(12, SpeechOptions()).write(text)


def test_pauses_that_markup_hides_count_too():
    with pytest.raises(InvalidInput, match="add up"):
        spoken("&#91;pause:60s] " * 61)


def test_flush_speaks_an_unfinished_sentence():
    segmenter = Segmenter(12, SpeechOptions())
    segmenter.write("Then **rest")
    assert not list(segmenter.ready())
    segmenter.write("** now")
    segmenter.flush()
    assert [item.spoken for item in segmenter.ready()] == ["Then rest now."]


def test_numbers_stay_unless_asked():
    assert spoken("I have 25 apples.") == ["I have 25 apples."]


@seeded
@given(st.text(max_size=200), st.booleans())
def test_any_text_is_spoken_or_refused(text, normalize):
    try:
        lines = items_of(text, 2, normalize=normalize)
    except InvalidInput:
        assert "pause" in text.lower() or "\0" in text
    else:
        assert all(is_speakable(line.spoken) for line in lines if isinstance(line, TextSegment))
