"""Starts a template's apps, waits until they are ready, and starts them again when they fail."""

import _thread
import itertools
import socket
import threading
import time

from spacebox.guest.refusal import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.command import Command, Json
    from spacebox.guest.table import Table

_RESTART_SECONDS = 2
_STARTS, _WINDOW_SECONDS = 5, 30
_LONGEST_PAUSE = 0.25


class _App:
    def __init__(self, spec: "Json", table: "Table", defaults: "Json") -> None:
        self.spec = spec
        self._name: str = spec["name"]
        self._table = table
        self._defaults = defaults
        self._checks = itertools.count(1)
        self._deadline: float = time.monotonic() + spec["startup_seconds"]
        table.apps.add(self._name)
        self._command, self._ended = self._run(f"app_{self._name}", spec["argv"])
        _thread.start_new_thread(self._keep_running, ())

    def _run(self, name: str, argv: list[str], timeout: float = 0) -> "tuple[Command, threading.Event]":
        ended = threading.Event()
        spec = {key: self.spec[key] for key in ("user", "cwd", "env")}
        spec |= {"argv": argv, "timeout_seconds": timeout, "when_ended": ended.set}
        self._table.start(name, spec, self._defaults, "app")
        command = self._table.find(name)
        if command.refusal:
            ended.set()
        else:
            command.log.detach("app")
        return command, ended

    def _keep_running(self) -> None:
        starts = [time.monotonic()]
        for number in itertools.count(2):
            self._ended.wait()
            if _succeeded(self._command):
                break
            self._command.kill()  # its children would hold its port
            time.sleep(_RESTART_SECONDS)
            starts = [each for each in starts if each > time.monotonic() - _WINDOW_SECONDS]
            if len(starts) >= _STARTS or self._name not in self._table.apps:
                break
            starts.append(time.monotonic())
            self._command, self._ended = self._run(f"app_{self._name}.{number}", self.spec["argv"])
        self._table.apps.discard(self._name)

    def _is_ready(self) -> bool:
        if port := self.spec["ready_port"]:
            return any(_listens(*address, port) for address in _LOOPBACKS)
        if argv := self.spec["ready_command"]:
            left = max(1.0, self._deadline - time.monotonic())
            command, ended = self._run(f"check_{self._name}.{next(self._checks)}", argv, left)
            return ended.wait(left) and _succeeded(command)
        return not self._command.refusal

    def comes_up(self) -> bool:
        pause = 0.01
        while not self._is_ready():
            given_up = self._name not in self._table.apps and not _succeeded(self._command)
            if given_up or self._command.refusal or time.monotonic() > self._deadline:
                return False
            time.sleep(pause := min(1.5 * pause, _LONGEST_PAUSE))
        return True


_LOOPBACKS = ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"))


def _listens(family: int, address: str, port: int) -> bool:
    try:
        with socket.socket(family) as sock:
            sock.settimeout(1)
            sock.connect((address.encode(), port))  # text would need the idna codec
    except OSError:
        return False
    return True


def _succeeded(command: "Command") -> bool:
    return command.exit is not None and not command.exit["code"]


def start_all(specs: "list[Json]", table: "Table", defaults: "Json") -> None:
    for app in [_App(spec, table, defaults) for spec in specs]:
        if not app.comes_up() and app.spec["required"]:
            raise Refusal("failed_precondition", f"the app {app.spec['name']} has not come up")
