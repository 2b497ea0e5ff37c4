"""The `.voice` format: one safetensors file, so that a voice is replaced all at once and loading runs no code.

Its metadata holds `Header` as JSON. Its tensors are the clip's own bytes, which suit any model, or the clip as one
model's encoder gives it, which is small. A voice that is only a description has neither until it first speaks,
and from then on holds its pinned speaker as an encoded clip.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, Field, ValidationError

from vox8.audio.clip import MAX_CLIP_BYTES
from vox8.errors import InvalidInput, Problem
from vox8.models.interface import SPEAKER_VECTOR
from vox8.system.files import write_whole
from vox8.voices.embedding import is_embedding, read_embedding
from vox8.voices.voice import EncodedClip, Voice, checked_settings

SUFFIX = ".voice"
VERSION = 1

_KEY = "vox8.voice"
_AUDIO = "audio"
_ENCODED = "encoded."
_LONGEST_HEADER = 2**18  # bytes
LARGEST = MAX_CLIP_BYTES + _LONGEST_HEADER


class Header(BaseModel):
    version: int = VERSION
    transcript: str = Field(default="", max_length=4000)
    description: str = Field(default="", max_length=4096)
    settings: dict[str, Any] = {}
    # Of an encoded clip:
    encoder: str = ""
    seconds: float = Field(default=0, ge=0, allow_inf_nan=False)
    complete: bool = True
    ends_cleanly: bool = True
    pinned: bool = False  # as in `EncodedClip`


class VoiceFile(NamedTuple):
    header: Header
    audio: bytes | None = None
    encoded: Mapping[str, Any] | None = None

    @staticmethod
    def of(voice: Voice, encoder: str) -> "VoiceFile":
        assert voice.clip is not None
        facts = voice.clip._asdict()
        encoded = facts.pop("encoded")
        notes = {"transcript": voice.transcript, "description": voice.description, "settings": voice.settings}
        return VoiceFile(checked_header(encoder=encoder, **notes, **facts), None, encoded)

    def clip_for(self, encoder: str) -> EncodedClip | None:
        header = self.header
        if not self.encoded or (header.pinned and header.encoder != encoder):  # The description suits any model.
            return None
        if header.encoder != encoder:
            raise InvalidInput("the voice was encoded for another model; encode its clip again with this one")
        return EncodedClip(self.encoded, header.seconds, header.complete, header.ends_cleanly, header.pinned)

    def write(self, path: Path) -> None:
        """Whole or not at all."""
        tensors = {_ENCODED + name: np.ascontiguousarray(array) for name, array in (self.encoded or {}).items()}
        if self.audio:
            tensors[_AUDIO] = np.frombuffer(self.audio, np.uint8)
        write_whole(path, safetensors.numpy.save(tensors, {_KEY: self.header.model_dump_json()}))


def checked_header(**fields: Any) -> Header:
    try:
        header = Header.model_validate(fields)
    except ValidationError as error:
        raise InvalidInput(
            f"the voice's {Problem.of(error).path[0]} cannot be used: {Problem.of(error).reason}"
        ) from None
    header.settings = checked_settings(header.settings)
    return header


def parse_any(data: bytes) -> VoiceFile:
    """Whatever is neither a `.voice` file nor a speaker embedding is taken for a clip."""
    if is_embedding(data):
        return VoiceFile(Header(encoder=SPEAKER_VECTOR), None, {SPEAKER_VECTOR: read_embedding(data)})
    if data[8:10] == b'{"' and _header_size(data) <= _LONGEST_HEADER and len(data) <= LARGEST:
        return parse(data)
    return VoiceFile(Header(), data)


def read_header(path: Path) -> Header:
    with path.open("rb") as file:
        return _parse_header(file.read(8 + _LONGEST_HEADER))


def parse(data: bytes) -> VoiceFile:
    header = _parse_header(data)
    try:
        tensors = safetensors.numpy.load(data)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InvalidInput(f"the voice file is damaged: {error}") from None
    audio = tensors.pop(_AUDIO, None)
    for name, array in tensors.items():
        if not (name.startswith(_ENCODED) and array.dtype == np.float32 and np.isfinite(array).all()):
            raise InvalidInput(f"the voice file is damaged: {name:.60} does not hold an encoded clip")
    if audio is None and not tensors and not header.description:
        raise InvalidInput("the voice file holds neither a clip nor a description")
    encoded = {name.removeprefix(_ENCODED): array for name, array in tensors.items()}
    return VoiceFile(header, None if audio is None else audio.tobytes(), encoded)


def _header_size(data: bytes) -> int:
    return int.from_bytes(data[:8], "little")


def _parse_header(data: bytes) -> Header:
    try:
        fields = json.loads(json.loads(data[8 : 8 + _header_size(data)])["__metadata__"][_KEY])
        newer = fields["version"] > VERSION
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InvalidInput("the file is not a vox8 voice, or is damaged") from None
    if newer:
        raise InvalidInput(f"the voice file has format version {fields['version']}; it needs a newer vox8")
    return checked_header(**fields)
