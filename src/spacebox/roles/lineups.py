"""The roles that `serve`, `control` and `worker` each run, and what each role is told."""

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from spacebox.host import files
from spacebox.host.cluster_settings import OF_CONTROL
from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.host.values import Address
from spacebox.model.errors import unmet
from spacebox.provision import terminal
from spacebox.roles import provisions


class Part(StrEnum):
    WHOLE = "serve"
    CONTROL = "control"
    WORKER = "worker"


@dataclass(frozen=True)
class Cast:
    name: str
    task: Task
    fds: Sequence[int]


def require_own_home(task: Task, part: Part) -> None:
    """A worker destroys what its control does not know, so no home changes its control."""
    home, settings = Home(task.settings.home), task.settings
    if part is not Part.WORKER and home.admission.exists():
        raise unmet(f"{home.root} is the home of a fleet's worker; set SPACE_API_URL, or another SPACE_HOME")
    if part is Part.WORKER and home.control.exists():
        raise unmet(f"{home.root} has had a control of its own; give the worker another SPACE_HOME")
    if part is Part.WHOLE and home.apart.exists():
        raise unmet(f"{home.root} is the home of a fleet's control; start it with `spacebox control`")
    served = home.installed.exists() and (home.database.exists() or home.installation.exists())
    if part is Part.CONTROL and served and not home.apart.exists():
        raise unmet(f"{home.root} is the home of a `spacebox serve`; give control another SPACE_HOME")
    if part is Part.WORKER and not settings.control_url:
        raise unmet("a worker needs SPACE_CONTROL_URL, the address of control's API")
    if part is Part.WORKER and not (
        home.admission.exists() or settings.join_token or settings.join_token_file
    ):
        raise unmet("a worker's first start needs SPACE_JOIN_TOKEN, from `spacebox fleet token`")


def _join_token(task: Task) -> str | None:
    if path := task.settings.join_token_file:
        try:
            return path.read_text("utf-8-sig").strip() or None
        except (OSError, ValueError) as error:
            if not Home(task.settings.home).admission.exists():
                raise unmet(f"SPACE_JOIN_TOKEN_FILE cannot be read: {error}") from None
    return task.settings.join_token


class Lineup:
    """The sockets stay open here, so a client waits for a restarting role instead of being refused."""

    def __init__(self, task: Task, part: Part, temporary: bool) -> None:
        self._task, self._part, self._temporary = task, part, temporary
        self._home = Home(task.settings.home)
        self._certificates = "" if part is Part.CONTROL else provisions.origin_certificates(task)
        names = ("worker_listen",) if part is Part.WORKER else ("listen", "data_plane_listen")
        self._listeners = [provisions.tcp_listener(task.settings, name) for name in names]
        self._tls = None
        if not temporary and part is not Part.WORKER:
            from spacebox.roles import certificate  # slow to import

            self._tls = certificate.obtain(task)
        if task.settings.serves_tls and part is not Part.WORKER:
            # For this host's own clients, which may not know the name on the certificate.
            self._listeners.append(socket.create_server(("127.0.0.1", 0), backlog=4096))
        self._own: list[socket.socket] = []

    @property
    def addresses(self) -> list[Address]:
        return [Address(*each.getsockname()[:2]) for each in self._listeners]

    def _cast(self, name: str, fds: Sequence[int], *secrets: str, **arguments: object) -> Cast:
        """Each role is told only the secrets that it needs."""
        hidden: Any = dict.fromkeys(
            {"console_password", "upstream_proxy", "join_token", *OF_CONTROL} - {*secrets}
        )
        owners = {"client_variables": "worker", "secret_variables": "worker", "store_variables": "control"}
        others: Any = {field: {} for field, owner in owners.items() if owner != name}
        settings, arguments = replace(self._task.settings, **hidden), arguments | {"supervisor": os.getpid()}
        return Cast(
            name, replace(self._task, settings=settings, proxies={}, arguments=arguments, **others), fds
        )

    def _control(self, uid: int, report: int) -> Cast:
        fds, apart = [each.fileno() for each in self._listeners], self._part is Part.CONTROL
        return self._cast(
            "control",
            [*fds, report],
            *OF_CONTROL,
            uid=uid,
            credentials=vars(provisions.credentials(self._task, self._home, apart=apart)),
            listeners=fds,
            ready=report,
            tls=self._tls,
            apart=apart,
            terminal=terminal.files(self._home),
        )

    def _relay(self, uid: int, report: int) -> Cast:
        fd = self._listeners[0].fileno()
        cast = self._cast("relay", [fd, report], uid=uid, listener=fd, ready=report)
        return replace(
            cast,
            task=replace(cast.task, settings=replace(cast.task.settings, join_token=_join_token(self._task))),
        )

    def _of_a_worker(self, caller: int) -> list[Cast]:
        home, task = self._home, self._task
        calls = provisions.unix_listener(home.worker_socket, (caller, caller))
        flows = provisions.unix_listener(home.gateway_socket, (0, 0))
        self._own += calls, flows
        files.make_folder(home.probe_socket.parent, 0o755)
        keeps_warm, joined = task.arguments.get("keeps_warm", not self._temporary), self._part is Part.WORKER
        gateway = {"uid": provisions.gateway_uid(task.settings, home), "certificates": self._certificates}
        return [
            self._cast(
                "worker", [calls.fileno()], listener=calls.fileno(), keeps_warm=keeps_warm, joined=joined
            ),
            self._cast("gateway", [flows.fileno()], "upstream_proxy", listener=flows.fileno(), **gateway),
        ]

    def casts(self, report: int) -> list[Cast]:
        """The first writes to `report` when it is ready."""
        home, is_worker = self._home, self._part is Part.WORKER
        files.make_folder(home.stage)
        uid = provisions.control_uid(self._task.settings, home, home.relay if is_worker else home.control)
        first = self._relay(uid, report) if is_worker else self._control(uid, report)
        return [first] if self._part is Part.CONTROL else [first, *self._of_a_worker(uid)]
