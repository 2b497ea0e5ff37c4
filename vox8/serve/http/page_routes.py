"""The browser page: its files, and the two jobs that it cannot do in the browser. These routes are no public API."""

import mimetypes
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import FastAPI, Form, Request, Response, UploadFile
from starlette.responses import FileResponse
from starlette.staticfiles import StaticFiles

from vox8.audio.clip import read_clip
from vox8.audio.encode import FORMATS
from vox8.errors import InvalidInput
from vox8.serve.encoders import EncoderPool
from vox8.text.cleanup import clean
from vox8.voices import file
from vox8.voices.cloning import clip_notes, transcript_mismatch
from vox8.voices.voice import EncodedClip

_FOLDER = Path(__file__).with_name("page")
_POLICY = "default-src 'self'; media-src blob:; img-src 'self' data:; frame-ancestors 'none'"
_REVALIDATE = {"Cache-Control": "no-cache"}  # or a browser mixes the modules of two releases
_RATE = 48_000  # of the page's takes
_FFMPEG_FULL_SCALE = np.float32(2**15)  # so that FLAC holds the very samples that it was sent
_CHECKING_RATE = 16_000
_PIECE_SAMPLES = 10 * _RATE  # Other streams share the encoder's process.


class _Files(StaticFiles):
    def file_response(self, *arguments: Any, **named: Any) -> Response:
        response = super().file_response(*arguments, **named)
        response.headers.update(_REVALIDATE)
        return response


def add_page(app: FastAPI, encoders: EncoderPool) -> None:
    @app.get("/")
    async def page() -> Response:
        return FileResponse(_FOLDER / "index.html", headers={"Content-Security-Policy": _POLICY, **_REVALIDATE})

    @app.post("/page/check-clip")
    def check_clip(clip: UploadFile, transcript: Annotated[str, Form(max_length=2**16)] = "") -> dict[str, list[str]]:
        """Refuses a clip that cannot be cloned, and says what of any other would not be used. It needs no model."""
        if (audio := file.parse_any(clip.file.read()).audio) is None:
            return {"notes": []}
        samples, complete, ends_cleanly = read_clip(audio, _CHECKING_RATE)
        facts = EncodedClip({}, len(samples) / _CHECKING_RATE, complete, ends_cleanly)
        return {"notes": clip_notes(facts, transcript.strip() and transcript_mismatch(facts, clean(transcript)))}

    @app.post("/page/encode/{name}")
    async def encode(request: Request, name: Literal["mp3", "opus", "aac", "flac"]) -> Response:
        """A take's PCM16 as a file. Asking for the speech again could give other audio, as rounding varies."""
        if not (body := await request.body()) or len(body) % 2:
            raise InvalidInput("the body must be 16-bit samples")
        pcm = np.frombuffer(body, "<i2")
        async with encoders.open(FORMATS[name], _RATE, whole=True) as call:
            for start in range(0, len(pcm), _PIECE_SAMPLES):
                await call("feed", pcm[start : start + _PIECE_SAMPLES] / _FFMPEG_FULL_SCALE)
            await call("finish")
            pieces = []
            while piece := await call("read"):
                pieces.append(piece)
        return Response(b"".join(pieces), media_type=FORMATS[name].media_type)

    mimetypes.add_type("text/javascript", ".js")  # Windows' registry may call it plain text, which browsers refuse.
    app.mount("/page", _Files(directory=_FOLDER))
