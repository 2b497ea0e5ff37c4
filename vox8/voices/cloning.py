"""Choosing a cloning mode, so that a style is never read aloud and a transcript never leaks."""

from typing import NamedTuple

from vox8.errors import InvalidInput
from vox8.models.interface import ClipFeatures, CloneMode, RunnerInfo, SegmentRequest
from vox8.settings import SpeechOptions
from vox8.text.cleanup import clean
from vox8.text.duration import expected_seconds
from vox8.text.language import detect_language
from vox8.text.marks import is_speakable
from vox8.text.spoken import for_the_model
from vox8.voices.voice import EncodedClip

_PACE_TOLERANCE = 3  # a transcript that takes this many times longer or shorter than its clip is not that clip's
_CLOSE_LANGUAGES = {"ms": "id"}  # which a sentence or two cannot tell apart


class Speaker(NamedTuple):
    """Who speaks a request's segments, in the form that the model takes."""

    style: str = ""
    clip: ClipFeatures | None = None
    mode: CloneMode = "reference"
    transcript: str = ""

    def segment(self, text: str, seed: int, options: SpeechOptions) -> SegmentRequest:
        return SegmentRequest(text, seed, options, self.style, self.clip, self.mode, self.transcript)


def cloned_speaker(
    clip: EncodedClip, transcript: str, style: str, text: str, language: str, asked: str, info: RunnerInfo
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
    """The cloning mode to use. `obstacle` says why the clip cannot be continued, if it cannot."""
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


def clip_notes(clip: EncodedClip, why_unused: str = "") -> list[str]:
    """What of a voice is not used, in ASCII and with no text of the caller's. `why_unused` is for the transcript."""
    notes = [] if clip.complete else [f"The clip was cut: only its first {clip.seconds:.0f} s are used."]
    return [*notes, f"The transcript is not used, because {why_unused}."] if why_unused else notes


def transcript_mismatch(clip: EncodedClip, transcript: str) -> str:
    """Why a cleaned transcript does not suit its clip, whatever the request. Empty if it does."""
    if not is_speakable(transcript):
        return "it has no words"
    if not clip.complete:
        return "the clip was cut"
    if not 1 / _PACE_TOLERANCE < clip.seconds / expected_seconds(transcript) < _PACE_TOLERANCE:
        return "it does not fit the length of the clip"
    return "" if clip.ends_cleanly else "the clip stops within a word"


def style_obstacle(style: str) -> str:
    return "cannot take instructions or a description: the model would read them aloud" if style else ""


def speaker_in(mode: CloneMode, clip: EncodedClip, transcript: str, style: str) -> Speaker:
    if mode == "reference":
        return Speaker(style, clip.encoded)
    # The model joins transcript and text with nothing between them.
    closed = for_the_model(transcript)
    return Speaker("", clip.encoded, mode, closed if closed[-1] in "。！？" else f"{closed} ")


def _why_not_continue(clip: EncodedClip, transcript: str, style: str) -> str:
    if not is_speakable(transcript):
        return "needs the clip's transcript, as ref_text"
    if not clip.complete:
        return "needs a clip of at most 30 s, so that all of its transcript is heard"
    return style_obstacle(style)


def _differ(one: str, other: str) -> bool:
    return bool(one and other) and _CLOSE_LANGUAGES.get(one, one) != _CLOSE_LANGUAGES.get(other, other)
