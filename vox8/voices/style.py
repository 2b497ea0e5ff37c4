"""Combining a request's `instructions`, a text's leading parenthesis and a voice's description into one style."""

from typing import NamedTuple

from vox8.text.cleanup import bare_description
from vox8.text.styles import is_delivery, names_speaker
from vox8.voices.voice import DEFAULT, RANDOM, STOCK_VOICES, Voice


class Style(NamedTuple):
    prompt: str  # given to the model with each segment
    speaker: str  # the description that a voice with no clip is drawn from: a mere delivery is no part of it


def design_of(voice: Voice) -> str:
    """The description of a saved voice that has no recording."""
    stock = voice.description == STOCK_VOICES.get(voice.name)
    return "" if voice.recording or stock or not voice.description else bare_description(voice.description)


def style_of(voice: Voice, instructions: str, requested: bool, leading: str) -> Style:
    """`leading` adds to `instructions` that were `requested`, and replaces default ones."""
    instructions = instructions and bare_description(instructions)
    prompt = ", ".join(filter(None, (instructions if requested or not leading else "", leading))) or design_of(voice)
    if voice.name not in (DEFAULT, RANDOM):
        return Style(prompt, voice.description and bare_description(voice.description))
    if leading and names_speaker(leading):
        return Style(prompt, prompt)
    return Style(prompt, "" if instructions and is_delivery(instructions) else instructions)
