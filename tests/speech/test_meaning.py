"""No word, sign or sentence is lost or invented. The texts are model-written."""

import time

import pytest

from tests.speech.reading import read, said, spoken, words
from vox8.errors import InvalidInput
from vox8.settings import SpeechOptions
from vox8.text import segmenter as segmenter_module
from vox8.text.segmenter import Segmenter, Wait
from vox8.text.styles import names_speaker


def check(text, expected, **options):
    assert said(text, **options) == expected
    assert words(said(list(text), **options)) == words(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(Do not take with alcohol.) Take one tablet daily.", "Do not take with alcohol. Take one tablet daily."),
        ("(Reuters) - The weather is sunny.", "Reuters - The weather is sunny."),
        ("(dpa) Der Kanzler reist ab.", "dpa, Der Kanzler reist ab."),
        ("（一）总则。", "一，总则。"),
        ("（株）トヨタは", "株，トヨタは。"),
        ("(II) Second part.", "II, Second part."),
        ("(1) Mix the flour.", "1, Mix the flour."),
        ("(Adult) $5", "Adult, $5."),
        ("(Women only) Enter.", "Women only, Enter."),
        ("(A woman screams) Help!", "A woman screams, Help!"),
        ("(Happy birthday) John", "Happy birthday, John."),
        ("(Young, 2004) argues", "Young, 2004, argues."),
        ("(Lower your voice.)Go.", "Lower your voice.Go."),
        ("(cheerful)", "cheerful."),
        ("(Voice of America) Rain.", "Voice of America, Rain."),
        ("(flüsternd) Komm her.", "flüsternd, Komm her."),
        ("(x+1)(x-1) = 0", "… (x+1)(x-1) = 0."),
        ("(a-b)/2", "… (a-b)/2."),
    ],
)
def test_an_aside_is_spoken(text, expected):
    check(text, expected)
    assert not read(text)[0].style


@pytest.mark.parametrize(
    ("opening", "style", "designs"),
    [
        ("(laughs) ", "laughs", False),
        ("(cheerful) ", "cheerful", False),
        ("<think>Hm.</think>\n(slightly faster, happy tone)", "slightly faster, happy tone", False),
        ("(a woman)", "a woman", True),
        ("(An old man, slow) ", "An old man, slow", True),
        ("(A gruff pirate captain with a raspy voice) ", "A gruff pirate captain with a raspy voice", True),
        ("(A man. Old (very), calm) ", "A man. Old very, calm", True),
        (" （年轻女性，温柔甜美）", "年轻女性，温柔甜美", True),
    ],
)
def test_a_style_is_not(opening, style, designs):
    for text in (f"{opening}Hello.", list(f"{opening}Hello.")):
        segmenter, (item,) = read(text)
        assert (segmenter.style, item.style, item.spoken, names_speaker(style)) == (style, style, "Hello.", designs)


