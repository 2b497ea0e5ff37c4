"""From the fields of either API to a request and the form of its answer."""

import base64
import codecs
import re
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json

from vox8.audio.encode import FORMATS, Format
from vox8.errors import InvalidInput
from vox8.request import Request
from vox8.serve.http.errors import Refusal

OWN_MODEL = "vox8"
_LLAMA_MODELS = ("", "voxcpm", "voxcpm2")
_OPENAI_MODELS = re.compile(rf"{OWN_MODEL}|tts-1.*|gpt-.*-tts.*")
_OPENAI_PCM_RATE = 24_000


class Order(NamedTuple):
    request: Request
    audio_format: Format
    events: bool  # server-sent events, not bare audio


class _Fields(BaseModel):
    """What is not named here is a speech option, which the engine checks."""

    model_config = ConfigDict(extra="allow")

    input: str = ""
    model: str = ""
    response_format: str = ""
    stream: bool | None = None
    stream_format: Literal["audio", "sse"] | None = None
    reference_audio: str = ""
    prompt_text: str = ""
    reference_text: str = ""


def parse_object(body: bytes | str) -> dict[str, Any]:
    try:
        parsed = from_json(body.removeprefix(codecs.BOM_UTF8) if isinstance(body, bytes) else body)
    except ValueError as error:
        raise InvalidInput(f"the request is not JSON in UTF-8: {error}") from None
    if not isinstance(parsed, dict):
        raise InvalidInput("the request must be a JSON object")
    return parsed


def read_order(given: Mapping[str, Any], stream_route: bool = False) -> Order:
    try:
        fields = _Fields.model_validate({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        raise Refusal(400, "invalid_input", f"{name}: {problem['msg']}", name) from None
    llama = _is_llama(fields.model.lower())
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

    stream = (stream_route or bool(fields.stream_format) or not llama) if fields.stream is None else fields.stream
    request = Request(fields.input, options, _clip(fields.reference_audio), whole=not stream)
    return Order(request, FORMATS[name], fields.stream_format == "sse")


def _is_llama(model: str) -> bool:
    if model not in _LLAMA_MODELS and not _OPENAI_MODELS.fullmatch(model):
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


def _clip(encoded: str) -> bytes | None:
    if encoded.startswith("data:"):
        encoded = encoded.partition(",")[2]
    try:  # The `base64` command breaks its output into lines.
        return base64.b64decode("".join(encoded.split()), validate=True) or None
    except ValueError:
        message = "reference_audio must be an audio file's bytes in base64, not a path or a URL"
        raise Refusal(400, "invalid_input", message, "reference_audio") from None
