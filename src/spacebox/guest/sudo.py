"""The stand-in for setuid, which gVisor lacks: the agent runs the real sudo, as root, for the caller."""

import _thread
import os
import signal
import socket
import threading

from spacebox.guest import accounts, children
from spacebox.guest.boot import RUN
from spacebox.guest.link import Link, message
from spacebox.guest.refusal import Refusal
from spacebox.wire import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.table import Table

_SUDO = "/usr/bin/sudo"
_FOLDER = f"{RUN}/sudo"
_SOCKET = f"{_FOLDER}/socket"
_FORWARDED = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2)


def offer(user: str, table: "Table") -> None:
    """gVisor's SO_PEERCRED cannot tell who calls, so the folder's mode is the access control."""
    os.mkdir(_FOLDER, 0o700)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(_SOCKET)
    listener.listen(64)
    os.chmod(_SOCKET, 0o666)
    os.chown(_FOLDER, accounts.find(user).uid, 0)
    _thread.start_new_thread(_accept_forever, (listener, table))


def _accept_forever(listener: socket.socket, table: "Table") -> None:
    while True:
        try:
            _thread.start_new_thread(_serve, (listener.accept()[0], table))
        except (OSError, RuntimeError):
            threading.Event().wait(0.05)


def _serve(sock: socket.socket, table: "Table") -> None:
    link = Link(sock)
    with sock:
        try:
            _, fds, _, _ = socket.recv_fds(sock, 1, 3, socket.MSG_CMSG_CLOEXEC)
            _run(link, fds, table)
        except Refusal as refusal:
            link.send(frames.EXIT, {"code": 1, "message": refusal.message})
        except OSError:
            return


def _run(link: Link, fds: list[int], table: "Table") -> None:
    exited = threading.Event()

    def report(status: int) -> None:
        exited.set()
        try:
            link.socket.send(message(frames.EXIT, {"code": os.waitstatus_to_exitcode(status)}))
        except OSError:
            return

    try:
        request = link.receive_json(frames.REQUEST)
        # In the caller's cgroup, so that a kill or a timeout of the command ends this too.
        group = next((group for _, group in table.alive() if request["pid"] in group.pids()), None)
        if group is None:
            raise Refusal("forbidden", "the caller belongs to no command")
        pid = children.start(
            [_SUDO, *request["argv"]],
            request["env"],
            request["cwd"],
            accounts.ROOT,
            group,
            lambda: [(os.POSIX_SPAWN_DUP2, fd, target) for target, fd in enumerate(fds)],
            report,
            request["umask"],
        )
    finally:
        for fd in fds:
            os.close(fd)
    try:
        while True:
            number = link.receive_json(frames.REQUEST)["signal"]
            if not exited.is_set():
                os.killpg(pid, number)  # as a terminal would: sudo passes it to its own child alone
    finally:
        if not exited.is_set():
            os.killpg(pid, signal.SIGKILL)


def main(argv: list[str]) -> int:
    """The caller's side: /usr/local/bin/sudo in templates that grant it."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    if os.geteuid() == 0:
        os.execv(_SUDO, [_SUDO, *argv])
    link = Link(socket.socket(socket.AF_UNIX))
    try:
        link.socket.connect(_SOCKET)
    except OSError:
        os.write(2, b"sudo: this sandbox's template does not grant sudo to this user\n")
        return 1
    socket.send_fds(link.socket, [b"\0"], [0, 1, 2])
    request = {"argv": argv, "env": dict(os.environ), "cwd": os.getcwd(), "umask": os.umask(0)}
    link.send(frames.REQUEST, {**request, "pid": os.getpid()})
    for number in _FORWARDED:
        signal.signal(number, lambda caught, _: link.send(frames.REQUEST, {"signal": caught}))
    result = link.receive_json(frames.EXIT)
    if "message" in result:
        os.write(2, f"sudo: {result['message']}\n".encode(errors="replace"))
    code: int = result["code"]
    return code if code >= 0 else 128 - code
