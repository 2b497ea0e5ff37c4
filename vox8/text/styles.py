"""Telling a style, such as `(an old man, slow)`, from an aside that must be spoken. Styles are English or Chinese."""

from collections import Counter
from functools import lru_cache

from vox8.text.marks import is_speakable, pattern

_WORDS = {
    # Who speaks.
    "speaker": "man woman boy girl child kid male female lady gentleman guy narrator announcer speaker storyteller "
    "grandmother grandfather grandma grandpa granny teenager teen toddler adult robot newsreader newscaster presenter "
    "host broadcaster anchor elderly youthful masculine feminine baritone tenor soprano alto accent accented dialect "
    "raspy husky gravelly gruff hoarse nasal throaty booming squeaky velvety smoky childlike childish pitched "
    "男 女 男性 女性 男人 女人 男声 女声 男孩 女孩 男生 女生 男子 女子 少年 少女 青年 中年 老年 老人 老者 儿童 孩子 "
    "小孩 童声 "
    "大叔 爷爷 奶奶 阿姨 姐姐 哥哥 御姐 萝莉 正太 播音员 主播 主持人 旁白 解说 机器人 年轻 年輕 苍老 沙哑 磁性 浑厚 "
    "稚嫩 "
    "口音 方言 普通话 粤语 粵語 广东话 四川话 东北话 河南话 陕西话 山东话 天津话 上海话 吴语 闽南话 闽南语",
    # Who speaks, too, but only beside another word of a style: alone, "(old)" is an aside.
    "trait": "old young aged middle deep bass rich mature british american australian irish scottish indian",
    "delivery": "cheerful cheery happy sad angry calm excited exciting gentle soft loud quiet slow slower fast faster "
    "quick rapid warm cold friendly serious solemn stern nervous anxious scared afraid fearful frightened terrified "
    "surprised shocked disgusted sarcastic ironic bored tired sleepy weary playful joyful enthusiastic energetic "
    "lively upbeat confident shy hesitant tender soothing relaxed dramatic mysterious menacing furious annoyed "
    "irritated frustrated worried sorrowful melancholic melancholy gloomy depressed tearful emotional neutral monotone "
    "deadpan polite firm urgent breathy breathless hushed sweet bright crisp smooth steady casual formal professional "
    "authoritative thoughtful curious proud grumpy cheeky teasing seductive sultry empathetic sympathetic apologetic "
    "reassuring encouraging amused delighted expressive conversational passionate hopeful desperate panicked robotic "
    "louder softer quieter whisper shout yell scream laugh chuckle giggle sigh sob cry smile mutter mumble murmur sing "
    "gasp growl tremble stammer "
    "开心 高兴 快乐 欢快 愉快 悲伤 伤心 难过 生气 愤怒 平静 冷静 兴奋 激动 温柔 溫柔 轻声 小声 大声 低声 耳语 缓慢 "
    "慢速 "
    "快速 急促 严肃 紧张 害怕 恐惧 惊讶 疲惫 慵懒 活泼 甜美 热情 亲切 冷漠 沉稳 低沉 温暖 温和 撒娇 哭腔 笑 哭 叹气 "
    "自信 "
    "柔和 清脆 洪亮 俏皮 深情 委屈 可爱 開心 悲傷 生氣",
    "voice": "voice voiced tone pitch timbre intonation tempo pace paced delivery speaking narration narrating "
    "声音 聲音 嗓音 音色 语气 語氣 语调 语速 音调 声线 腔调",
    "filler": "a an the and but with in of yet very slightly somewhat rather quite bit little more less extremely "
    "really almost like as his her their high low medium moderate clear natural flat light even style manner mood "
    "emotion speed volume speak say said year years s "
    "的 地 得 一 个 位 名 很 非常 稍 略 微 有点 带 着 用 和 且 而 又 些 点 较 偏 快 慢 高 低 中 适中 岁 小 老 说 "
    "自然 清晰",
    # These make a sentence or an order of it.
    "sentence": "is are was were be been has have had do does did don't not no never must should will can may please "
    "i you your we our my it this that see only for if when by press call note warning source "
    "请 不 勿 禁止 是 了 我 你 您 见 注 仅 限",
}
_KINDS = {word: kind for kind, words in _WORDS.items() for word in words.split()}
_CHINESE = "|".join(sorted((word for word in _KINDS if not word.isascii()), key=len, reverse=True))
_WORD = pattern(rf"{_CHINESE}|\p{{Han}}|[[\p{{L}}']--\p{{Han}}]+")
_ENDINGS = (("ly", ""), ("ily", "y"), ("ly", "le"), ("ally", ""), ("ing", ""), ("ing", "e"), ("ed", ""), ("s", ""))
_EVENT = pattern(r"[!?！？]|(?i)\b(?:man|woman|boy|girl|child) [a-z]+[^su]s\b")  # as in "A woman screams"
_NAME = pattern(r"\p{Lu}\w+(?: (?:of|the|and))+ \p{Lu}\w+")  # as in "Voice of America"
_PARENTHESES = pattern(r"[()（）]")
PARENTHESIS = pattern(r"[(（]((?:[^()（）]|[(（][^()（）]*+[)）])*+)[)）]")
_LONGEST = 600  # characters


