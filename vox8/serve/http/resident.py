"""The one engine, which may give its memory back while nobody speaks."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable

from vox8.engine import Engine
from vox8.models import release_memory
from vox8.voices.voice import Voice

log = logging.getLogger(__name__)


class Resident:
    """Loads at once. After that it is for the event loop's thread alone."""

    def __init__(self, load: Callable[..., Engine], idle_seconds: float | None = None) -> None:
        self._load, self._idle_seconds = load, idle_seconds
        self._carried: dict[str, Voice] = {}  # options that one engine leaves to the next
        engine = self._settled_engine()
        self.engine: Engine | None = engine
        self.info, self.voices = engine.info, engine.voices
        self.default_voice_name = engine.defaults.voice
        self._users = 0
        self._holds_memory = True  # also after a load that failed half way
        self._last_use = time.monotonic()
        self._changing = asyncio.Lock()

    @property
    def lost(self) -> bool:
        return self.engine is not None and self.engine.scheduler.lost.is_set()

    @contextlib.asynccontextmanager
    async def use(self) -> AsyncIterator[Engine]:
        self._users += 1
        try:
            # Shielded: a load whose caller has left must still land here, or the next one would hold a second copy.
            yield self.engine or await asyncio.shield(self._reload())
        finally:
            self._users -= 1
            self._last_use = time.monotonic()

    async def unload_if_idle(self) -> None:
        if self._idle_seconds is None or self._users or time.monotonic() - self._last_use < self._idle_seconds:
            return
        if self._holds_memory and not self._changing.locked():
            async with self._changing:
                engine, self.engine, self._holds_memory = self.engine, None, False
                if engine:
                    if engine.defaults.voice and engine.default_voice:
                        self._carried = {"fallback_voice": engine.default_voice}
                    await asyncio.to_thread(engine.close)
                del engine
                await asyncio.to_thread(release_memory)
            log.info("unloaded the model after %g s of silence", self._idle_seconds)

    def _settled_engine(self) -> Engine:
        engine = self._load(**self._carried)
        release_memory()
        return engine

    async def _reload(self) -> Engine:
        async with self._changing:
            if self.engine is None:
                started, self._holds_memory = time.monotonic(), True
                self.engine = await asyncio.to_thread(self._settled_engine)
                self.info, self._last_use = self.engine.info, time.monotonic()
                log.info("loaded the model again in %.1f s", self._last_use - started)
            return self.engine
