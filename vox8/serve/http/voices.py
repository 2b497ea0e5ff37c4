"""Listing, saving and deleting voices."""

from typing import Any

from fastapi import APIRouter, Request
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from vox8.errors import InvalidInput
from vox8.serve.http.errors import Refusal
from vox8.voices import UnknownVoice, VoiceEntry, VoiceLibrary
from vox8.voices.library import name_key


def voice_routes(library: VoiceLibrary, default_voice: str) -> APIRouter:
    router = APIRouter(prefix="/v1/audio/voices")

    @router.get("")
    def list_voices() -> dict[str, Any]:
        return {"voices": [_shown(entry) for entry in library.list()]}

    @router.post("", status_code=201)
    async def save_voice(request: Request, replace: bool = False) -> dict[str, Any]:
        if request.headers.get("content-type", "").startswith("application/json"):
            raise InvalidInput("send a voice as a form, as curl does with -F name=NAME -F audio_sample=@FILE")
        async with request.form(max_files=1, max_fields=32) as form:
            fields = {name: value for name, value in form.items() if value != ""}
            upload = fields.pop("audio_sample", None)
            if isinstance(upload, str) or any(isinstance(value, UploadFile) for value in fields.values()):
                raise InvalidInput("the clip must be an uploaded file, in the field audio_sample")
            clip = await upload.read() if upload else None
        if "consent" in fields:
            raise InvalidInput("this server keeps no consent recordings, so consent must be empty")
        name, transcript, description = (str(fields.pop(key, "")) for key in ("name", "transcript", "description"))
        entry = await run_in_threadpool(
            library.add, name, clip, transcript=transcript, description=description, settings=fields, replace=replace
        )
        return _shown(entry) | {"notes": entry.notes}

    @router.delete("/{name}")
    def delete_voice(name: str) -> dict[str, Any]:
        remove_voice(library, name, default_voice)
        return {"id": name, "object": "audio.voice", "deleted": True}

    return router


def remove_voice(library: VoiceLibrary, name: str, default_voice: str) -> None:
    if name_key(name) == name_key(default_voice) and library.find(name):
        raise Refusal(409, "voice_in_use", "this is the server's default voice: it can be replaced, not deleted")
    try:
        library.remove(name)
    except UnknownVoice as error:
        raise Refusal(404, "voice_not_found", str(error)) from None


def _shown(entry: VoiceEntry) -> dict[str, Any]:
    fields = {name: value for name, value in entry._asdict().items() if name != "notes"}
    return {"id": entry.name, "object": "audio.voice", **fields}