@pytest.mark.parametrize(
    "text",
    ["x = 2**3", "5*-3", "2*x + a*b", "x**2 + y**2", "Dial *67 for the 5* hotel", "grade A*", "Lehrer*in, Schüler*in",
     "My blood type is O-", "P(A|B)", "handlers[0](event.data)", "a[i][j]", "_admin_@x.org", r"C:\Users\_tmp\.config",
     "*.txt and **/*.py", "__init__.py", "List<String>", "a<b and c>d",
     "if a<b>c", "Use the <div> element", "|x| = 5", "#1 & more",
     "said `one' and `two'", "https://x.org/_a_/b", ">= 5", "# of items", "System.Console.Write"],
)  # fmt: skip
def test_a_mark_that_carries_meaning_stays(text):
    check(text, f"{text}.")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("面积=长*宽*高", "面积=长*宽*高。"),
        ("Dose:\n>5 mg is toxic", "Dose: >5 mg is toxic."),
        ("Balance:\n- $500\n+ $20", "Balance: - $500. + $20."),
        ("You need:\n- 2 eggs\n- salt", "You need: 2 eggs. salt."),
        ("10<sup>3</sup> on the 1<sup>st</sup>", "10³ on the 1st."),
        ("un<b>believ</b>able, un**believ**able", "unbelievable, unbelievable."),
        ("这是**重点：**内容", "这是重点：内容。"),
        ("Meet on ~~Monday~~ Tuesday.", "Meet on Tuesday."),
        ("Gluten free: ✅ Nut free: ❌", "Gluten free: yes, Nut free: no."),
        ("Das ist ohne Nüsse: ❌", "Das ist ohne Nüsse: nein."),
        ("|Dish|Vegan|\n|-|-|\n|Soup|✅|\n|Pie|❌|", "Dish, Vegan. Soup, yes. Pie, no."),
        ("- [x] rent\n- [ ] call", "done: rent. not done: call."),
        ("I ❤️ New York. Thanks ❤️", "I love New York. Thanks."),
        ("All done ✅\n\nМолоко: ❌ Это плохо", "All done. Молоко: нет, Это плохо."),
        ("Status: 🟢", "Status: green."),
        ("우리는 오늘 공원에\n갔습니다.", "우리는 오늘 공원에 갔습니다."),
        ("2 ✖ 3", "2 × 3."),
        ("🈚料", "無料。"),
        ("✅ Done! 🎉 1️⃣ Rating: ⭐⭐⭐", "Done! 1 Rating: 3 stars."),
        ("Press [Pause] to stop.", "Press Pause to stop."),
        ("<think>A *plan*.\n\nGo.</think>Hi <!-- a\nb --> there.", "Hi there."),
        ("Hi.\n<think>cut short", "Hi."),
        ("The `<think>` tag, or <think> alone.", "The <think> tag, or <think> alone."),
        ("---\ntitle: A\ntags:\n  - b\n---\nText.", "Text."),
        ("<div>Salt &amp; pepper</div><p>Oil</p><script>x()</script>", "Salt & pepper. Oil."),
        ("*smiles warmly* Hello! She *smiles* a lot. *nods*", "Hello! She smiles a lot."),
        ("Run this.\n```py\nx = 1\n\n```\nThen `a*b*c`.", "Run this. Then a*b*c."),
        (
            "[![A cat](c.png)](https://x.org), [the docs][1] and more[^1]\n\n[1]: https://x.org",
            "A cat, the docs and more.",
        ),
        ("Read on.\n\n[the user guide]: https://x.org/guide", "Read on."),
        ("- ## Linux\n- # of cores", "Linux. # of cores."),
        ('Er fragt: "Warum?" Sagt der alte\nMann: "Darum."', 'Er fragt: "Warum?" Sagt der alte Mann: "Darum."'),
        ("> One **two\n> three**\n> 4 five", "One two three 4 five."),
        ("Shopping list\nBuy milk\nCall Anna", "Shopping list. Buy milk. Call Anna."),
        ("Then we met\nAnna at the gate.", "Then we met Anna at the gate."),
        ("…we all met at gate\n12. It was cold.", "…we all met at gate 12. It was cold."),
        ("Er ging in das\nHaus", "Er ging in das Haus."),
        ("我们今天去北\n京大学", "我们今天去北京大学。"),
        ("morn-\ning, morn\u00ad\r\ning, Bundes-\nregierung", "morning, morning, Bundesregierung."),
        ("a drive-\nthrough, Ein-\nund Ausgang, 10-\n20", "a drive-through, Ein- und Ausgang, 10-20."),
        ("Milk\nEggs\nBread", "Milk. Eggs. Bread."),
        ("The Long Way Back Home\nIt began on a cold day.\n", "The Long Way Back Home It began on a cold day."),
        (
            "The Long Way Back Home\nIt began on a cold day in May.",
            "The Long Way Back Home. It began on a cold day in May.",
        ),
        ("Name: Jonathan Smith\nDate of birth: 1 May", "Name: Jonathan Smith. Date of birth: 1 May."),
        ("姓名：张三\n年龄：三十", "姓名：张三。年龄：三十。"),
        (
            "These are the things that you will need for it\n- a tent\n- a stove",
            "These are the things that you will need for it. a tent. a stove.",
        ),
        ("Some text with no full stop\n# Title\nMore.", "Some text with no full stop. Title. More."),
        ("- ```\n  x\n  ```\n1. ```sh\n   y\n   ```\nAfter.", "After."),
        ("> [!NOTE]\n> It is hot.", "NOTE: It is hot."),
        ("a ~~b~~~ c", "a c."),
        ("<button>OK</button> <![CDATA[a < b, c > d]]>", "OK a < b, c > d."),
        ("*looks good* to me. *Takes a deep breath* **smiles**", "looks good to me. smiles."),
        ("点击[pause]按钮", "点击pause按钮。"),
        (
            "I need a ☕ and the ⚙️ menu, made with ❤️ in Bonn",
            "I need a hot beverage and the menu, made with love in Bonn.",
        ),
        ("Thanks for stopping by 🎉", "Thanks for stopping by."),
        ("🚫 smoking\n⛔ Do not enter", "no: smoking. Do not enter."),
        ("Price ⬇️ 5%, low: ➖5, only 💲20", "Price ↓ 5%, low: −5, only $20."),
        ("Rated ★★★☆☆ by us", "Rated 3 stars by us."),
        ("Hello world.Please listen", "Hello world. Please listen."),
    ],
)
def test_what_is_spoken(text, expected):
    check(text, expected)


