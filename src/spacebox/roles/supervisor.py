"""`spacebox serve`, `control` and `worker`: starts their roles, and starts them again when they die."""

import asyncio
import itertools
import json
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from spacebox.host import files, preflight
from spacebox.host.home import Home
from spacebox.host.lease import Lease
from spacebox.host.progress import say
from spacebox.host.tasks import Task
from spacebox.host.values import Address
from spacebox.model.accounts import OPERATOR_EMAIL
from spacebox.model.errors import unmet
from spacebox.provision import setup
from spacebox.provision.uninstall import destroy_unbound
from spacebox.roles import process, provisions
from spacebox.roles.leases import Leases
from spacebox.roles.lineups import Cast, Lineup, Part, require_own_home
from spacebox.wire.channel import ready
from spacebox.wire.racing import first_of
from spacebox.worker import linux

log = logging.getLogger(__name__)

_START_SECONDS = 600
_STOP_SECONDS = 10
_FIRST_LEASE_SECONDS = 30
_LOG_BYTES = 8 * 1024 * 1024


class _Role:
    def __init__(self, cast: Cast) -> None:
        self.name = cast.name
        self._task = cast.task
        self._fds = cast.fds
        self._child: subprocess.Popen[bytes] | None = None
        self.ended = asyncio.Event()

    def start(self) -> None:
        self.ended.clear()
        with self._task.as_file() as file:
            # In a session of its own, so that the terminal's Ctrl-C reaches the supervisor alone.
            argv = [sys.executable, "-B", "-P", "-m", "spacebox.roles", self.name]
            self._child = subprocess.Popen(
                argv, stdin=file, pass_fds=self._fds, cwd="/", start_new_session=True
            )

    def reaped(self, pid: int, status: int) -> None:
        if self._child and self._child.pid == pid:
            self._child.returncode = os.waitstatus_to_exitcode(status)
            self.ended.set()

    async def keep_running(self) -> None:
        pause = 0.0
        while True:
            began = time.monotonic()
            await self.ended.wait()
            pause = min(5.0, 2 * pause + 0.05) if time.monotonic() - began < 5 else 0.0
            log.error(
                "%s ended with status %s; starting it again",
                self.name,
                self._child and self._child.returncode,
            )
            await asyncio.sleep(pause)
            self.start()

    async def stop(self) -> None:
        for number in (signal.SIGTERM, signal.SIGKILL):
            if self._child and not self.ended.is_set():
                os.kill(self._child.pid, number)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.ended.wait(), _STOP_SECONDS)


def _reap(roles: Sequence[_Role]) -> None:
    """runsc's processes end up as our children too, and a container's first process may not reap them."""
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            for role in roles:
                role.reaped(*ended)


class _Supervisor:
    def __init__(self, task: Task, part: Part, temporary: bool) -> None:
        self._task = task
        self._part = part
        self._temporary = temporary
        self._home = Home(task.settings.home)
        self._lineup = Lineup(task, part, temporary)

    def _urls(self) -> tuple[str, str]:
        """Of the API and the data plane, for this host's own clients. A worker has neither."""
        if self._part is Part.WORKER:
            return "", ""
        api_url, data_plane_url, *local = (each.url for each in self._lineup.addresses)
        return (local[0], local[0]) if local else (api_url, data_plane_url)

    async def run(self, on_ready: Callable[[list[Address]], None]) -> None:
        task, home, loop = self._task, self._home, asyncio.get_running_loop()
        linux.adopt_orphans()
        readiness, report = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        roles = list(map(_Role, self._lineup.casts(report)))
        clients = provisions.unix_listener(home.server_socket, task.owner)
        leases = Leases(*self._urls(), self._temporary, lambda: home.tenant_key.read_text().strip())
        loop.add_signal_handler(signal.SIGCHLD, _reap, roles)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN or number is not signal.SIGHUP:  # nohup
                loop.add_signal_handler(number, leases.stop.set)
        try:
            for role in roles:
                role.start()
            mishaps = (event.wait() for event in (leases.stop, *(role.ended for role in roles)))
            if await first_of(ready(readiness), *mishaps, asyncio.sleep(_START_SECONDS)) == 0:
                loop.add_reader(readiness, os.read, readiness, 64)
                with suppress(OSError):  # a full disk is no reason not to serve
                    home.ready.touch()
                on_ready(self._lineup.addresses)
                await self._oversee(roles, leases, clients)
            elif not leases.stop.is_set():
                raise unmet("the server did not start; its roles' last words are above")
        finally:
            home.ready.unlink(missing_ok=True)
            home.server_socket.unlink(missing_ok=True)
            for role in roles:
                await role.stop()
            if self._part is not Part.CONTROL:
                await destroy_unbound(task.settings)
            home.worker_socket.unlink(missing_ok=True)
            home.gateway_socket.unlink(missing_ok=True)
            # The end of the process closes these, and so tells their holders that all is over.
            for writer in leases.waiting_for_exit:
                os.dup(writer.get_extra_info("socket").fileno())

    async def _oversee(self, roles: Sequence[_Role], leases: Leases, clients: socket.socket) -> None:
        # From 3.13 on, asyncio looks up the name that the socket was bound by, which leads nowhere by now.
        keep: dict[str, Any] = {"cleanup_socket": False} if sys.version_info >= (3, 13) else {}
        server = await asyncio.start_unix_server(leases.serve, sock=clients, backlog=4096, **keep)
        async with asyncio.TaskGroup() as group:
            keepers = [group.create_task(role.keep_running()) for role in roles]
            while not leases.stop.is_set():
                await first_of(leases.stop.wait(), asyncio.sleep(_FIRST_LEASE_SECONDS))
                if self._temporary and not leases.count:  # whoever asked for this server never came
                    leases.stop.set()
            for keeper in keepers:
                keeper.cancel()
        server.close()


