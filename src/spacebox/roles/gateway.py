"""The gateway's process, without privileges. It has no shutdown: a dead gateway means no network."""

import signal
import socket

import uvloop

from spacebox.gateway import server
from spacebox.host.tasks import Task


def serve(task: Task) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    listener = socket.socket(fileno=task.arguments["listener"])
    uvloop.run(server.serve(task.settings, task.arguments["certificates"], listener))