@pytest.mark.parametrize(
    ("options", "text", "expected"),
    [
        ({"code_blocks": "read"}, "```\n# x = a*b*c\n```", "# x = a*b*c."),
        ({"actions": "read"}, "*smiles warmly* Hello!", "smiles warmly Hello!"),
        ({"text_format": "plain"}, "# **A** <b> [pause:x] [voice:y] 😀 z-,", "# **A** <b> [pause:x] [voice:y] 😀 z-,."),
        ({"text_format": "plain"}, "(a woman)Hi.", "… (a woman)Hi."),
        ({"text_format": "markdown"}, ">5 mg\n\n- $500 a*b*c", "5 mg. $500 abc."),
        ({"text_format": "ssml"}, "# *a* <x:y>b</x:y> &lt; c", "# *a* b < c."),
    ],
)
def test_the_options_for_markup(options, text, expected):
    check(text, expected, **options)


def test_skipped_code_is_noted():
    assert "code_blocks" in read("```\nx\n```")[0].notes[0]


@pytest.mark.parametrize("text_format", ["auto", "ssml"])
def test_ssml(text_format):
    text = (
        '<?xml version="1.0"?><speak>Wait <break time="1.5s"/> <sub alias="the web, yes">WWW</sub> is '
        '<say-as interpret-as="characters">ABC</say-as> <my:tag>now</my:tag>.</speak>'
    )
    assert spoken(text, text_format=text_format) == ["Wait.", 1.5, "the web, yes is A B C now."]
    assert read(text, text_format=text_format)[1][-1].text == "WWW is ABC now."
    with pytest.raises(InvalidInput, match="cannot read the pause"):
        Segmenter(12, SpeechOptions(text_format=text_format)).write('<break time="soon"/>')


@pytest.mark.parametrize("rule", ["* * *", "---", "<hr>"])
def test_a_heading_stands_alone_and_a_rule_is_a_longer_pause(rule):
    items = read(f"# Chapter one\n\nIt began.\n\n{rule}\n\nLater.")[1]
    assert [(item.spoken, item.ending) for item in items[:2]] == [
        ("Chapter one.", "paragraph"),
        ("It began.", "section"),
    ]


def released(*fragments, **options):
    segmenter, each = Segmenter(12, SpeechOptions(**options)), []
    for fragment in fragments:
        segmenter.write(fragment)
        each.append(" ".join(item.spoken for item in segmenter.ready()))
    return each


@pytest.mark.parametrize(
    "text", ["The test is 10. ", "So do I. ", "Choose plan B. ", "你好世界。", "Hello world! ", "Dial *67. ", "Sure!\n"]
)
def test_a_sentence_that_is_surely_over_is_spoken_at_once(text):
    assert released(text) == [text.strip()]