def leading_style(text: str, finished: bool) -> int | None:
    """Where the style that opens `text` ends, or 0 if none does. None if only more text can tell."""
    if not text.startswith(("(", "（")):
        return 0
    found = PARENTHESIS.match(text, 0, _LONGEST)
    if found and not _is_style(found[1], touching=True):
        return 0
    if found and is_speakable(text[found.end() : 2 * _LONGEST]):
        # Chinese has no spaces, so its own brackets touch the text whatever they hold.
        touching = text[found.end()].isalnum() and text[0] == "("
        return found.end() if _is_style(found[1], touching) else 0
    return 0 if finished or len(text) >= (2 if found else 1) * _LONGEST else None


def _is_style(words: str, touching: bool) -> bool:
    """Whether a parenthesis plainly describes a voice or a delivery.

    `touching` says that the text follows with no space, as in the model's own syntax, which then needs less proof.
    """
    kinds = _kinds(words)
    telling = kinds["speaker"] + kinds["delivery"] + kinds["voice"]
    if (
        kinds["sentence"]
        or not telling
        or _EVENT.search(words)
        or (_NAME.fullmatch(words) and not touching and kinds["unknown"])
    ):
        return False
    known, unknown = telling + kinds["trait"], kinds["unknown"]
    if kinds["voice"] and (known > 1 or kinds["filler"] or touching):
        return unknown <= 2 * known + 2
    if touching:
        return unknown <= known + (kinds["filler"] > 0 or known > 1)
    if known == 1 and not kinds["filler"] and kinds["speaker"] and not words.islower() and words.isascii():
        return False  # a label, as in "(Adult) $5" or "(Speaker 1)"
    return 2 * unknown <= known


def names_speaker(style: str) -> bool:
    """Whether a style says who speaks, and not only how."""
    kinds = _kinds(style)
    return bool(kinds["speaker"] or kinds["trait"] or (kinds["voice"] and kinds["unknown"] > kinds["delivery"]))


def is_delivery(style: str) -> bool:
    """Whether a style surely says only how to speak."""
    kinds = _kinds(style)
    return bool(kinds["delivery"]) and not (kinds["speaker"] or kinds["trait"] or kinds["unknown"])


def without_parentheses(style: str) -> str:
    """A parenthesis inside would end the style early, and the model would speak the rest."""
    return _PARENTHESES.sub(" ", style)


@lru_cache(256)
def _kinds(style: str) -> Counter[str]:
    return Counter(map(_kind, _WORD.findall(style.lower().replace("’", "'"))))


def _kind(word: str) -> str:
    if word in _KINDS:
        return _KINDS[word]
    stems = [word.removesuffix(ending) + stem for ending, stem in _ENDINGS if word.endswith(ending)]
    stems += [word[:-4]] * word.endswith("ing")  # sobbing
    return "delivery" if any(_KINDS.get(stem) == "delivery" for stem in stems) else "unknown"
