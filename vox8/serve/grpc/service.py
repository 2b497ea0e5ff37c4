"""The six calls of the backend protocol."""

import asyncio
import hmac
import json
import logging
import re
from collections.abc import Awaitable, Callable
from traceback import format_tb
from typing import Any, NamedTuple

import grpc
from grpc import StatusCode
from grpc.aio import ServicerContext

from vox8.audio.pcm import pcm16
from vox8.engine.speech import Speech
from vox8.errors import Cancelled, DeviceLost, InvalidInput, NotLoaded, Overloaded, Vox8Error
from vox8.serve.grpc import wire
from vox8.serve.grpc.clip_access import allowed_clips, read_yaml_voices
from vox8.serve.grpc.destination import Contested, Destinations
from vox8.serve.grpc.reply_lock import ReplyLock
from vox8.serve.grpc.translate import LoadRequest, load_request, speech_request
from vox8.serve.grpc.wav_limit import within_wav_limit
from vox8.serve.limits import client_deadline
from vox8.serve.model_host import ModelHost, ModelSpec
from vox8.system.allowed_paths import AllowedPaths

log = logging.getLogger(__name__)


class WrongModel(Vox8Error):
    """The call is meant for another model. LocalAI's router looks for the message "model identity mismatch"."""


class _Loaded(NamedTuple):
    """What LocalAI said of the model that the host holds."""

    load: LoadRequest
    identity: str
    clips: AllowedPaths


_STATUS = {
    InvalidInput: StatusCode.INVALID_ARGUMENT,
    Overloaded: StatusCode.RESOURCE_EXHAUSTED,
    NotLoaded: StatusCode.FAILED_PRECONDITION,
    WrongModel: StatusCode.NOT_FOUND,
    Contested: StatusCode.ABORTED,
    Cancelled: StatusCode.ABORTED,
    DeviceLost: StatusCode.UNAVAILABLE,
    Vox8Error: StatusCode.INTERNAL,
}
_ROUTER_PHRASES = re.compile("model not loaded|model identity mismatch", re.IGNORECASE)
_LONGEST_DETAIL = 600  # characters: percent-encoded, they still fit gRPC's 8 KiB of metadata
_LONGEST_REPLY = 1 << 20  # bytes, well under a gRPC client's default limit
_FREE_SECONDS = 4  # The host gives Free 5.


