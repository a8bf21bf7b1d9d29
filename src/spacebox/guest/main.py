"""The agent's entry point."""

import _thread
import json
import os
import socket
import time
from functools import partial

from spacebox.guest import boot, children, linux, threads
from spacebox.guest.calls import Agent
from spacebox.guest.groups import Groups
from spacebox.wire import frames

_STACK_BYTES = 512 * 1024


def _accept_forever(listener: socket.socket, agent: Agent) -> None:
    while True:
        try:
            sock, (address, _) = listener.accept()
            if address != frames.HOST_ADDRESS:
                sock.close()
                continue
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threads.run(partial(agent.serve, sock))
        except (OSError, RuntimeError):
            time.sleep(0.05)  # out of descriptors or threads, for now


def main() -> None:
    with open(boot.BOOT_FILE, "rb") as file:
        settings = json.loads(file.read())
    listener = socket.socket()
    listener.bind((frames.GUEST_ADDRESS, frames.AGENT_PORT))
    listener.listen(1024)
    layers = boot.enter_root(boots_again=settings["on_linux"])
    if settings["on_linux"]:
        from spacebox.guest.linux_groups import LinuxGroups

        groups: Groups = LinuxGroups(settings["memory_bytes"], settings["max_processes"])
        linux.forbid_rebooting()
    else:
        from spacebox.guest.gvisor_groups import GvisorGroups

        groups = GvisorGroups()
        linux.forbid_pinging()
    # Until here a traceback reaches the host's log. From here on, no guest may write to a host file.
    null = os.open("/dev/null", os.O_RDWR)
    for fd in (0, 1, 2):
        os.dup2(null, fd)
    os.close(null)
    children.ignore_signals()
    agent = Agent(settings, groups, layers)
    _thread.stack_size(_STACK_BYTES)
    _thread.start_new_thread(_accept_forever, (listener, agent))
    _thread.start_new_thread(agent.table.patrol_forever, ())
    children.reap_forever()