def test_live_sentences():
    assert released("Hello world.", "Please listen") == ["", "Hello world."]
    assert released("Really‼ ", "Sure⁉ ", "Yes. ") == ["Really!", "Sure?!", "Yes."]
    assert released("Ask Dr", ". ", "Smith for 3", ".", "5 ml", ".", " ") == [""] * 6 + ["Ask Dr. Smith for 3.5 ml."]
    assert released("Dear Anna\n", "How are you? ") == ["", "Dear Anna. How are you?"]
    assert released("**Bold. ", "Still.** ") == ["", "Bold. Still."]
    assert released("Wir feiern den 100. ", "Geburtstag. ") == ["", "Wir feiern den 100. Geburtstag."]
    assert released("Ich nehme die Nr. ", language="de") == [""] != released("It is the ul. ", language="en")


def test_a_first_clause_that_is_too_short_waits():
    assert released("注意：", "今天下午可能会下雨，") == ["", "注意：今天下午可能会下雨。"]


def test_a_long_live_sentence_is_spoken_from_its_first_clause():
    each = released(*["we walked by the river for hours, "] * 25)
    assert each[0] == "we walked by the river for hours." and " ".join(each).count("river") >= 15


@pytest.mark.parametrize(
    ("text", "seconds", "expected"),
    [
        ("Hello world.", 0.4, ["Hello world."]),
        ("It is 3.", 1.2, ["It is 3."]),
        ("Ask Dr.", 0.4, []),
        ("**Hi.", 0.4, []),
    ],
)
def test_a_final_stop_ends_its_sentence_after_a_stated_wait(monkeypatch, text, seconds, expected):
    now = time.monotonic()
    monkeypatch.setattr(segmenter_module, "monotonic", lambda: now)
    segmenter = Segmenter(12, SpeechOptions())
    segmenter.write(text)
    assert not list(segmenter.ready())
    assert next(item for item in iter(segmenter.next_item, None) if item != Wait(0)).seconds == pytest.approx(seconds)
    now += seconds + 0.01
    assert [item.spoken for item in segmenter.ready()] == expected


@pytest.mark.parametrize(
    ("text", "openings"),
    [
        (
            "Die ganze Familie feierte am Sonntag im Garten den 100. Geburtstag der Großmutter mit vielen Gästen aus "
            "dem Dorf und mit einer Kapelle",
            "am im mit aus und",
        ),
        (
            "Nous avons marché toute la journée dans la forêt et nous sommes rentrés très tard à la maison avec les "
            "enfants et le chien",
            "dans et à avec",
        ),
        (
            "They carried the young plants into the warm glass house and watered them with great care before the "
            "first frost came over the hills",
            "into and with before over",
        ),
    ],
    ids=["de", "fr", "en"],
)
@pytest.mark.parametrize("limit", [4, 4.5, 5, 6, 7])
def test_a_long_sentence_is_cut_before_a_conjunction_or_a_preposition(text, openings, limit):
    _, *later = spoken(text, limit)
    assert later and {segment.split()[0] for segment in later} <= set(openings.split())


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("", "气温-5度", "气温零下五度。"),
        ("", "気温は-5度", "気温はマイナス五度。"),
        ("", "3000年的历史", "三千年的历史。"),
        ("zh", "1998 年", "一九九八 年。"),
        ("", "2个苹果，第2个", "两个苹果，第二个。"),
        ("", "电话13800138000", "电话幺三八零零幺三八零零零。"),
        ("", "拨打119", "拨打幺幺九。"),
        ("zh", "手机号是13912345678，2000元，第2000名", "手机号是幺三九幺二三四五六七八，两千元，第二千名。"),
        ("zh", "55％", "百分之五十五。"),
        ("zh-CN", "{ni3}{hao3}2024年有105个", "{ni3}{hao3}二〇二四年有一百零五个。"),
        ("", "100円です", "百円です。"),
        ("", "Call 911", "Call nine one one."),
        ("", "Call 555 123 4567", "Call five five five, one two three, four five six seven."),
        ("", "from 1990 to 1995", "from nineteen ninety to nineteen ninety-five."),
        ("", "In March 1995", "In March nineteen ninety-five."),
        ("", "Er wurde 1985 geboren.", "Er wurde neunzehnhundertfünfundachtzig geboren."),
        ("en", ".5 grams, 5€, 55％, 9:00 am", "point five grams, five euros, fifty-five percent, nine am."),
        ("", "I have 2345 apples 😀", "I have two thousand three hundred forty-five apples."),
        ("English", "(A 30-year-old man) {HH AH0} [tag 2] 2", "{HH AH0} [tag 2] two."),
        ("en", "$1,200.56 or £1", "one thousand two hundred dollars and fifty-six cents or one pound."),
        ("en", "-0.5°C, 80% at 7:05 PM", "minus zero point five degrees Celsius, eighty percent at seven oh five PM."),
        ("en", "the 21st, or March 5, 2020", "the twenty-first, or March fifth, twenty twenty."),
        ("", "Tengo 25 años.", "Tengo veinticinco años."),
        ("", "У меня 5 книг.", "У меня пять книг."),
        ("", "Ich habe drei Äpfel und Birnen. Kapitel 12", "Ich habe drei Äpfel und Birnen. Kapitel zwölf."),
    ],
)
def test_normalize_is_right(language, text, expected):
    check(text, expected, language=language, normalize=True)


