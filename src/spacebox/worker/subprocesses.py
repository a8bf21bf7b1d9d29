"""Runs host programs with a deadline, from threads that may have entered other namespaces."""

import asyncio
import os
import select
import signal
import subprocess
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from spacebox.host.packages import SYSTEM_PATH

T = TypeVar("T")

_TAIL_BYTES = 2000


class ProgramFailed(OSError):
    pass


async def in_own_thread(work: Callable[[], T]) -> T:
    """The thread ends with the work, and so do the namespaces that it entered."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def perform() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=perform, daemon=True).start()
    return await asyncio.wrap_future(future)


def tail(fd: int) -> str:
    start = max(0, os.fstat(fd).st_size - _TAIL_BYTES)
    return os.pread(fd, _TAIL_BYTES, start).decode(errors="replace").strip()


def _complaint(fd: int) -> str:
    """A Go program may follow it with a trace that is longer than any tail."""
    words, trace, _ = os.pread(fd, 1024 * 1024, 0).partition(b"\ngoroutine ")
    if not trace:
        return tail(fd)
    ends = (
        words
        if len(words) <= _TAIL_BYTES
        else words[: _TAIL_BYTES // 2] + b" ... " + words[-_TAIL_BYTES // 2 :]
    )
    return ends.decode(errors="replace").strip()


def run(
    argv: Sequence[str | Path],
    seconds: float,
    *,
    name: str | None = None,
    script: str = "",
    cwd: Path | None = None,
    log: Path | None = None,
    keep_open: Sequence[int] = (),
) -> str:
    """Returns the end of the output. That goes to a file, since a daemon would keep a pipe open."""
    name = name or Path(argv[0]).name
    with (
        open(os.memfd_create("script"), "w+") as source,
        open(log or os.memfd_create("output"), "a+b") as output,
    ):
        source.write(script)
        source.seek(0)
        child = subprocess.Popen(
            argv,
            stdin=source if script else subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=cwd,
            env={"PATH": SYSTEM_PATH},
            pass_fds=keep_open,
            start_new_session=True,
        )
        # Popen.wait(timeout) polls, and would add milliseconds to every start.
        handle = os.pidfd_open(child.pid)
        try:
            poller = select.poll()
            poller.register(handle, select.POLLIN)
            if not poller.poll(seconds * 1000):
                os.killpg(child.pid, signal.SIGKILL)
                threading.Thread(target=child.wait, daemon=True).start()  # it may be frozen
                raise ProgramFailed(f"{name} did not finish within {seconds:.0f} s")
        finally:
            os.close(handle)
        if child.wait():
            raise ProgramFailed(f"{name} ended with status {child.returncode}: {_complaint(output.fileno())}")
        return tail(output.fileno())
