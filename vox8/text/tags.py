"""The tags that the engine acts on: `[pause:1.5s]`, SSML's `<break>` and `[voice:NAME]`; and the model's own."""

from collections import Counter

from vox8.errors import InvalidInput
from vox8.text.marks import pattern

MAX_PAUSE_SECONDS = 60
MAX_VOICES = 32  # named in one text
LONGEST_TAG = 270  # characters

_PRESS = r"(?<!\b(?i:press|click|tap|hit|push|select|choose|the) |点击|按下?)"
# "[Pause]" in the middle of a sentence is the name of a key.
PAUSE_TAG = (
    rf"(?:(?i:\[ ?pause ?(?:[:=]|(?=\d))[^\[\]\n]{{0,30}}\])|{_PRESS}\[ ?pause ?\]"
    r"|(?<![\p{L}\p{N}] ?)(?i:\[ ?pause ?\]))"
)
VOICE_TAG = r"(?i:\[ ?voice ?[:=][^\[\]\n]{0,256}\])"
MODEL_TAG = (
    r"(?i:\[(?:laughing|laughter|laughs?|sighs?|breath|cough|uhm|shh|(?:question|surprise|dissatisfaction|confirmation)"
    r"-\w{1,4})\])"
)
PHONEMES = r"\{(?:[a-zü:]{1,6}[1-5]|[A-Z]{1,2}[0-2]?(?: [A-Z]{1,2}[0-2]?)++|[A-Z]{2}[0-2])\}"

_PLAIN_PAUSE_SECONDS = 0.5
_STRENGTHS = {"none": 0.0, "x-weak": 0.1, "weak": 0.25, "medium": 0.5, "strong": 0.8, "x-strong": 1.2}
_LENGTH = pattern(r"(?i)\s*(?:([0-9]*[.,]?[0-9]+)\s*(ms|s|secs?|seconds?)?\s*)?")
_PAUSE_LENGTH = pattern(r"(?i)\[ ?pause[\s:=]*(.*)\]")
_BREAK_ATTRIBUTE = pattern(r"""(?i)(time|strength)\s*=\s*["']?([^"'/>]*)""")
_PAUSES = pattern(r"(?i)\[ ?pause ?(?:[:=]|(?=[\d\]]))[^\[\]\n]{0,30}\]|<break\b[^<>]{0,100}>")
_VOICES = pattern(VOICE_TAG)


def pause_seconds(tag: str) -> float:
    found = _PAUSE_LENGTH.fullmatch(tag)
    return _seconds(found[1] if found else "?", tag, "[pause:1.5s] or [pause:300ms]")


def break_seconds(tag: str) -> float:
    attributes = {name.lower(): value for name, value in _BREAK_ATTRIBUTE.findall(tag)}
    if "time" not in attributes and attributes.get("strength", "medium") in _STRENGTHS:
        return _STRENGTHS[attributes.get("strength", "medium")]
    return _seconds(attributes.get("time", "?"), tag, '<break time="1.5s"/> or <break strength="strong"/>')


def total_pause_seconds(text: str) -> float:
    tags = Counter(_PAUSES.findall(text))
    return sum(count * (pause_seconds if tag[0] == "[" else break_seconds)(tag) for tag, count in tags.items())


def voice_name(tag: str) -> str:
    return tag[tag.lower().index("voice") + 5 : -1].strip()[1:].strip()


def voice_names(text: str) -> list[str]:
    """The names in the text's voice tags, each once."""
    tags = dict.fromkeys(_VOICES.findall(text)) if "[" in text else ()
    return [name for name in dict.fromkeys(map(voice_name, tags)) if name]


def _seconds(length: str, tag: str, example: str) -> float:
    if not (found := _LENGTH.fullmatch(length)):
        raise InvalidInput(f"cannot read the pause {tag:.120}; write it as {example}")
    if not found[1]:
        return _PLAIN_PAUSE_SECONDS
    seconds = float(found[1].replace(",", ".")) / (1000 if (found[2] or "").lower() == "ms" else 1)
    if seconds > MAX_PAUSE_SECONDS:
        raise InvalidInput(f"the pause {tag:.120} is longer than {MAX_PAUSE_SECONDS} s")
    return seconds
