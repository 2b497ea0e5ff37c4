"""The two kinds of markup that the engine acts on: `[pause:1.5s]` and a leading `(description)`."""

from vox8.errors import InvalidInput
from vox8.text.cleanup import clean
from vox8.text.marks import is_speakable, pattern

MAX_PAUSE_SECONDS = 60
LONGEST_PAUSE_TAG = 40  # characters
PAUSE_TAG = r"(?i:\[ ?pause ?(?:[:=]|(?=[\d\]]))[^\[\]\n]{0,30}\])"

_PLAIN_PAUSE_SECONDS = 0.5
_PAUSE_LENGTH = pattern(r"(?i)\[ ?pause[\s:=]*(?:([0-9]*[.,]?[0-9]+)\s*(ms|s|secs?|seconds?)?\s*)?\]")
_DESCRIPTION = pattern(r"\s*[(（]((?:[^()（）]|[(（][^()（）]*+[)）])*+)[)）]")
_LIST_LABEL = pattern(r"\s*(?:\P{L}*|[a-zA-Z]|[ivx]+)\s*")
_PARENTHESES = pattern(r"[()（）]")


def pause_seconds(tag: str) -> float:
    length = _PAUSE_LENGTH.fullmatch(tag)
    if not length:
        raise InvalidInput(f"cannot read the pause {tag}; write it as [pause:1.5s] or [pause:300ms]")
    if not length[1]:
        return _PLAIN_PAUSE_SECONDS
    seconds = float(length[1].replace(",", ".")) / (1000 if (length[2] or "").lower() == "ms" else 1)
    if seconds > MAX_PAUSE_SECONDS:
        raise InvalidInput(f"the pause {tag} is longer than {MAX_PAUSE_SECONDS} s")
    return seconds


def split_description(text: str) -> tuple[str, str] | None:
    """The description that opens `text`, or "", and the rest. None for a parenthesis that no words follow yet."""
    if not text.lstrip().startswith(("(", "（")):
        return "", text
    found = _DESCRIPTION.match(text)
    if not found or not is_speakable(text[found.end() :]):
        return None
    return ("", text) if _LIST_LABEL.fullmatch(found[1]) else (bare_description(found[1]), text[found.end() :])


def bare_description(description: str) -> str:
    """A parenthesis inside would end the description early, and the model would speak the rest."""
    return clean(_PARENTHESES.sub(" ", f"\n{description}"))


def without_opening_parenthesis(text: str) -> str:
    """The model would take it for a description, and leave its words out."""
    while text.startswith(("(", "（")):
        found = _DESCRIPTION.match(text)
        if not found:
            text = text[1:].lstrip()
        else:
            rest = text[found.end() :]
            text = (found[1] + ("," if found[1][-1:].isalnum() and is_speakable(rest[:2]) else "") + rest).lstrip()
    return text


def voice_names(text: str) -> list[str]:
    return []
