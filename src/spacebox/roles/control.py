"""Control's process: the API, the data plane and the controller, without privileges."""

import asyncio
import gc
import logging
import os
import signal
import socket
import ssl
from functools import partial
from types import FrameType

import uvicorn
import uvloop

from spacebox.api import app
from spacebox.api.connections import LimitedProtocol, TlsDoor
from spacebox.control import installation, tracing
from spacebox.control.peers import Peers
from spacebox.control.service import Control
from spacebox.host import files, loading
from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.host.values import Address
from spacebox.model import limits
from spacebox.model.accounts import FirstCredentials
from spacebox.store.database import Database, StoreAway
from spacebox.wire import certificates

_RETRY_SECONDS = 2


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, control: Control, tls: ssl.SSLContext | None) -> None:
        super().__init__(config)
        self._control = control
        self._tls = tls
        self._doors: list[asyncio.Task[None]] = []

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """The first two listeners are the public ones. The data plane always takes TLS, for E2B's SDKs."""
        assert sockets
        optional = not self._control.settings.serves_tls
        with_tls = sockets[int(optional) : 2] if self._tls else []
        await super().startup([each for each in sockets if each not in with_tls])
        if self._tls:
            protocol = partial(LimitedProtocol, self.config, self.server_state, {})
            door = TlsDoor(self._tls, protocol, self.server_state.connections, optional=optional)
            self._doors = [asyncio.create_task(door.serve(each)) for each in with_tls]

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.should_exit = True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._control.end_streams()
        for door in self._doors:
            door.cancel()
        await asyncio.gather(*self._doors, return_exceptions=True)
        await super().shutdown(sockets)


def _is_a_fault(record: logging.LogRecord) -> bool:
    """Not so a WebSocket that is refused with an HTTP error, or a reply that is cut off on purpose."""
    return "without completing" not in str(record.msg)


async def _report_ready(control: Control, pipe: int) -> None:
    while not control.ready:
        await asyncio.sleep(0.005)
    gc.freeze()  # what start-up made stays, and need not be searched in the middle of a request
    os.write(pipe, b"!")


async def _open(task: Task, db: Database) -> tuple[Control, Peers]:
    """It waits for a PostgreSQL that is away."""
    while True:
        try:
            parts = await installation.open_parts(task.settings, db, apart=task.arguments["apart"])
            control = Control(task.settings, parts)
            await control.identity.adopt(FirstCredentials(**task.arguments["credentials"]))
            await parts.peers.join()
            return control, parts.peers
        except StoreAway:
            if task.settings.database_url is None:
                raise
        await asyncio.sleep(_RETRY_SECONDS)


async def _serve(task: Task, db: Database) -> None:
    control, peers = await _open(task, db)
    listeners = [socket.socket(fileno=fd) for fd in task.arguments["listeners"]]
    tls = (
        certificates.load(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), task.arguments["tls"])
        if task.arguments["tls"]
        else None
    )
    own = Address(*listeners[2 if task.settings.serves_tls else 0].getsockname()[:2])
    with loading.for_good():
        routes = app.create(control, listeners[1].getsockname()[:2], own.url, task.arguments["terminal"])
    config = uvicorn.Config(
        routes,
        http=LimitedProtocol,  # on h11, as httptools puts no bound on a request's head
        h11_max_incomplete_event_size=limits.HEADER_BYTES,
        ws="websockets-sansio",
        ws_max_size=limits.SOCKET_FRAME_BYTES,
        ws_per_message_deflate=False,
        # A slow reader answers pings late and must lose nothing. TCP keep-alive finds the dead ones.
        ws_ping_timeout=None,
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=650,
        timeout_graceful_shutdown=2,
    )
    logging.getLogger("uvicorn.error").addFilter(_is_a_fault)
    async with asyncio.TaskGroup() as tasks:
        work = [
            tasks.create_task(control.run()),
            tasks.create_task(_report_ready(control, task.arguments["ready"])),
        ]
        await _Server(config, control, tls).serve(listeners)
        for each in work:
            each.cancel()
    await peers.leave()


def serve(task: Task) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    home = Home(task.settings.home)
    with files.lock(home.control), tracing.exporting():  # a predecessor may still be dying
        db = installation.open_database(task.settings)
        try:
            uvloop.run(_serve(task, db))
        finally:
            db.close()
