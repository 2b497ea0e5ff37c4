"""The server's life: claim the ports, load the model, say that it is ready, and exit when told to or broken."""

import asyncio
import contextlib
import ipaddress
import logging
import os
import socket
from collections.abc import Callable

import uvicorn

from vox8.engine.engine import Engine
from vox8.errors import DeviceLost, InvalidInput, Vox8Error
from vox8.serve.encoders import EncoderPool
from vox8.serve.http.app import create_app
from vox8.serve.http.options import ServerOptions
from vox8.serve.logs import without_exception_messages
from vox8.serve.model_host import Loader, ModelHost
from vox8.serve.services import Services
from vox8.system.signals import on_termination
from vox8.timestamps.aligner import Aligner

log = logging.getLogger(__name__)

_GRACE_SECONDS = 10  # for open requests, after SIGTERM
_POLL_SECONDS = 0.25


class Server(uvicorn.Server):
    def __init__(self, load: Loader, options: ServerOptions, model: str = "") -> None:
        """`load` takes further engine options. `model` is the name by which the user chose the model."""
        for name in ("uvicorn.error", "asyncio"):
            logging.getLogger(name).addFilter(without_exception_messages)
        with contextlib.ExitStack() as claimed:  # first, as a load may take minutes
            self._socket = claimed.enter_context(_claim_http_port(options))
            self._wyoming_socket = _claim_wyoming_port(options, self._socket.getsockname()[1])
            claimed.enter_context(self._wyoming_socket or contextlib.nullcontext())
            self.host = ModelHost(options.idle_unload)
            engine = self.host.load_now(load)
            claimed.pop_all()
        self._info, self._voices, self.encoders = engine.info, engine.voices, EncoderPool(engine.info.slots)
        self.aligner = Aligner(options.aligner, _aligner_device(options, engine))
        self._services = Services(self.host, self.encoders, self.aligner)
        self._running = contextlib.AsyncExitStack()  # ends with the main loop
        self.url = _url("http", self._socket)
        self.wyoming_url = self._wyoming_socket and _url("tcp", self._wyoming_socket)
        config = uvicorn.Config(
            create_app(self._services, engine, options, model),
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=_GRACE_SECONDS,
            timeout_keep_alive=75,  # An agent's next reply should find its connection open.
            ws_max_size=min(options.max_body_mb, 16) << 20,  # No budget can hold a frame back.
            ws_per_message_deflate=False,  # Audio does not shrink.
        )
        super().__init__(config)

    def run_until_stopped(self) -> None:
        try:
            with on_termination(self.handle_exit):
                self.run([self._socket])
        finally:
            self.aligner.close()
            self.encoders.close()
            if self.host.engine and not self.host.lost:
                self.host.engine.close()
        if self.host.lost:
            raise DeviceLost("exiting, because the GPU needs a new process")

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """Wyoming listens first, so that /health speaks for both."""
        if self._wyoming_socket:
            from vox8.serve.wyoming.server import serving

            await self._running.enter_async_context(
                serving(self._wyoming_socket, self._services, self._voices, self._info)
            )
        await super().startup(sockets)

    async def main_loop(self) -> None:
        info, also = self._info, f", and for Wyoming at {self.wyoming_url}" if self.wyoming_url else ""
        async with self._running as stack:
            print(f"vox8 is ready at {self.url} ({info.family} on {info.device}: {info.path}){also}", flush=True)
            stack.callback(asyncio.create_task(self._watch()).cancel)
            await super().main_loop()

    async def _watch(self) -> None:
        while not self.host.lost:
            loaded = self.host.engine is not None
            await self.host.unload_if_idle()
            if loaded and not (self.host.engine or self.host.open_requests):
                self.aligner.close()
            await asyncio.sleep(_POLL_SECONDS)
        self.should_exit = True


def _aligner_device(options: ServerOptions, engine: Engine) -> str:
    if options.aligner_device != "auto":
        return options.aligner_device
    return "cpu" if engine.info.device == "cpu" else engine.options.device


def _url(scheme: str, bound: socket.socket) -> str:
    host, port = bound.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _claim_http_port(options: ServerOptions) -> socket.socket:
    def check_open(where: str) -> None:
        if not options.api_key:
            if not options.allow_no_key:
                raise InvalidInput(f"{where} is open to the network: set VOXCPM_API_KEY, or pass --allow-no-key")
            log.warning("there is no API key: whoever reaches %s can speak, and save and delete voices", where)

    return _claim_port(options.host, options.port, "--host and --port", check_open)


def _claim_wyoming_port(options: ServerOptions, http_port: int) -> socket.socket | None:
    def check_open(where: str) -> None:
        log.warning("Wyoming has no key: whoever reaches %s can speak in every voice", where)

    if options.wyoming_port is None:
        if "wyoming_host" in options.model_fields_set:
            raise InvalidInput("--wyoming-host needs --wyoming-port")
        return None
    if options.wyoming_port == http_port:  # Two sockets can be bound to one port until they listen.
        raise InvalidInput("--wyoming-port must differ from --port")
    return _claim_port(options.wyoming_host, options.wyoming_port, "--wyoming-host and --wyoming-port", check_open)


def _claim_port(host: str, port: int, flags: str, check_open: Callable[[str], None]) -> socket.socket:
    """A socket that is bound but not listening, so that callers are refused until the model is ready.

    `check_open` is called first if the address is beyond loopback.
    """
    where = f"{host}:{port}"
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"cannot listen on {where}: {error}") from None
    family, kind, protocol, _, address = min(found, key=lambda entry: entry[0])  # IPv4, if the name has both
    if not ipaddress.ip_address(address[0]).is_loopback:
        check_open(where)
    claimed = socket.socket(family, kind, protocol)
    if os.name != "nt":  # There it would let two servers share the port.
        claimed.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        claimed.bind(address)
    except OSError as error:
        claimed.close()
        raise Vox8Error(f"cannot listen on {where}: {error.strerror}; see {flags}") from None
    return claimed