class Backend:
    def __init__(self, host: ModelHost, token: str = "") -> None:
        self._host = host
        self._authorization = f"Bearer {token}".encode() if token else None
        self._destinations = Destinations()
        self._reply_lock = ReplyLock()
        self._loaded: _Loaded | None = None

    @property
    def busy(self) -> bool:
        """Whether an exit now could leave a call's files behind, or give up the reply lock too soon."""
        return self._destinations.busy or self._reply_lock.held

    def handlers(self) -> grpc.GenericRpcHandler:
        return wire.handlers(lambda name: self._guarded(name, getattr(self, name)))

    async def Health(self, message: Any, context: ServicerContext) -> Any:
        return wire.Reply(message=b"OK")

    async def LoadModel(self, message: Any, context: ServicerContext) -> Any:
        # A load cannot be interrupted, so it outlives a caller who hangs up, and a second call finds it done.
        return await asyncio.shield(self._load(message))

    async def TTS(self, message: Any, context: ServicerContext) -> Any:
        load, _, clips = self._loaded_for(message)
        request, options = speech_request(message, clips, whole=True), load.backend
        try:
            with self._destinations.reserve(message.dst) as destination:
                async with self._host.submit(request) as speech:
                    await destination.write(speech.sample_rate, within_wav_limit(speech, request.text))
                lock_file = load.path_of(options.reply_lock) if options.reply_lock else None
                await self._reply_lock.acquire(destination.path, lock_file, options.reply_gap)
        except OSError as error:
            raise Vox8Error(f"cannot write {message.dst}: {error.strerror}") from None
        style = [f"style {json.dumps(speech.style, ensure_ascii=False)}"] if speech.style else []
        return wire.Result(success=True, message="; ".join([f"seed {speech.seed}", *style, *speech.notes]))

    async def TTSStream(self, message: Any, context: ServicerContext) -> None:
        async with self._host.submit(speech_request(message, self._loaded_for(message).clips, whole=False)) as speech:
            first = True
            async for chunk in speech:
                audio = pcm16(chunk)
                for start in range(0, len(audio), _LONGEST_REPLY):
                    # The host answers HTTP 200 on the header, so that waits for the first audio.
                    header, first = _stream_header(speech) if first else b"", False
                    with client_deadline():
                        await context.write(wire.Reply(message=header, audio=audio[start : start + _LONGEST_REPLY]))

    async def Status(self, message: Any, context: ServicerContext) -> Any:
        """Reports memory and load. The protocol has no field for text, so the path in use is in the keys."""
        states, engine = wire.StatusResponse, self._host.engine
        if engine is None:
            return states(state=states.BUSY if self._host.loading else states.UNINITIALIZED)
        info, load, memory = engine.info, engine.scheduler.stats(), engine.runner.memory()
        breakdown = {
            **memory,
            "open requests": self._host.open_requests,
            "waiting requests": load.waiting,
            "busy slots": load.busy_slots,
            f"device: {info.device}": 0,
            f"path: {info.path}": 0,
        }
        if info.fallback_reason:
            breakdown[f"fallback: {info.fallback_reason}"] = 0
        state = (
            states.ERROR
            if engine.scheduler.lost.is_set()
            else states.BUSY
            if self._host.open_requests
            else states.READY
        )
        return states(state=state, memory={"total": sum(memory.values()), "breakdown": breakdown})

    async def Free(self, message: Any, context: ServicerContext) -> Any:
        try:
            await asyncio.wait_for(asyncio.shield(self._host.free()), _FREE_SECONDS)
        except asyncio.TimeoutError:
            return wire.Result(success=True, message="the model is freed when its open calls end")
        return wire.Result(success=True)

    async def _load(self, message: Any) -> Any:
        try:
            load = load_request(message)
            voices = await asyncio.to_thread(list[str], read_yaml_voices(load.models_folder, message.Model))
            engine = await self._host.load(ModelSpec(load.model, load.options))
            self._loaded = _Loaded(load, message.Model, allowed_clips(load, engine, voices))
            return wire.Result(success=True)
        except Exception as error:
            reason = str(error) if isinstance(error, Vox8Error) else f"{type(error).__name__}: {error}"
            log.error("the load failed: %s", reason, exc_info=not isinstance(error, Vox8Error))
            return wire.Result(success=False, message=reason.encode(errors="replace").decode())

    def _loaded_for(self, message: Any) -> _Loaded:
        if not (self._loaded and self._host.engine):
            raise NotLoaded("model not loaded")
        wanted, identity = message.ModelIdentity, self._loaded.identity
        if wanted and identity and wanted != identity:
            raise WrongModel(f"model identity mismatch: {identity!r} is loaded, not {wanted!r:.200}")
        return self._loaded

    def _guarded(self, name: str, method: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        """Checks the token, and turns a failure into a status. An error's message may quote the caller: no log."""

        async def call(message: Any, context: ServicerContext) -> Any:
            if self._authorization and not _carries(context, self._authorization):
                await context.abort(StatusCode.UNAUTHENTICATED, "the bearer token is missing or wrong")
            try:
                return await method(message, context)
            except Vox8Error as error:
                code, detail = next(code for kind, code in _STATUS.items() if isinstance(error, kind)), str(error)
                log.info("%s failed with %s", name, type(error).__name__)
                if not isinstance(error, NotLoaded | WrongModel):  # A caller's words must not drop this replica.
                    detail = _ROUTER_PHRASES.sub(lambda phrase: phrase[0].replace(" ", "_"), detail)
            except Exception as error:
                if context.done():  # The caller left during a write.
                    return None
                code, detail = StatusCode.INTERNAL, f"{type(error).__name__}: {error}"
                log.error("%s failed with %s\n%s", name, type(error).__name__, "".join(format_tb(error.__traceback__)))
            return await context.abort(code, detail[:_LONGEST_DETAIL].encode(errors="replace").decode())

        return call


def _stream_header(speech: Speech) -> bytes:
    told = {name: value for name, value in (("style", speech.style), ("notes", speech.notes)) if value}
    return json.dumps({"sample_rate": speech.sample_rate, "seed": speech.seed, **told}).encode()


def _carries(context: ServicerContext, authorization: bytes) -> bool:
    sent = (value for key, value in context.invocation_metadata() or () if key == "authorization")
    return hmac.compare_digest(next(sent, "").encode(), authorization)
