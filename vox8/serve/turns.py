"""The turns of one connection: replies whose text arrives in pieces, each spoken by a task of its own."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar

from vox8.engine.speech import Speech
from vox8.errors import Cancelled, Vox8Error
from vox8.request import Request
from vox8.serve.limits import client_deadline
from vox8.serve.logs import without_exception_messages
from vox8.serve.model_host import ModelHost

log = logging.getLogger(__name__)
log.addFilter(without_exception_messages)

Message = TypeVar("Message")

# Of unfinished turns, and of the characters and clip bytes that they hold. Past these, the client is not read.
_MAX_TURNS, _MAX_HELD = 1024, 1 << 24
_CALL_SIZE = 100  # what each waiting message costs beside its text


class Reply(Protocol):
    """How a front sends one turn to its client."""

    async def speak(self, turn: "Turn", speech: Speech) -> None: ...

    async def fail(self, error: Exception) -> None: ...


class Turn:
    """It takes text at once, even before it has a place in the queue. After a failure it drops its text."""

    def __init__(self, turns: "Turns", request: Request, live: bool, reply: Reply, previous: "Turn | None") -> None:
        self.writing, self.size = live, 0
        self.over, self._audio_over = asyncio.Event(), asyncio.Event()
        self._turns, self._previous = turns, previous
        self._early: list[tuple[str, ...]] | None = []  # calls to make once `_speech` is there
        self._speech: Speech | None = None
        self._failure: Vox8Error | None = None  # why the text side closed `_speech`
        self._holdings = contextlib.AsyncExitStack()
        self.task = asyncio.create_task(self._run(request, live, reply))
        self.task.add_done_callback(self._finish)  # also if it is cancelled before it starts

    def write(self, text: str) -> None:
        self._pass_on("write", text)

    def flush(self) -> None:
        self._pass_on("flush")

    def end(self) -> None:
        self._pass_on("end")
        self.writing = False

    def cancel(self) -> None:
        if self._speech:
            self._speech.close()
        self.task.cancel()

    async def release(self) -> None:
        """Says that the last audio has been sent, so that the next turn need not wait for this one's word times."""
        self._speech = self._early = None
        await self._holdings.aclose()
        self._audio_over.set()

    async def after_previous(self) -> None:
        """Waits until the turn before has said its last."""
        if self._previous:
            await self._previous.over.wait()

    def hold(self, size: int) -> None:
        self.size, self._turns.held = self.size + size, self._turns.held + size

    def _pass_on(self, method: str, *arguments: str) -> None:
        if self._early is not None:
            self.hold(_CALL_SIZE + sum(map(len, arguments)))
            self._early.append((method, *arguments))
        elif self._speech:
            try:
                getattr(self._speech, method)(*arguments)
            except Vox8Error as error:
                self._failure = self._failure or error
                self._speech.close()

    async def _run(self, request: Request, live: bool, reply: Reply) -> None:
        try:
            async with self._holdings:
                await self._holdings.enter_async_context(self._turns.places)
                speech = await self._holdings.enter_async_context(self._turns.host.submit(request, live))
                self._speech, early, self._early = speech, self._early, None
                for call in early or ():
                    self._pass_on(*call)
                if self._previous:
                    await self._previous._audio_over.wait()
                try:
                    await reply.speak(self, speech)
                except Cancelled as error:
                    raise self._failure or error from None
        except Exception as error:
            if not isinstance(error, Vox8Error):
                log.exception("a turn failed")
            self._speech = self._early = None
            await self.after_previous()
            with contextlib.suppress(Cancelled):  # The client has stopped reading.
                await reply.fail(error)

    def _finish(self, _: object) -> None:
        self._speech = self._early = self._previous = None
        self.hold(-self.size)
        self._turns.unfinished.pop(self)
        self._audio_over.set()
        self.over.set()


class Turns:
    def __init__(self, host: ModelHost, at_once: int = 2, in_order: bool = True) -> None:
        """Only `at_once` turns hold a place in the queue. `in_order`, each is spoken after the one before."""
        self.host, self.places, self._in_order = host, asyncio.Semaphore(at_once), in_order
        self.unfinished: dict[Turn, None] = {}  # oldest first
        self.held = 0
        self._clip: bytes | None = None  # the latest turn's

    def open(self, request: Request, reply: Reply, live: bool = True) -> Turn:
        """A turn that is not `live` has all its text in `request`."""
        previous = next(reversed(self.unfinished), None) if self._in_order else None
        turn = Turn(self, request, live, reply, previous)
        turn.hold(len(request.text) + (0 if request.clip is self._clip else len(request.clip or b"")))
        self.unfinished[turn], self._clip = None, request.clip
        return turn

    async def receive(self, read: Callable[[], Awaitable[Message]], writing: bool) -> Message | None:
        """The client's next message, once there is room for it.

        None if a client that is `writing` a turn has sent nothing for too long: its turn holds a place in the queue.
        """
        while len(self.unfinished) >= _MAX_TURNS or self.held > _MAX_HELD:
            if not (ended := next((turn for turn in self.unfinished if not turn.writing), None)):
                break
            await ended.over.wait()
        with contextlib.suppress(Cancelled), client_deadline() if writing else contextlib.nullcontext():
            return await read()
        return None

    async def finished(self) -> None:
        while self.unfinished:
            await next(iter(self.unfinished)).over.wait()

    async def cancel(self) -> None:
        """Nothing more of these turns is sent once this has returned."""
        for turn in self.unfinished:
            turn.cancel()
        await self.finished()
