"""The six calls of the backend protocol."""

import asyncio
import contextlib
import hmac
import json
import logging
import re
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import grpc
from grpc import StatusCode
from grpc.aio import ServicerContext

from vox8.audio.pcm import pcm16
from vox8.engine import Engine
from vox8.errors import Cancelled, DeviceLost, InvalidInput, Overloaded, Vox8Error
from vox8.request import Request
from vox8.serve.grpc import wire
from vox8.serve.grpc.destination import Contested, Destinations
from vox8.serve.grpc.reply_lock import ReplyLock
from vox8.serve.grpc.residence import NotLoaded, Residence, WrongModel
from vox8.serve.grpc.translate import load_order, speech_request
from vox8.serve.grpc.wav_limit import pcm_within_limit
from vox8.speech import Speech

log = logging.getLogger(__name__)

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
_QUICK_CHARACTERS = 2000
_FREE_SECONDS = 4  # The host gives Free 5.


class Backend:
    def __init__(self, residence: Residence, token: str = "") -> None:
        self._residence = residence
        self._authorization = f"Bearer {token}".encode() if token else None
        self._destinations = Destinations()
        self._reply_lock = ReplyLock()
        self._submitters = ThreadPoolExecutor(8, "vox8-submit")  # A new voice holds one while it is encoded.

    @property
    def busy(self) -> bool:
        """Whether an exit now could leave a call's files behind, or give up the reply lock too soon."""
        return self._residence.busy or self._reply_lock.held

    def handlers(self) -> grpc.GenericRpcHandler:
        return wire.handlers(lambda name: self._guarded(name, getattr(self, name)))

    async def Health(self, message: Any, context: ServicerContext) -> Any:
        return wire.Reply(message=b"OK")

    async def LoadModel(self, message: Any, context: ServicerContext) -> Any:
        # A load cannot be interrupted, so it outlives a caller who hangs up, and a second call finds it done.
        return await asyncio.shield(self._load(message))

    async def TTS(self, message: Any, context: ServicerContext) -> Any:
        with self._residence.call(message.ModelIdentity) as model:
            request, options = speech_request(message, model.clips, whole=True), model.order.backend
            try:
                with self._destinations.reserve(message.dst) as destination:
                    with await self._submit(model.engine, request) as speech:
                        audio = pcm_within_limit(speech, request.text, _speed(model.engine, request))
                        await destination.write(speech.sample_rate, audio)
                    lock_file = model.order.path_of(options.reply_lock) if options.reply_lock else None
                    await self._reply_lock.acquire(destination.path, lock_file, options.reply_gap)
            except OSError as error:
                raise Vox8Error(f"cannot write {message.dst}: {error.strerror}") from None
        return wire.Result(success=True, message="; ".join([f"seed {speech.seed}", *speech.notes]))

    async def TTSStream(self, message: Any, context: ServicerContext) -> None:
        with (
            self._residence.call(message.ModelIdentity) as model,
            await self._submit(model.engine, speech_request(message, model.clips, whole=False)) as speech,
        ):
            first = True
            async for chunk in speech:
                audio = pcm16(chunk)
                for start in range(0, len(audio), _LONGEST_REPLY):
                    # The host answers HTTP 200 on the header, so that waits for the first audio.
                    header, first = _stream_header(speech) if first else b"", False
                    await context.write(wire.Reply(message=header, audio=audio[start : start + _LONGEST_REPLY]))

    async def Status(self, message: Any, context: ServicerContext) -> Any:
        """The protocol has no field for text, so the path in use is told in the breakdown's keys."""
        states, engine = wire.StatusResponse, self._residence.engine
        if engine is None:
            return states(state=states.BUSY if self._residence.loading else states.UNINITIALIZED)
        info, load, memory = engine.info, engine.scheduler.load(), engine.runner.memory()
        breakdown = {
            **memory,
            "open requests": load.requests,
            "waiting requests": load.waiting,
            "busy slots": load.busy_slots,
            f"device: {info.device}": 0,
            f"path: {info.path}": 0,
        }
        if info.fallback_reason:
            breakdown[f"fallback: {info.fallback_reason}"] = 0
        state = states.ERROR if engine.scheduler.lost.is_set() else states.BUSY if load.requests else states.READY
        return states(state=state, memory={"total": sum(memory.values()), "breakdown": breakdown})

    async def Free(self, message: Any, context: ServicerContext) -> Any:
        try:
            await asyncio.wait_for(asyncio.shield(self._residence.free()), _FREE_SECONDS)
        except asyncio.TimeoutError:
            return wire.Result(success=True, message="the model is freed when its open calls end")
        return wire.Result(success=True)

    async def _load(self, message: Any) -> Any:
        try:
            await self._residence.load(load_order(message), message.Model)
            return wire.Result(success=True)
        except Exception as error:
            reason = str(error) if isinstance(error, Vox8Error) else f"{type(error).__name__}: {error}"
            log.error("the load failed: %s", reason, exc_info=not isinstance(error, Vox8Error))
        await self._residence.sweep()  # Only now is the traceback gone, and the tensors that it held.
        return wire.Result(success=False, message=reason.encode(errors="replace").decode())

    async def _submit(self, engine: Engine, request: Request) -> Speech:
        if len(request.text) < _QUICK_CHARACTERS and not engine.may_block(request):
            return engine.submit(request)  # A trip through a thread would cost more than the work.
        submitting = self._submitters.submit(engine.submit, request)
        try:
            return await asyncio.wrap_future(submitting)
        except asyncio.CancelledError:
            submitting.add_done_callback(_close_abandoned)
            raise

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
                log.error("%s failed with %s\n%s", name, type(error).__name__, _frames(error))
            return await context.abort(code, detail[:_LONGEST_DETAIL].encode(errors="replace").decode())

        return call


def _stream_header(speech: Speech) -> bytes:
    notes = {"notes": speech.notes} if speech.notes else {}
    return json.dumps({"sample_rate": speech.sample_rate, "seed": speech.seed, **notes}).encode()


def _speed(engine: Engine, request: Request) -> float:
    return engine.defaults.updated({"speed": request.options.get("speed", engine.defaults.speed)}).speed


def _close_abandoned(submitted: "Future[Speech]") -> None:
    with contextlib.suppress(Exception):
        submitted.result().close()


def _carries(context: ServicerContext, authorization: bytes) -> bool:
    sent = (value for key, value in context.invocation_metadata() or () if key == "authorization")
    return hmac.compare_digest(next(sent, "").encode(), authorization)


def _frames(error: Exception) -> str:
    return "".join(traceback.format_tb(error.__traceback__))
