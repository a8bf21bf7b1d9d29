"""The worker's process. It has no shutdown: every stop is a crash, and every start a recovery."""

import os
import socket

import uvloop

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.roles import process
from spacebox.worker import linux, server


def main(task: Task) -> None:
    process.begin("worker", task.settings)
    linux.end_with(task.arguments["supervisor"])
    os.umask(0o022)
    listener = socket.socket(fileno=task.arguments["listener"])
    listener.set_inheritable(False)
    with files.lock(Home(task.settings.home).worker):  # a predecessor may still be dying
        uvloop.run(server.serve(task, listener))
