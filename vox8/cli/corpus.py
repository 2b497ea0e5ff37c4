"""Reading the lines and clips that `quantize` calibrates on and `compare` has spoken."""

from pathlib import Path

from vox8.audio.clip import read_clip
from vox8.errors import InvalidInput
from vox8.loading.folder import DEMO_FOLDER
from vox8.quant.policy import ReferenceAudio
from vox8.system.files import utf8_text
from vox8.voices.library import read_notes, read_voice_bytes, transcript_beside

BUILT_IN_CLIPS = (DEMO_FOLDER / "voices" / "woman.wav", DEMO_FOLDER / "voices" / "man.wav")
CALIBRATION_TEXT = Path(__file__).with_name("texts") / "calibration.txt"
COMPARISON_TEXT = Path(__file__).with_name("texts") / "comparison.txt"

_LONGEST_LINE = 400  # characters: about the 30 s that Whisper hears at once
_CHECKING_RATE = 16000


def read_lines(path: Path) -> list[str]:
    """The lines that have something to say, each once."""
    text = utf8_text(path.read_bytes(), path)
    lines = [" ".join(line.split()) for line in text.splitlines()]
    for number, line in enumerate(lines, 1):
        if len(line) > _LONGEST_LINE:
            raise InvalidInput(f"{path}: line {number} is over {_LONGEST_LINE} characters; put one sentence on a line")
    if not (spoken := [line for line in dict.fromkeys(lines) if any(map(str.isalnum, line))]):
        raise InvalidInput(f"{path} has no words")
    return spoken


def read_voice(path: Path) -> ReferenceAudio:
    """A clip, with the transcript in the .txt file of the same name if the clip is used whole."""
    audio = read_voice_bytes(path)
    try:
        complete = read_clip(audio, _CHECKING_RATE).complete
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None
    return ReferenceAudio(audio, read_notes(transcript_beside(path)).transcript if complete else "")
