"""Where this API's routes are."""

from typing import Any

from fastapi import FastAPI, WebSocket

from vox8.errors import Vox8Error
from vox8.models.interface import RunnerInfo
from vox8.serve.http.elevenlabs.sockets import MultiStreamInput, StreamInput
from vox8.serve.http.elevenlabs.speech import TextToSpeech
from vox8.serve.http.elevenlabs.voices import voice_routes
from vox8.serve.http.errors import error_response
from vox8.serve.http.fields import OWN_MODEL
from vox8.serve.languages import LANGUAGES
from vox8.serve.services import Services
from vox8.text import MAX_CHARACTERS
from vox8.voices import VoiceLibrary
from vox8.voices.library import name_key
from vox8.voices.voice import DEFAULT, RANDOM, STOCK_VOICES

_SPEECH = "/v1/text-to-speech/{voice}"


def add_routes(
    app: FastAPI, services: Services, own_names: frozenset[str], library: VoiceLibrary, default_voice: str
) -> None:
    for ending in ("/stream", "/stream/with-timestamps", "", "/with-timestamps"):
        route: Any = TextToSpeech(services, own_names, "stream" in ending, "timestamps" in ending)
        app.add_route(_SPEECH + ending, route, methods=["POST"])

    async def converse(socket: WebSocket) -> None:
        voice = socket.path_params["voice"]
        kind = MultiStreamInput if socket.scope["path"].endswith("/multi-stream-input") else StreamInput
        try:
            # At the handshake, because pipecat reads no error that comes later.
            if name_key(voice) not in (DEFAULT, RANDOM, *STOCK_VOICES) and not library.find(voice):
                raise library.unknown(voice)
            conversation = kind(socket, services, voice, own_names)
        except Vox8Error as error:
            return await socket.send_denial_response(error_response(error, socket.scope))
        return await conversation.run()

    for ending in ("/stream-input", "/multi-stream-input"):
        app.router.add_websocket_route(_SPEECH + ending, converse)
    app.include_router(voice_routes(library, default_voice))


def model_list(info: RunnerInfo) -> list[dict[str, Any]]:
    return [
        {
            "model_id": OWN_MODEL,
            "name": OWN_MODEL,
            "description": f"{info.family} on {info.device}",
            "can_do_text_to_speech": True,
            "can_do_voice_conversion": False,
            "maximum_text_length_per_request": MAX_CHARACTERS,
            "languages": [{"language_id": code, "name": name} for code, name in LANGUAGES.items()],
        }
    ]
