"""Every route, behind the guards."""

import time
from typing import Any

from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from vox8.engine.engine import Engine
from vox8.errors import InvalidInput, Problem, Vox8Error
from vox8.loading.folder import read_config
from vox8.models.interface import RunnerInfo
from vox8.serve.http.elevenlabs import routes as elevenlabs
from vox8.serve.http.errors import Refusal, error_response, is_elevenlabs
from vox8.serve.http.fields import OWN_MODEL, model_names
from vox8.serve.http.guards import HEALTH_ROUTES, Guards
from vox8.serve.http.live import Conversation
from vox8.serve.http.options import ServerOptions
from vox8.serve.http.page_routes import add_page
from vox8.serve.http.speech import SPEECH_HEADERS, SpeechRoute
from vox8.serve.http.voices import voice_routes
from vox8.serve.services import Services


def create_app(services: Services, engine: Engine, options: ServerOptions, model: str) -> FastAPI:
    """The ASGI app. It keeps no reference to `engine`, which the host may unload."""
    app = FastAPI(openapi_url=None)  # Its generated pages load their scripts from outside.
    host, info, names = services.host, engine.info, model_names(engine.info, model)
    # The speech routes come first, because routes are tried in order.
    for path, stream_route in (("/v1/audio/speech", False), ("/v1/audio/speech/stream", True)):
        route: Any = SpeechRoute(services, names, stream_route)
        app.add_route(path, route, methods=["POST"])

    @app.websocket("/v1/audio/speech/live")
    async def live(socket: WebSocket) -> None:
        await Conversation(socket, services, names).run()

    elevenlabs.add_routes(app, services, names, engine.voices, engine.defaults.voice)

    async def health(_: Request) -> Response:
        body = {"status": "error" if host.lost else "ok", "engine": info.family}
        return JSONResponse(body, 503 if host.lost else 200)

    for path in HEALTH_ROUTES:
        app.add_route(path, health)

    @app.get("/metrics")
    async def show_metrics() -> Response:
        return Response(host.metrics.render(), media_type=CONTENT_TYPE_LATEST)

    add_page(app, services.encoders)
    app.include_router(voice_routes(engine.voices, engine.defaults.voice))
    _add_model_lists(app, services, info)
    for kind in (Vox8Error, HTTPException, RequestValidationError, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _answer_error)
    app.add_middleware(Guards, options=options, refuse_if_full=host.refuse_if_full)
    if options.allow_origin:  # outside the guards, as a preflight carries no key
        app.add_middleware(
            CORSMiddleware,
            allow_origins=options.allow_origin,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=SPEECH_HEADERS,
        )
    return app


def _add_model_lists(app: FastAPI, services: Services, first: RunnerInfo) -> None:
    host = services.host
    created, folder = int(time.time()), first.folder
    config = read_config(folder) if (folder / "config.json").exists() else {}

    @app.get("/v1/models")
    async def openai_models(request: Request) -> Any:
        info = host.engine.info if host.engine else first
        if is_elevenlabs(request.scope):
            return elevenlabs.model_list(info)
        model = {"id": OWN_MODEL, "object": "model", "created": created, "owned_by": OWN_MODEL}
        running = {"family": info.family, "device": info.device, "path": info.path, "aligner": services.aligner.device}
        return {"object": "list", "data": [model | running | {"fallback_reason": info.fallback_reason}]}

    @app.get("/v1/audio/models")
    async def open_webui_models() -> dict[str, Any]:
        return {"models": [{"id": OWN_MODEL, "name": OWN_MODEL}]}

    @app.get("/v1/audio/speech/models")
    async def llama_models() -> dict[str, Any]:
        model = {"id": "voxcpm", "object": "model", "sample_rate": first.sample_rate}
        return {"object": "list", "data": [model | {name: config.get(name) for name in ("feat_dim", "patch_size")}]}


async def _answer_error(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}: {request.method} {request.url.path:.100}"
        return error_response(Refusal(error.status_code, "bad_route_or_form", message), request.scope, error.headers)
    if isinstance(error, RequestValidationError):
        return error_response(InvalidInput(str(Problem.of(error))), request.scope)
    return error_response(error, request.scope)
