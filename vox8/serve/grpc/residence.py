"""Which model is loaded. Loading and freeing may be repeated, and may overlap calls that are speaking."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from vox8.allowed_paths import AllowedPaths
from vox8.engine import Engine
from vox8.errors import Vox8Error
from vox8.models import release_memory
from vox8.serve.grpc.clip_access import allowed_clips
from vox8.serve.grpc.translate import LoadOrder

log = logging.getLogger(__name__)

DRAIN_SECONDS = 60.0  # that open calls may keep a freed or replaced model


class NotLoaded(Vox8Error):
    """No model is loaded. The host's router looks for this message."""


class WrongModel(Vox8Error):
    """The call is meant for another model. The host's router looks for this message too."""


@dataclass(eq=False)
class LoadedModel:
    order: LoadOrder
    engine: Engine
    identity: str = ""
    clips: AllowedPaths = field(default_factory=AllowedPaths)
    calls: int = 0
    idle: asyncio.Event = field(default_factory=asyncio.Event)


class Residence:
    """For the event loop's thread alone."""

    def __init__(self) -> None:
        self._current: LoadedModel | None = None
        self._draining: dict[LoadedModel, asyncio.Task[None]] = {}
        self._leaving: set[asyncio.Task[None]] = set()
        self._changing = asyncio.Lock()  # Memory must not be released while a load captures its graphs.

    @property
    def engine(self) -> Engine | None:
        return self._current.engine if self._current else None

    @property
    def loading(self) -> bool:
        return self._changing.locked()

    @property
    def busy(self) -> bool:
        return any(tenant and tenant.calls for tenant in (self._current, *self._draining))

    async def load(self, order: LoadOrder, identity: str) -> None:
        """The present model serves until the new one is ready, and stays if that fails."""
        async with self._changing:
            tenant = next((old for old in (self._current, *self._draining) if old and old.order == order), None)
            if tenant is None:
                tenant = LoadedModel(order, await self._build(order))
            elif tenant in self._draining:
                self._draining.pop(tenant).cancel()
            tenant.clips = await asyncio.to_thread(allowed_clips, order, tenant.engine, identity)
            if tenant is not self._current:
                self._evict()
            self._current, tenant.identity = tenant, identity

    async def free(self) -> None:
        """New calls are refused at once. Returns when the open ones have ended and the memory is back."""
        async with self._changing:
            self._evict()
        if self._leaving:
            await asyncio.wait(self._leaving)

    async def sweep(self) -> None:
        """Releases what a failed load left."""
        async with self._changing:
            await asyncio.to_thread(release_memory)

    @contextlib.contextmanager
    def call(self, identity: str) -> Iterator[LoadedModel]:
        tenant = self._current
        if tenant is None:
            raise NotLoaded("model not loaded")
        if identity and tenant.identity and identity != tenant.identity:
            raise WrongModel(f"model identity mismatch: {tenant.identity!r} is loaded, not {identity!r:.200}")
        tenant.calls += 1
        tenant.idle.clear()
        try:
            yield tenant
        finally:
            tenant.calls -= 1
            if not tenant.calls:
                tenant.idle.set()

    async def _build(self, order: LoadOrder) -> Engine:
        started = time.perf_counter()
        engine = await asyncio.to_thread(Engine, order.model, **order.options)
        await asyncio.to_thread(release_memory)
        info = engine.info
        log.info("loaded %s on %s in %.1f s: %s", order.model, info.device, time.perf_counter() - started, info.path)
        return engine

    def _evict(self) -> None:
        if self._current:
            task = self._draining[self._current] = asyncio.create_task(self._drain(self._current))
            self._leaving.add(task)
            task.add_done_callback(self._leaving.discard)
            self._current = None

    async def _drain(self, tenant: LoadedModel) -> None:
        if tenant.calls:
            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(tenant.idle.wait(), DRAIN_SECONDS)
        async with self._changing:
            del self._draining[tenant]
            await asyncio.to_thread(tenant.engine.close)
            del tenant.engine
            await asyncio.to_thread(release_memory)
        log.info("unloaded %s", tenant.order.model)