@pytest.mark.parametrize(
    ("language", "text"),
    [("en", "US$5, x², B12, v1.2, 3/4, 007, 555-1234, 2**3, 5 kg, Room 101."), ("de", "1 Brot am 3. Mai für 2,05 €."),
     ("", "Son 25 euros."), ("", "Kapitel 12."), ("", "Il a 21 ans."),
     ("", "共1200元。"), ("", "사과 3개 주세요."), ("es", "21 casas."),
     ("ru", "о 5 книгах в 1995 году."), ("tlh", "wa' 5."), ("zh", "110报警。"),
     ("en", "It rose by 1234, from 1250 to 1575 dollars."), ("en", "Python 3.10 at 221 Baker Street at 0:05.")],
)  # fmt: skip
def test_or_leaves_the_text_alone(language, text):
    check(text, text, language=language, normalize=True)


@pytest.mark.parametrize(
    ("entries", "text", "expected"),
    [
        ("cat=kat", "Cat, cats, concat, cat's.", "kat, cats, concat, kat's."),
        ("US=U S; don=x", "US and us don't.", "U S and us don't."),
        (
            "new york=noo york; new=nyoo; C++=C plus plus",
            "We saw New\nYork, new C++.",
            "We saw noo york, nyoo C plus plus.",
        ),
        ("重庆={chong2}{qing4}", "我去重庆了。", "我去{chong2}{qing4}了。"),
        ("кот=кит; ni3=x", "Кот, который {ni3}.", "кит, который {ni3}."),
        ("काम=x; कम=y", "काम कामना कमी।", "x कामना कमी।"),
        ("서울=써울", "서울은 서울대.", "써울은 서울대."),
        ("コード=こーど", "コードとレコード。", "こーどとレコード。"),
        (".NET=dot net; %=percent; &=and", "ASP.NET is 5% of R&D.", "ASP dot net is 5 percent of R and D."),
        ("St. Louis=Saint Loo", "St. Louis is big.", "Saint Loo is big."),
        ("hôtel=otel", "L'hôtel, ho\u0302tel.", "L'otel, otel."),
    ],
)
def test_pronunciations_are_for_whole_words(entries, text, expected):
    check(text, expected, pronunciations=entries)


def test_words_keep_their_places_and_subtitles_what_was_written():
    text = "# Hi\r\n**We** have [laughing] 25 un<b>real</b> {ni3} cats &amp; 好吗？"
    _, (_, item) = read(text, normalize=True, language="en")
    assert item.text == "We have 25 unreal cats & 好吗？"
    assert [(word.text, text[word.start : word.end], word.spoken) for word in item.words()] == [
        ("We", "We", "We"),
        ("have", "have", "have"),
        ("25", "25", "twenty-five"),
        ("unreal", "un<b>real", "unreal"),
        ("cats", "cats", "cats"),
        ("&", "&amp;", "&"),
        ("好", "好", "好"),
        ("吗？", "吗？", "吗？"),
    ]
