"""Connects a guest's command to this process's streams and signals."""

import base64
import os
import select
import signal
import stat
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from spacebox.cli.output import show_json
from spacebox.client.api import Client, Json
from spacebox.client.commands import Command
from spacebox.host.progress import say
from spacebox.model.errors import Code, SpaceError

CANNOT_RUN = 125

_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PROMPTS = (["bash"], ["sh"], ["python"], ["python3"])
_CAUSES = {
    "out_of_memory": "the sandbox ran out of memory, and the command was ended; --memory gives it more",
    "process_limit": "the sandbox reached its process limit, and the command was ended",
    "disk_full": "the sandbox's disk is full; --disk gives it more",
}


def _stdin_is_piped() -> bool:
    with suppress(OSError):
        return not (
            os.isatty(0)
            or os.path.samestat(os.fstat(0), os.stat(os.devnull))
            or stat.S_ISDIR(os.fstat(0).st_mode)
        )
    return False


def _read_stdin() -> bytes:
    try:
        select.select([0], [], [])  # another program may have left it non-blocking
        return os.read(0, 64 * 1024)
    except OSError:
        return b""


def _write(fd: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(fd, data) :]
        except BlockingIOError:
            select.select([], [fd], [])


class _Signals:
    """The first is passed on, the second kills the command, and the third gives up on it."""

    def __init__(self, client: Client, sandbox_id: str) -> None:
        self._client = client
        self._sandbox_id = sandbox_id
        self._caught: list[int] = []
        self.process_id: str | None = None

    def send(self, number: int) -> None:
        try:
            if self.process_id:
                self._client.signal(self._sandbox_id, self.process_id, number)
        except SpaceError as error:
            say(f"the command did not get the signal and lives on: {error.message}. A third Ctrl-C leaves it")

    def _forward(self) -> None:
        number = self._caught[0] if len(self._caught) == 1 else signal.SIGKILL
        threading.Thread(target=self.send, args=(number,), daemon=True).start()

    def _catch(self, number: int, _: object) -> None:
        self._caught.append(number)
        if len(self._caught) > (2 if self.process_id else 1):
            raise KeyboardInterrupt
        self._forward()

    def started(self, process_id: str) -> None:
        first, self.process_id = self.process_id is None, process_id
        if first and self._caught:
            self._forward()

    @contextmanager
    def forwarded(self) -> Iterator[None]:
        before = {
            n: signal.signal(n, self._catch) for n in _FORWARDED if signal.getsignal(n) is not signal.SIG_IGN
        }
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def _start_failure(error: SpaceError, sandbox_id: str) -> int:
    hint = f"; `spacebox wake {sandbox_id}` brings it back" if "wake" in error.details else ""
    say(error.message + hint)
    if not error.message.startswith(("cannot run ", "the program ")):
        return CANNOT_RUN
    return 127 if error.code is Code.NOT_FOUND else 126


def in_foreground(client: Client, sandbox_id: str, request: Json, as_json: bool) -> int:
    command = Command(client, sandbox_id, request, _read_stdin if _stdin_is_piped() else None)
    if os.isatty(0) and request["command"] in _PROMPTS:
        say("a terminal's input is not passed on, so this ends at once; give it a script, or pipe one in")
    signals = _Signals(client, sandbox_id)
    collected = {"stdout": bytearray(), "stderr": bytearray()}
    frame: Json = {}
    try:
        with signals.forwarded(), closing(command.frames()) as frames:
            for frame in frames:
                if (kind := frame["type"]) == "process_started":
                    signals.started(frame["process_id"])
                elif kind == "resync_required":
                    say("some of the output was lost while the connection was down")
                elif kind in collected and as_json:
                    collected[kind] += base64.b64decode(frame["data_base64"])
                elif kind in collected:
                    _write(1 if kind == "stdout" else 2, base64.b64decode(frame["data_base64"]))
    except BrokenPipeError:  # as in `spacebox run ... | head`
        signals.send(signal.SIGKILL)
        return 128 + signal.SIGPIPE
    except SpaceError as error:
        return _start_failure(error, sandbox_id)
    except OSError as error:
        say(f"cannot write the command's output here, so it is ended: {error.strerror}")
        signals.send(signal.SIGKILL)
        return CANNOT_RUN
    if as_json:
        result = {
            name: frame.get(name)
            for name in ("process_id", "exit_code", "status", "cause", "output_truncated")
        }
        texts = {name: data.decode(errors="replace") for name, data in collected.items()}
        show_json({"sandbox_id": sandbox_id, **result, **texts})
    elif frame["status"] == "timed_out":
        say(f"the command timed out after {request['timeout']}")
    elif frame["status"] == "unknown":
        say("the sandbox does not know this command any more, so its outcome is unknown")
    elif "cause" in frame:
        say(_CAUSES.get(frame["cause"]) or str(frame["cause"]))
    return int(frame["exit_code"])
