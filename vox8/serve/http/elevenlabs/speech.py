"""Text to speech over HTTP: whole or streamed, with timestamps or without."""

import base64
import contextlib
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from pydantic_core import to_json
from starlette.requests import Request as HttpRequest
from starlette.types import Send

from vox8.engine.speech import Speech
from vox8.request import Request
from vox8.serve.http.elevenlabs.characters import CharacterTimer
from vox8.serve.http.elevenlabs.fields import SpeechFields
from vox8.serve.http.fields import ParsedRequest, parse_object, validated
from vox8.serve.http.speech import Answer, SpeechRoute
from vox8.serve.services import PATIENCE_SECONDS
from vox8.timestamps.timestamps import Timestamps

_LINE_BYTES = 45_000  # of audio. aiohttp, which pipecat reads with, refuses a line of over 128 KiB.


@dataclass(frozen=True)
class TextToSpeech(SpeechRoute):
    with_timestamps: bool = False

    def parse(self, request: HttpRequest, body: bytes) -> ParsedRequest:
        fields = validated(SpeechFields, {**parse_object(body), **request.query_params})
        options, audio_format = fields.resolve(request.path_params["voice"], self.model_names)
        asked = Request(fields.text, options | fields.voice_options(), whole=not self.stream_route)
        return ParsedRequest(asked, audio_format, events=self.with_timestamps)

    def answer(self, parsed: ParsedRequest, send: Send) -> Answer:
        return _Answer(parsed, self.services, send)


class _Answer(Answer):
    events_type = "application/json"

    def _error_event(self, error: Exception) -> bytes | None:
        """This API has none, so the answer breaks off."""
        return None

    def _events(self, speech: Speech) -> AsyncGenerator[bytes, None]:
        return self._one_object(speech) if self._parsed.request.whole else self._lines(speech)

    async def _lines(self, speech: Speech) -> AsyncGenerator[bytes, None]:
        timer = CharacterTimer(self._parsed.request.text)
        async with self._services.stream(speech, self._parsed.audio_format, "word") as stream:
            async for item in stream:
                if isinstance(item, bytes):
                    for start in range(0, len(item), _LINE_BYTES):
                        layout = b'{"audio_base64":"%b","alignment":null,"normalized_alignment":null}\n'
                        yield layout % base64.b64encode(item[start : start + _LINE_BYTES])
                else:
                    yield to_json({"audio_base64": "", **timer.advance(item).in_seconds()}) + b"\n"
        if (rest := timer.advance(to_the_end=True)).text:
            yield to_json({"audio_base64": "", **rest.in_seconds()}) + b"\n"

    async def _one_object(self, speech: Speech) -> AsyncGenerator[bytes, None]:
        """Written in pieces, as the audio may be a gigabyte."""
        times, segments, spare = Timestamps(speech, self._services.aligner, patience=PATIENCE_SECONDS), [], b""
        with contextlib.closing(times):
            async with self._services.encoders.whole_file(speech, self._parsed.audio_format) as (_, pieces):
                yield b'{"audio_base64":"'
                async with contextlib.aclosing(times.among(pieces)) as stream:
                    async for item in stream:
                        if isinstance(item, bytes):
                            audio = spare + item
                            cut = len(audio) - len(audio) % 3  # Base64 takes three bytes at a time.
                            spare = audio[cut:]
                            yield base64.b64encode(audio[:cut])
                        else:
                            segments.append(item)
        characters = CharacterTimer(self._parsed.request.text).advance(*segments, to_the_end=True)
        yield base64.b64encode(spare) + b'",' + to_json(characters.in_seconds())[1:]
