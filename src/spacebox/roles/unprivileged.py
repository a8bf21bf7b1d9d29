"""Starts control, which loads its libraries only once it has lost its privileges."""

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
