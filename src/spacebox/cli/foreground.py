"""Connects a guest's command to this process's streams and signals."""

import os
import select
import signal
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from spacebox.cli.output import show_json
from spacebox.client.api import Json
from spacebox.client.sync import Process, Sandbox
from spacebox.client.values import Output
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


def read_stdin() -> bytes:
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

    def __init__(self, process: Process) -> None:
        self._process = process
        self._caught: list[int] = []
        self._started = False

    def send(self, number: int) -> None:
        try:
            if self._started:
                self._process.signal(number)
        except SpaceError as error:
            say(f"the command did not get the signal and lives on: {error.message}. A third Ctrl-C leaves it")

    def _forward(self) -> None:
        number = self._caught[0] if len(self._caught) == 1 else signal.SIGKILL
        threading.Thread(target=self.send, args=(number,), daemon=True).start()

    def _catch(self, number: int, _: object) -> None:
        self._caught.append(number)
        if len(self._caught) > (2 if self._started else 1):
            raise KeyboardInterrupt
        self._forward()

    def started(self) -> None:
        self._started = True
        if self._caught:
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
    way_back = error.details.get("wake", "").rpartition(":")[2]
    hint = f"; `spacebox {way_back} {sandbox_id}` brings it back" if way_back else ""
    say(error.message + hint)
    if not error.message.startswith(("cannot run ", "the program ")):
        return CANNOT_RUN
    return 127 if error.code is Code.NOT_FOUND else 126


def feed(process: Process, read: Callable[[], bytes], *, closes: bool) -> None:
    def work() -> None:
        with suppress(SpaceError):
            while data := read():
                if not process.write(data):
                    return
            if closes:
                process.close_stdin()

    threading.Thread(target=work, daemon=True).start()  # a read of stdin cannot be interrupted


def show(output: Output) -> None:
    _write(1 if output.stream == "stdout" else 2, output.data)


def in_foreground(box: Sandbox, request: Json, as_json: bool) -> int:
    piped = _stdin_is_piped()
    process = box.prepare(request | {"stdin": piped})
    if os.isatty(0) and request["command"] in _PROMPTS:
        say("a terminal's input is not passed on, so this ends at once; `spacebox shell` gives a terminal")
    signals = _Signals(process)
    try:
        with signals.forwarded():
            process.begin()
            signals.started()
            if piped:
                feed(process, read_stdin, closes=True)
            for output in () if as_json else process:
                show(output)
            result = process.wait()
    except BrokenPipeError:  # as in `spacebox run ... | head`
        signals.send(signal.SIGKILL)
        return 128 + signal.SIGPIPE
    except SpaceError as error:
        return _start_failure(error, box.id)
    except OSError as error:
        say(f"cannot write the command's output here, so it is ended: {error.strerror}")
        signals.send(signal.SIGKILL)
        return CANNOT_RUN
    if process.lost_output:
        say("some of the output was lost while the connection was down")
    if as_json:
        facts = {name: getattr(result, name) for name in ("exit_code", "status", "cause")}
        texts = {"output_truncated": result.truncated, "stdout": result.stdout, "stderr": result.stderr}
        show_json({"sandbox_id": box.id, "process_id": process.id, **facts, **texts})
    elif result.status == "timed_out":
        say(f"the command timed out after {request['timeout']}")
    elif result.status == "unknown":
        say("the sandbox does not know this command any more, so its outcome is unknown")
    elif result.cause:
        say(_CAUSES.get(result.cause, result.cause))
    return result.exit_code