class _Running(Exception):
    """Another server has this home."""


@contextmanager
def _the_only_server(task: Task, part: Part, temporary: bool) -> Iterator[None]:
    home = Home(task.settings.home)
    require_own_home(task, part)
    if part is not Part.CONTROL:
        preflight.insist(preflight.findings(task.settings))
    files.make_folder(home.root, owner=task.owner)
    files.make_folder(home.run, 0o755)
    for attempt in itertools.count():
        with files.lock_if_free(home.server_lock) as held:
            if held:
                home.ready.unlink(missing_ok=True)  # a killed server's
                yield
                return
        if (lease := Lease.probe(home)) and temporary:
            raise _Running
        if lease and not lease.temporary:
            raise unmet(f"this home's server is running already{lease.api_url and ', at '}{lease.api_url}")
        if attempt == 10:
            say("waiting for another spacebox that is using this home")
        time.sleep(0.1)


def serve(task: Task) -> None:
    part = Part(task.arguments.get("part", Part.WHOLE))
    tell: Callable[[str], None] = log.info if task.settings.log_format == "json" else say

    def announce(addresses: list[Address]) -> None:
        if part is Part.WORKER:
            found = {"address": str(addresses[0])}
            tell(f"ready: listening for control at {addresses[0]}")
        else:
            scheme = "https:" if task.settings.serves_tls else "http:"
            api_url, data_plane_url = (each.url.replace("http:", scheme) for each in addresses[:2])
            found = {"api_url": api_url, "data_plane_url": data_plane_url}
            tell(f"ready: API at {api_url}, data plane at {data_plane_url}")
            path = Home(task.settings.home).console_password
            password = f"the password in {path}" if path.exists() else "SPACE_CONSOLE_PASSWORD"
            console = f"{task.settings.public_url or api_url}/console/"
            tell(f"console at {console} for {OPERATOR_EMAIL}, with {password}")
            tell('point a client at it with: eval "$(spacebox env)"')
        if task.arguments.get("json"):
            print(json.dumps(found | {"pid": os.getpid()}), flush=True)

    with _the_only_server(task, part, temporary=False):
        supervisor = _Supervisor(task, part, temporary=False)
        if part is not Part.CONTROL:
            setup.run(task, console=part is Part.WHOLE)
        process.begin("supervisor", task.settings)
        asyncio.run(supervisor.run(announce))
    tell("stopped; sandboxes keep running (`spacebox down` suspends them)")


def serve_temporarily(task: Task) -> None:
    """Returns once a server is ready. That one goes on in the background until its last lease has ended."""
    anywhere = Address("127.0.0.1", 0)
    task = replace(
        task, settings=replace(task.settings, listen=anywhere, data_plane_listen=anywhere, tls="off")
    )
    with suppress(_Running), _the_only_server(task, Part.WHOLE, temporary=True):
        if not task.arguments.get("as_it_is"):
            setup.run(task, thorough=False)
        home = Home(task.settings.home)
        if not home.log.exists() or home.log.stat().st_size > _LOG_BYTES:
            files.replace(home.log, b"", owner=task.owner, durable=False)
        provisions.credentials(task, home)  # here, where what it says can be seen
        logged = home.log.stat().st_size
        news, tell = os.pipe()
        if os.fork():
            os.close(tell)
            if not os.read(news, 1):
                raise unmet(
                    f"the server did not start:\n{home.log.read_bytes()[logged:].decode(errors='replace')}"
                )
            return
        os.setsid()
        os.chdir("/")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        for fd in (1, 2):
            os.dup2(os.open(home.log, os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW), fd)
        process.begin("supervisor", task.settings)

        def announce(_: object) -> None:
            with suppress(BrokenPipeError):
                os.write(tell, b"!")

        asyncio.run(_Supervisor(task, Part.WHOLE, temporary=True).run(announce))
