"""Notes that tell a caller what part of a voice is not used. They are ASCII, and never quote the caller's text."""

from vox8.text.duration import expected_seconds
from vox8.text.marks import is_speakable
from vox8.voices.voice import Clip

_PACE_TOLERANCE = 3  # a transcript that takes this many times longer or shorter than its clip is not that clip's


def clip_notes(clip: Clip, why_unused: str = "") -> list[str]:
    """`why_unused` is the reason for dropping the transcript, if it is dropped."""
    notes = [] if clip.complete else [f"The clip was cut: only its first {clip.seconds:.0f} s are used."]
    return [*notes, f"The transcript is not used, because {why_unused}."] if why_unused else notes


def transcript_mismatch(clip: Clip, transcript: str) -> str:
    """Why a cleaned transcript does not suit its clip, whatever the request. Empty if it does."""
    if not is_speakable(transcript):
        return "it has no words"
    if not clip.complete:
        return "the clip was cut"
    if not 1 / _PACE_TOLERANCE < clip.seconds / expected_seconds(transcript) < _PACE_TOLERANCE:
        return "it does not fit the length of the clip"
    return "" if clip.ends_cleanly else "the clip stops within a word"
