"""The relay's process, without privileges. It has no shutdown: control connects again."""

import os
import signal
import socket

import uvloop

from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.relay import server
from spacebox.relay.membership import Membership
from spacebox.wire.racing import first_of


async def _serve(task: Task) -> None:
    listener = socket.socket(fileno=task.arguments["listener"])
    membership = Membership(task.settings, listener.getsockname()[1])
    tls = await membership.context()
    os.write(task.arguments["ready"], b"!")
    await first_of(
        server.serve(listener, tls, Home(task.settings.home).worker_socket), membership.keep_fresh(tls)
    )


def serve(task: Task) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    uvloop.run(_serve(task))
