"""The backend's life as a child of the host: listen at once, and exit when told to, orphaned or broken."""

import asyncio
import importlib.util
import logging
import os
import re
import signal
from collections.abc import Mapping
from typing import NoReturn

import grpc

from vox8.serve.grpc.service import Backend
from vox8.serve.model_host import ModelHost
from vox8.system.signals import TERMINATION_SIGNALS

log = logging.getLogger(__name__)

_GRACE_SECONDS = 10  # for open calls after SIGTERM; the host kills after 15
_POLL_SECONDS = 0.25
_CLEANUP_POLLS = 12
_SERVER_OPTIONS = (
    ("grpc.max_receive_message_length", 50 << 20),  # the host's own limit
    ("grpc.so_reuseport", 0),  # A second backend on our port must fail, not take half of the calls.
)
_DURATION = re.compile(r"(\d+(?:\.\d+)?)(ms|s|m|)")
_UNITS = {"ms": 0.001, "s": 1, "": 1, "m": 60}


def serve(address: str) -> NoReturn:
    loops = importlib.import_module("uvloop") if importlib.util.find_spec("uvloop") else asyncio
    status = loops.new_event_loop().run_until_complete(_serve(address, ModelHost()))
    logging.shutdown()
    os._exit(status)  # A thread may be in a load or in a hung GPU call, and an orderly exit would wait for it.


async def _serve(address: str, host: ModelHost) -> int:
    token = os.environ.get("LOCALAI_GRPC_AUTH_TOKEN", "")
    backend = Backend(host, token)
    server = grpc.aio.server(handlers=[backend.handlers()], options=_SERVER_OPTIONS)
    try:
        port = server.add_insecure_port(address)
    except RuntimeError:
        log.error("cannot listen on %s: the address is taken, or is not a HOST:PORT of this machine", address)
        return 1
    told = asyncio.Event()
    for number in (signal.SIGINT, *TERMINATION_SIGNALS):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores it
            asyncio.get_running_loop().add_signal_handler(number, told.set)
    watches = [asyncio.create_task(watch) for watch in (told.wait(), _device_lost(host), _orphaned(os.getppid()))]
    await server.start()
    name = address.rpartition(":")[0]
    log.info("listening on %s:%d", name, port)
    if not token and not name.startswith(("127.", "localhost", "[::1]", "unix")):
        log.warning("LOCALAI_GRPC_AUTH_TOKEN is not set: whoever reaches this port can read and write files as us")
    await asyncio.wait(watches, return_when=asyncio.FIRST_COMPLETED)
    await server.stop(_GRACE_SECONDS if told.is_set() else 1)
    for _ in range(_CLEANUP_POLLS):  # Cancelled calls remove their files.
        await asyncio.sleep(_POLL_SECONDS if backend.busy else 0)
    return 0 if told.is_set() else 1


async def _device_lost(host: ModelHost) -> None:
    """Returns when the GPU has failed. LocalAI keeps a live process however it fails, and replaces a dead one."""
    while not host.lost:
        await asyncio.sleep(_POLL_SECONDS)
    log.critical("exiting, because the GPU needs a new process")


async def _orphaned(parent: int) -> None:
    interval = parent_watch_interval(os.environ)
    if interval is None or parent == 1:
        await asyncio.Future()
    while os.getppid() == parent:
        await asyncio.sleep(interval or 0)
    log.error("exiting, because the parent process has ended")


def parent_watch_interval(environment: Mapping[str, str]) -> float | None:
    """Seconds between checks on the parent process, by LocalAI's variables. None turns the watch off."""
    if environment.get("LOCALAI_BACKEND_PARENT_WATCH", "").strip().lower() in ("false", "0", "no", "off"):
        return None
    given = _DURATION.fullmatch(environment.get("LOCALAI_BACKEND_PARENT_WATCH_INTERVAL", "").strip())
    return (float(given[1]) * _UNITS[given[2]] if given else 0) or 2
