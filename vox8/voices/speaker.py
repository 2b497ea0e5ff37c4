"""How a voice is shown to the model, so that a style is never read aloud and a transcript never leaks."""

from typing import NamedTuple

from vox8.errors import InvalidInput
from vox8.runner import CloneMode, EncodedClip, RunnerInfo, Take
from vox8.settings import SpeechOptions
from vox8.text.cleanup import clean
from vox8.text.language import detect_language
from vox8.text.marks import close_sentence, is_speakable
from vox8.text.tags import without_opening_parenthesis
from vox8.voices.notes import clip_notes, transcript_mismatch
from vox8.voices.voice import Clip

_CLOSE_LANGUAGES = {"ms": "id"}  # which a sentence or two cannot tell apart


class Speaker(NamedTuple):
    style: str = ""
    clip: EncodedClip | None = None
    mode: CloneMode = "reference"
    transcript: str = ""

    def take(self, text: str, seed: int, options: SpeechOptions) -> Take:
        return Take(text, seed, options, self.style, self.clip, self.mode, self.transcript)


def cloned_speaker(
    clip: Clip, transcript: str, style: str, text: str, language: str, asked: str, info: RunnerInfo
) -> tuple[Speaker, list[str]]:
    """The speaker, and notes on what of the voice is not used.

    `text` is how the request starts, and `language` is its code if that is known. `asked` is `clone_mode`.
    """
    given, transcript = bool(transcript), clean(transcript) if transcript else ""
    mode = choose_mode(asked, _why_not_continue(clip, transcript, style), info, prefer_reference=False)
    why_unused = ""
    if given and "reference" in info.clone_modes and asked in ("auto", "reference"):
        if info.clone_modes == ("reference",):
            why_unused = "this model clones from the clip alone"
        elif asked == "reference":
            why_unused = "clone_mode is reference"
        elif style:
            why_unused = "the model would then read the instructions or the description aloud"
        else:
            why_unused = transcript_mismatch(clip, transcript)
            if not why_unused and _differ(detect_language(transcript), language or detect_language(text)):
                why_unused = "the text starts in another language"
    return speaker_in("reference" if why_unused else mode, clip, transcript, style), clip_notes(clip, why_unused)


def choose_mode(asked: str, obstacle: str, info: RunnerInfo, prefer_reference: bool) -> CloneMode:
    """`obstacle` says why the clip cannot be continued, if it cannot."""
    order: list[CloneMode] = ["both", "continuation"]
    order.insert(0 if prefer_reference else len(order), "reference")
    offered = [mode for mode in order if mode in info.clone_modes and asked in ("auto", mode)]
    if not offered:
        raise InvalidInput(f"this model has no clone_mode {asked}; it has {', '.join(info.clone_modes)}")
    for mode in offered:
        if mode == "reference" or not obstacle:
            return mode
    who = "this model clones only by continuing a clip, which" if asked == "auto" else f"clone_mode {asked}"
    raise InvalidInput(f"{who} {obstacle}")


def style_obstacle(style: str) -> str:
    return "cannot take instructions or a description: the model would read them aloud" if style else ""


def speaker_in(mode: CloneMode, clip: Clip, transcript: str, style: str) -> Speaker:
    if mode == "reference":
        return Speaker(style, clip.encoded)
    # The model joins transcript and text with nothing between them.
    closed = close_sentence(without_opening_parenthesis(transcript))
    return Speaker("", clip.encoded, mode, closed if closed[-1] in "。！？" else f"{closed} ")


def _why_not_continue(clip: Clip, transcript: str, style: str) -> str:
    if not is_speakable(transcript):
        return "needs the clip's transcript, as ref_text"
    if not clip.complete:
        return "needs a clip of at most 30 s, so that all of its transcript is heard"
    return style_obstacle(style)


def _differ(one: str, other: str) -> bool:
    return bool(one and other) and _CLOSE_LANGUAGES.get(one, one) != _CLOSE_LANGUAGES.get(other, other)
