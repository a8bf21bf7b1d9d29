"""Starts control and the gateway, which load their libraries only once they have lost their privileges."""

from pathlib import Path

from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.roles import confinement, process
from spacebox.worker import linux


def start_control(task: Task) -> None:
    process.begin("control", task.settings)
    home = Home(task.settings.home)
    confinement.confine(task.arguments["uid"], home.stage, [home.control], [home.worker_socket.parent])
    linux.end_with(task.arguments["supervisor"])
    from spacebox.roles import control

    control.serve(task)


def start_gateway(task: Task) -> None:
    process.begin("gateway", task.settings)
    home = Home(task.settings.home)
    # The folders, since a VPN replaces the resolver's file; and the host's CAs are there too.
    shown = [Path("/etc"), Path("/etc/resolv.conf").resolve().parent, home.probe_socket.parent]
    confinement.confine(task.arguments["uid"], home.stage, [], [path for path in shown if path.exists()])
    linux.end_with(task.arguments["supervisor"])
    from spacebox.roles import gateway

    gateway.serve(task)
