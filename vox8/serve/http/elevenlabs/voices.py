"""Listing, adding and deleting voices. A voice's id is its name."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from vox8.errors import InvalidInput
from vox8.serve.http.fields import validated
from vox8.serve.http.voices import remove_voice
from vox8.voices import VoiceEntry, VoiceLibrary
from vox8.voices.library import name_key


class _NewVoice(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    description: str = ""  # a note to people there, whereas ours would steer the delivery
    labels: str = ""
    remove_background_noise: Literal["false", "False"] = "false"


class _Search(BaseModel):
    model_config = ConfigDict(extra="forbid")

    search: str = ""
    category: str = ""
    voice_ids: list[str] = []
    page_size: int = Field(default=100, ge=1, le=100)
    next_page_token: int = Field(default=0, ge=0)
    include_total_count: bool = True

    def admits(self, voice: dict[str, Any]) -> bool:
        return (
            self.search.casefold() in f"{voice['name']}\n{voice['description']}".casefold()
            and self.category in ("", voice["category"])
            and (not self.voice_ids or voice["voice_id"] in self.voice_ids)
        )


def voice_routes(library: VoiceLibrary, default_voice: str) -> APIRouter:
    router = APIRouter()

    @router.get("/v1/voices")
    def list_voices() -> dict[str, Any]:
        return {"voices": [_shown(entry) for entry in library.list()]}

    @router.get("/v2/voices")
    def search_voices(query: Annotated[_Search, Query()]) -> dict[str, Any]:
        found = list(filter(query.admits, map(_shown, library.list())))
        end = query.next_page_token + query.page_size
        page = {"voices": found[query.next_page_token : end], "total_count": len(found), "has_more": end < len(found)}
        return page | {"next_page_token": str(end) if end < len(found) else None}

    @router.get("/v1/voices/{name}")
    def get_voice(name: str) -> dict[str, Any]:
        for entry in library.list():
            if name_key(entry.name) == name_key(name):
                return _shown(entry)
        raise library.unknown(name)

    @router.post("/v1/voices/add")
    async def add_voice(request: Request) -> dict[str, Any]:
        async with request.form(max_files=32, max_fields=32) as form:
            uploads = form.getlist("files")
            if len(uploads) != 1 or not isinstance(uploads[0], UploadFile):
                raise InvalidInput("a voice is made from one clip: upload exactly one file, in the form field files")
            fields = validated(_NewVoice, {name: value for name, value in form.items() if name != "files"})
            clip = await uploads[0].read()
        entry = await run_in_threadpool(library.add, fields.name, clip)
        return {"voice_id": entry.name, "requires_verification": False, "notes": entry.notes}

    @router.delete("/v1/voices/{name}")
    def delete_voice(name: str) -> dict[str, Any]:
        remove_voice(library, name, default_voice)
        return {"status": "ok"}

    return router


def _shown(entry: VoiceEntry) -> dict[str, Any]:
    category = "cloned" if entry.kind == "saved" else "premade"
    return {
        "voice_id": entry.name,
        "name": entry.name,
        "category": category,
        "description": entry.description,
        "labels": {},
    }
