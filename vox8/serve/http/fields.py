"""From the fields of either API to a request and the form of its answer."""

import base64
import codecs
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json

from vox8.audio.encode import FORMATS, Format
from vox8.errors import InvalidInput, Problem
from vox8.models.interface import RunnerInfo
from vox8.request import Request
from vox8.serve.http.errors import Refusal
from vox8.serve.services import Granularity

Fields = TypeVar("Fields", bound=BaseModel)

OWN_MODEL = "vox8"
_LLAMA_MODELS = ("", "voxcpm", "voxcpm2")
_OPENAI_MODELS = re.compile(rf"{OWN_MODEL}|tts-1.*|gpt-.*-tts.*")
_OPENAI_PCM_RATE = 24_000


class ParsedRequest(NamedTuple):
    request: Request
    audio_format: Format
    events: bool  # server-sent events, not bare audio
    timestamps: Granularity | None = None


class _Fields(BaseModel):
    """What is not named here is a speech option, which the engine checks."""

    model_config = ConfigDict(extra="allow")

    input: str = ""
    model: str = ""
    response_format: str = ""
    stream: bool | None = None
    stream_format: Literal["audio", "sse"] | None = None
    timestamps: Granularity | None = None
    reference_audio: str | None = None
    prompt_text: str = ""
    reference_text: str = ""
    user: str = ""  # OpenAI's label for an end user, which has no effect


def parse_object(body: bytes | str) -> dict[str, Any]:
    try:
        parsed = from_json(body.removeprefix(codecs.BOM_UTF8) if isinstance(body, bytes) else body)
    except ValueError as error:
        raise InvalidInput(f"the request is not JSON in UTF-8: {error}") from None
    if not isinstance(parsed, dict):
        raise InvalidInput("the request must be a JSON object")
    return parsed


def validated(kind: type[Fields], given: Mapping[str, Any]) -> Fields:
    """`null` means the default."""
    try:
        return kind.model_validate({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        path, reason, _ = Problem.of(error)
        name = f"{'.'.join(map(str, path)):.100}"
        raise Refusal(400, "invalid_input", f"{name}: {reason}", name) from None


def model_names(info: RunnerInfo, loaded_as: str) -> frozenset[str]:
    """What a request may call the loaded model, in lower case. `loaded_as` is its folder, file or hub id."""
    path = Path(loaded_as)
    names = (loaded_as, path.name, path.name.removesuffix(".gguf"), info.folder.name, info.family)
    return frozenset(name.lower() for name in names)


def is_openai_sdk(headers: Mapping[str, str]) -> bool:
    """Whether an OpenAI SDK sent these. Its Stainless headers stay even under another User-Agent."""
    return "x-stainless-lang" in headers or "openai/" in headers.get("user-agent", "").lower()


def parse_request(
    given: Mapping[str, Any],
    own_names: Collection[str],
    stream_route: bool = False,
    openai_sdk: bool = False,
    live: bool = False,
) -> ParsedRequest:
    fields = validated(_Fields, given)
    if fields.timestamps and not (live or fields.stream_format == "sse"):
        raise Refusal(400, "invalid_input", 'timestamps come as events: add "stream_format": "sse"', "timestamps")
    llama = _is_llama(fields.model.lower(), own_names) and not openai_sdk
    options = _speech_options(fields)

    name = fields.response_format.lower() or ("wav" if llama else "mp3")
    if name == "pcm":
        name = "pcm_f32le" if llama else "pcm_s16le"
        if not llama:
            options.setdefault("sample_rate", _OPENAI_PCM_RATE)
    if name not in FORMATS:
        known = ", ".join([*FORMATS, "pcm"])
        raise Refusal(400, "invalid_input", f"response_format {name!r:.60} is none of {known}", "response_format")
    if FORMATS[name].default_rate:
        options.setdefault("sample_rate", FORMATS[name].default_rate)

    streams_unasked = not llama and name != "flac"  # A streamed FLAC cannot state its duration.
    stream = (stream_route or bool(fields.stream_format) or streams_unasked) if fields.stream is None else fields.stream
    request = Request(fields.input, options, _clip(fields.reference_audio), whole=not stream)
    return ParsedRequest(request, FORMATS[name], fields.stream_format == "sse", fields.timestamps)


def _is_llama(model: str, own_names: Collection[str]) -> bool:
    if model not in (*_LLAMA_MODELS, *own_names) and not _OPENAI_MODELS.fullmatch(model):
        advice = f"use {OWN_MODEL} for OpenAI's API, or voxcpm for the llama-style one"
        raise Refusal(404, "model_not_found", f"there is no model {model!r:.60}; {advice}", "model")
    return model in _LLAMA_MODELS


def _speech_options(fields: _Fields) -> dict[str, Any]:
    options = dict(fields.model_extra or {})
    if transcript := fields.prompt_text or fields.reference_text:
        options["ref_text"] = transcript
    if isinstance(voice := options.get("voice"), dict):  # OpenAI's form for a custom voice
        options["voice"] = voice.get("id", voice)
    if options.get("seed") == -1:  # llama.cpp's way to ask for any seed
        del options["seed"]
    return options


def _clip(encoded: str | None) -> bytes | None:
    if encoded is None:
        return None
    if encoded.startswith("data:"):
        encoded = encoded.partition(",")[2]
    try:  # The `base64` command breaks its output into lines.
        clip = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        message = "reference_audio must be an audio file's bytes in base64, not a path or a URL"
        raise Refusal(400, "invalid_input", message, "reference_audio") from None
    if not clip:  # An empty file in base64 is an empty string.
        message = "reference_audio is empty; to speak without a clip, leave it out or send null"
        raise Refusal(400, "invalid_input", message, "reference_audio")
    return clip
