"""`spacebox serve`: starts control, the worker and the gateway, and starts them again when they die."""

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

from spacebox.host import files, preflight
from spacebox.host.home import Home
from spacebox.host.lease import Lease
from spacebox.host.progress import say
from spacebox.host.tasks import Task
from spacebox.host.values import Address
from spacebox.model.errors import unmet
from spacebox.provision import setup
from spacebox.provision.uninstall import destroy_unbound
from spacebox.roles import process, provisions
from spacebox.roles.leases import Leases
from spacebox.wire.channel import ready
from spacebox.wire.racing import first_of
from spacebox.worker import linux

log = logging.getLogger(__name__)

_START_SECONDS = 600
_STOP_SECONDS = 10
_FIRST_LEASE_SECONDS = 30
_LOG_BYTES = 8 * 1024 * 1024


class _Role:
    def __init__(self, name: str, task: Task, fds: Sequence[int], **arguments: object) -> None:
        self.name = name
        self._task = replace(task, arguments={"supervisor": os.getpid(), **arguments})
        self._fds = fds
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
    def __init__(self, task: Task, temporary: bool) -> None:
        self._task = task
        self._temporary = temporary
        self._home = Home(task.settings.home)
        self._certificates = provisions.origin_certificates(task)
        # They stay open here, so a client waits for a restarting role instead of being refused.
        self._listeners = [
            provisions.tcp_listener(task.settings, name) for name in ("listen", "data_plane_listen")
        ]
        self._tls = None
        if not temporary:
            from spacebox.roles import certificate  # slow to import

            self._tls = certificate.obtain(task)
        if task.settings.serves_tls:
            # For this host's own clients, which may not know the name on the certificate.
            self._listeners.append(socket.create_server(("127.0.0.1", 0), backlog=4096))

    async def run(self, on_ready: Callable[[str, str], None]) -> None:
        task, home, loop = self._task, self._home, asyncio.get_running_loop()
        linux.adopt_orphans()
        files.make_folder(home.stage)
        uid = provisions.control_uid(task.settings, home)
        credentials = vars(provisions.credentials(task, home))
        calls = provisions.unix_listener(home.worker_socket, (uid, uid))
        clients = provisions.unix_listener(home.server_socket, task.owner)
        readiness, report = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
        fds = [listener.fileno() for listener in self._listeners]
        flows = provisions.unix_listener(home.gateway_socket, (0, 0))
        files.make_folder(home.probe_socket.parent, 0o755)
        # Each role is told only the secrets that it needs.
        settings = replace(task.settings, console_password=None, upstream_proxy=None)
        private = replace(task, settings=settings, proxies={})
        bare = replace(private, client_variables={}, secret_variables={})
        outward = replace(bare, settings=replace(settings, upstream_proxy=task.settings.upstream_proxy))
        keeps_warm = task.arguments.get("keeps_warm", not self._temporary)
        roles = (
            _Role(
                "control",
                bare,
                [*fds, report],
                uid=uid,
                credentials=credentials,
                listeners=fds,
                ready=report,
                tls=self._tls,
            ),
            _Role("worker", private, [calls.fileno()], listener=calls.fileno(), keeps_warm=keeps_warm),
            _Role(
                "gateway",
                outward,
                [flows.fileno()],
                uid=provisions.gateway_uid(settings, home),
                listener=flows.fileno(),
                certificates=self._certificates,
            ),
        )
        api_url, data_plane_url, *local = (Address(*each.getsockname()[:2]).url for each in self._listeners)
        leases = Leases(
            local[0] if local else api_url,
            local[0] if local else data_plane_url,
            self._temporary,
            lambda: home.tenant_key.read_text().strip(),
        )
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
                scheme = "https:" if task.settings.serves_tls else "http:"
                on_ready(api_url.replace("http:", scheme), data_plane_url.replace("http:", scheme))
                await self._oversee(roles, leases, clients)
            elif not leases.stop.is_set():
                raise unmet("the server did not start; its roles' last words are above")
        finally:
            home.server_socket.unlink(missing_ok=True)
            for role in roles:
                await role.stop()
            await destroy_unbound(task.settings)
            home.worker_socket.unlink(missing_ok=True)
            home.gateway_socket.unlink(missing_ok=True)
            # The end of the process closes these, and so tells their holders that all is over.
            for writer in leases.waiting_for_exit:
                os.dup(writer.get_extra_info("socket").fileno())

    async def _oversee(self, roles: Sequence[_Role], leases: Leases, clients: socket.socket) -> None:
        server = await asyncio.start_unix_server(leases.serve, sock=clients, backlog=4096)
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
def _the_only_server(task: Task, temporary: bool) -> Iterator[None]:
    home = Home(task.settings.home)
    preflight.insist(preflight.findings(task.settings))
    files.make_folder(home.root, owner=task.owner)
    files.make_folder(home.run, 0o755)
    for attempt in itertools.count():
        with files.lock_if_free(home.server_lock) as held:
            if held:
                yield
                return
        if (lease := Lease.probe(home)) and temporary:
            raise _Running
        if lease and not lease.temporary:
            raise unmet(f"this home's server is running already, at {lease.api_url}")
        if attempt == 10:
            say("waiting for another spacebox that is using this home")
        time.sleep(0.1)


def serve(task: Task) -> None:
    def announce(api_url: str, data_plane_url: str) -> None:
        say(f"ready: API at {api_url}, data plane at {data_plane_url}")
        say('point a client at it with: eval "$(spacebox env)"')
        if task.arguments.get("json"):
            print(
                json.dumps({"api_url": api_url, "data_plane_url": data_plane_url, "pid": os.getpid()}),
                flush=True,
            )

    with _the_only_server(task, temporary=False):
        supervisor = _Supervisor(task, temporary=False)
        setup.run(task)
        process.begin("supervisor", task.settings)
        asyncio.run(supervisor.run(announce))
    say("stopped; sandboxes keep running (`spacebox down` suspends them)")


def serve_temporarily(task: Task) -> None:
    """Returns once a server is ready. That one goes on in the background until its last lease has ended."""
    anywhere = Address("127.0.0.1", 0)
    task = replace(
        task, settings=replace(task.settings, listen=anywhere, data_plane_listen=anywhere, tls="off")
    )
    with suppress(_Running), _the_only_server(task, temporary=True):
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

        def announce(*_: str) -> None:
            with suppress(BrokenPipeError):
                os.write(tell, b"!")

        asyncio.run(_Supervisor(task, temporary=True).run(announce))
