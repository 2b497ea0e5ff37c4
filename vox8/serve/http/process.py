"""The server's life: claim the port, load the model, say that it is ready, and exit when told to or broken."""

import asyncio
import ipaddress
import logging
import os
import socket

import uvicorn

from vox8.errors import DeviceLost, InvalidInput, Vox8Error
from vox8.serve.encoders import EncoderPool
from vox8.serve.http.app import create_app
from vox8.serve.http.options import ServerOptions
from vox8.serve.logs import without_exception_messages
from vox8.serve.model_host import Loader, ModelHost
from vox8.system.signals import on_termination

log = logging.getLogger(__name__)

_GRACE_SECONDS = 10  # for open requests, after SIGTERM
_POLL_SECONDS = 0.25


class Server(uvicorn.Server):
    def __init__(self, load: Loader, options: ServerOptions, model: str = "") -> None:
        """`load` takes further engine options. `model` is the name by which the user chose the model."""
        for name in ("uvicorn.error", "asyncio"):
            logging.getLogger(name).addFilter(without_exception_messages)
        self._socket = _claim_port(options)  # first, as a load may take minutes
        try:
            self.host = ModelHost(options.idle_unload)
            engine = self.host.load_now(load)
        except BaseException:
            self._socket.close()
            raise
        self._info, self.encoders = engine.info, EncoderPool(engine.info.slots)
        host, port = self._socket.getsockname()[:2]
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        config = uvicorn.Config(
            create_app(self.host, engine, self.encoders, options, model),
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
            self.encoders.close()
            if self.host.engine and not self.host.lost:
                self.host.engine.close()
        if self.host.lost:
            raise DeviceLost("exiting, because the GPU needs a new process")

    async def main_loop(self) -> None:
        info = self._info
        print(f"vox8 is ready at {self.url} ({info.family} on {info.device}: {info.path})", flush=True)
        watch = asyncio.create_task(self._watch())
        await super().main_loop()
        watch.cancel()

    async def _watch(self) -> None:
        while not self.host.lost:
            await self.host.unload_if_idle()
            await asyncio.sleep(_POLL_SECONDS)
        self.should_exit = True


def _claim_port(options: ServerOptions) -> socket.socket:
    """A socket that is bound but not listening, so that callers are refused until the model is ready."""
    where = f"{options.host}:{options.port}"
    try:
        found = socket.getaddrinfo(options.host.strip("[]"), options.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InvalidInput(f"cannot listen on {where}: {error}") from None
    family, kind, protocol, _, address = min(found, key=lambda entry: entry[0])  # IPv4, if the name has both
    if not (options.api_key or ipaddress.ip_address(address[0]).is_loopback):
        if not options.allow_no_key:
            raise InvalidInput(f"{where} is open to the network: set VOXCPM_API_KEY, or pass --allow-no-key")
        log.warning("there is no API key: whoever reaches %s can speak, and save and delete voices", where)
    claimed = socket.socket(family, kind, protocol)
    if os.name != "nt":  # There it would let two servers share the port.
        claimed.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        claimed.bind(address)
    except OSError as error:
        claimed.close()
        raise Vox8Error(f"cannot listen on {where}: {error.strerror}; see --host and --port") from None
    return claimed
