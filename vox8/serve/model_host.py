"""The model behind a server: loading, swapping, unloading when idle, and submitting requests from an event loop."""

import asyncio
import contextlib
import logging
import time
import traceback
from collections.abc import AsyncIterator, Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import anyio

from vox8.engine.engine import Engine
from vox8.engine.speech import Speech
from vox8.errors import NotLoaded, Overloaded
from vox8.request import Request
from vox8.runtime.memory import release_memory
from vox8.serve.metrics import Metrics

log = logging.getLogger(__name__)

DRAIN_SECONDS = 60.0  # that open requests may keep a freed or replaced model

_QUICK_CHARACTERS = 2000
_SUBMITTERS = 512  # threads, made on demand. Each new voice holds one, and a cached voice must not queue behind them.

Loader = Callable[..., Engine]  # It takes further engine options. Equal loaders give the same engine.


@dataclass(frozen=True)
class ModelSpec:
    """The usual `Loader`."""

    model: str | Path
    options: Mapping[str, object]

    def __call__(self, **more: object) -> Engine:
        return Engine(self.model, **self.options, **more)


@dataclass(eq=False)
class _Model:
    loader: Loader
    engine: Engine | None = None  # None while it is unloaded
    carried: dict[str, object] = field(default_factory=dict)  # options that one engine leaves to the next
    users: int = 0
    last_use: float = 0.0
    idle: asyncio.Event = field(default_factory=asyncio.Event)


class ModelHost:
    """Holds one model for every front. After `load_now`, it is for the event loop's thread alone."""

    def __init__(self, idle_seconds: float | None = None) -> None:
        self.metrics = Metrics(lambda: self.engine, lambda: self.open_requests)
        self._idle_seconds, self._capacity = idle_seconds, 1
        self._current: _Model | None = None
        self._draining: dict[_Model, asyncio.Task[None]] = {}
        self._changing = asyncio.Lock()  # Memory must not be released while a load captures its graphs.
        self._submitters = ThreadPoolExecutor(_SUBMITTERS, "vox8-submit")

    @property
    def engine(self) -> Engine | None:
        return self._current.engine if self._current else None

    @property
    def loading(self) -> bool:
        return self._changing.locked()

    @property
    def lost(self) -> bool:
        """Whether the GPU has failed for good."""
        return self.engine is not None and self.engine.scheduler.lost.is_set()

    @property
    def open_requests(self) -> int:
        """Each counts until its last byte has been sent."""
        return self._current.users if self._current else 0

    def refuse_if_full(self) -> None:
        if self.open_requests >= self._capacity:
            raise Overloaded(f"the queue is full: {self.open_requests} requests are open")

    def load_now(self, loader: Loader) -> Engine:
        """Loads the first model on this thread, before there is an event loop."""
        self._current = _Model(loader)
        return self._build(self._current)

    async def load(self, loader: Loader) -> Engine:
        """Loads a model unless it is here. The present one serves until that is ready, and stays if that fails."""
        await anyio.sleep(0)  # Its first use imports what `client_deadline` needs, which a request must not wait for.
        async with self._changing:
            known = (model for model in (self._current, *self._draining) if model and model.loader == loader)
            model = next(known, None) or _Model(loader)
            engine = model.engine or await self._build_in_thread(model)
            if model in self._draining:
                self._draining.pop(model).cancel()
            if model is not self._current:
                self._evict()
            self._current = model
            return engine

    async def free(self) -> None:
        """Refuses new requests at once. Returns when the open ones have ended and the memory is back."""
        async with self._changing:
            self._evict()
        if self._draining:
            await asyncio.wait(self._draining.values())

    async def unload_if_idle(self) -> None:
        """After `idle_seconds` without a request. The next one loads the model again."""
        model = self._current
        if self._idle_seconds is None or not (model and model.engine) or model.users or self.loading:
            return
        if time.monotonic() - model.last_use >= self._idle_seconds:
            async with self._changing:
                await self._unload(model)

    @contextlib.asynccontextmanager
    async def submit(self, request: Request, live: bool = False) -> AsyncIterator[Speech]:
        """A request's speech, which is closed and counted in the metrics when the block ends."""
        if (model := self._current) is None:
            raise NotLoaded("model not loaded")
        with self.metrics.counting("live" if live else "whole" if request.whole else "streamed") as counted:
            self.refuse_if_full()
            model.users += 1
            model.idle.clear()
            try:
                # Shielded: a load whose caller has left must still land here, or the next would hold a second copy.
                engine = model.engine or await asyncio.shield(self.load(model.loader))
                with await self._open(engine, request, live) as counted.speech:
                    del request  # It may hold a large clip.
                    yield counted.speech
            finally:
                model.users, model.last_use = model.users - 1, time.monotonic()
                if not model.users:
                    model.idle.set()

    async def _open(self, engine: Engine, request: Request, live: bool) -> Speech:
        submit = engine.submit_live if live else engine.submit
        if len(request.text) < _QUICK_CHARACTERS and not engine.may_block(request):
            return submit(request)  # A trip through a thread would cost more than the work.
        submitting: Future[Speech] = self._submitters.submit(submit, request)
        try:
            return await asyncio.wrap_future(submitting)
        except asyncio.CancelledError:
            submitting.add_done_callback(_close_abandoned)
            raise

    def _build(self, model: _Model) -> Engine:
        started = time.monotonic()
        engine = model.loader(**model.carried)
        release_memory()
        model.engine, model.last_use, info = engine, time.monotonic(), engine.info
        self.metrics.slots, self._capacity = info.slots, info.slots + engine.options.max_queue
        log.info("loaded %s on %s in %.1f s: %s", engine.name, info.device, model.last_use - started, info.path)
        return engine

    async def _build_in_thread(self, model: _Model) -> Engine:
        try:
            return await asyncio.to_thread(self._build, model)
        except Exception as error:
            # Their frames hold the tensors that had been loaded.
            cause: BaseException | None = error
            while cause:
                traceback.clear_frames(cause.__traceback__)
                cause = cause.__context__
            await asyncio.to_thread(release_memory)
            raise

    def _evict(self) -> None:
        if self._current:
            self._draining[self._current] = asyncio.create_task(self._drain(self._current))
            self._current = None

    async def _drain(self, model: _Model) -> None:
        if model.users:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(model.idle.wait(), DRAIN_SECONDS)
        async with self._changing:
            await self._unload(model)
            del self._draining[model]

    async def _unload(self, model: _Model) -> None:
        engine, model.engine = model.engine, None
        if engine:
            if engine.defaults.voice and engine.default_voice:
                model.carried = {"fallback_voice": engine.default_voice}
            await asyncio.to_thread(engine.close)
            log.info("unloaded %s", engine.name)
        del engine
        await asyncio.to_thread(release_memory)


def _close_abandoned(submitted: "Future[Speech]") -> None:
    with contextlib.suppress(Exception):
        submitted.result().close()
