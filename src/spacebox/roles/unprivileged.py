"""Starts the roles that load their libraries only once they have lost their privileges."""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from spacebox.host import files, loading
from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.roles import confinement, process
from spacebox.worker import linux

_OTEL_FILE = re.compile(r"OTEL_\w+_(CERTIFICATE|CLIENT_KEY)")


def _names_and_certificates() -> list[Path]:
    """The folders, since a VPN replaces the resolver's file; and the host's CAs are there too."""
    return [Path("/etc"), Path("/etc/resolv.conf").resolve().parent]


def confine_control(task: Task, uid: int) -> None:
    """A control that was not started as root stays as it is."""
    settings, home = task.settings, Home(task.settings.home)
    os.environ.update(task.store_variables)
    if os.geteuid():
        os.umask(0o077)
        return
    writable, shown = [home.control], [home.worker_socket.parent]
    if (settings.blob_url or "").startswith("file:"):
        files.make_folder(folder := Path(unquote(urlsplit(settings.blob_url).path or "")), owner=(uid, uid))
        writable.append(folder)
    shown += (
        Path(path) for name, path in task.store_variables.items() if _OTEL_FILE.fullmatch(name) and path
    )
    if settings.database_url or settings.blob_url or task.store_variables or home.apart.exists():
        shown += [*_names_and_certificates(), Path("/var/run/secrets"), Path("/var/run/postgresql")]
    confinement.confine(uid, home.stage, writable, [path for path in shown if path.exists()])


def start_control(task: Task) -> None:
    process.begin("control", task.settings)
    confine_control(task, task.arguments["uid"])
    linux.end_with(task.arguments["supervisor"])
    with loading.for_good():
        from spacebox.roles import control

    control.serve(task)


def start_relay(task: Task) -> None:
    process.begin("relay", task.settings)
    home = Home(task.settings.home)
    shown = [*_names_and_certificates(), home.worker_socket.parent]
    confinement.confine(task.arguments["uid"], home.stage, [home.relay], shown)
    linux.end_with(task.arguments["supervisor"])
    with loading.for_good():
        from spacebox.roles import relay

    relay.serve(task)


def start_gateway(task: Task) -> None:
    process.begin("gateway", task.settings)
    home = Home(task.settings.home)
    shown = [*_names_and_certificates(), home.probe_socket.parent]
    confinement.confine(task.arguments["uid"], home.stage, [], [path for path in shown if path.exists()])
    linux.end_with(task.arguments["supervisor"])
    with loading.for_good():
        from spacebox.roles import gateway

    gateway.serve(task)
