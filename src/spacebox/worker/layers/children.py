"""Runs a module's function in a child, whose memory and time are bounded, and which ends with its parent."""

import asyncio
import json
import os
import resource
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO

from spacebox.model.limits import MIB
from spacebox.wire.channel import ready
from spacebox.worker import linux, subprocesses

_MEMORY_BYTES = 2048 * MIB
_ANSWER_BYTES = 16 * MIB

Stream = IO[bytes] | int


class Refused(Exception):
    """The child's own words on what is wrong with its input, or with the host."""


class _Child:
    def __init__(self, process: "subprocess.Popen[bytes]", answer: int, errors: int) -> None:
        self.process, self._answer, self._errors = process, answer, errors

    def outcome(self) -> bytes:
        if code := self.process.wait():
            raise Refused(subprocesses.tail(self._errors) or f"it ended with status {code}")
        return os.pread(self._answer, _ANSWER_BYTES, 0)


@contextmanager
def _started(module: str, job: Mapping[str, object], stdin: Stream, stdout: Stream) -> Iterator[_Child]:
    with (
        open(os.memfd_create("job"), "w+") as order,  # a command line would show a password
        open(os.memfd_create("answer"), "rb") as answer,
        open(os.memfd_create("errors"), "rb") as errors,
    ):
        json.dump(job, order, default=str)
        order.seek(0)
        passed = order.fileno(), answer.fileno()
        argv = [sys.executable, "-B", "-P", "-X", "utf8", "-m", module, *map(str, (*passed, os.getpid()))]
        with subprocess.Popen(argv, stdin=stdin, stdout=stdout, stderr=errors, pass_fds=passed) as process:
            try:
                yield _Child(process, answer.fileno(), errors.fileno())
            finally:
                process.kill()


def run_blocking(module: str, job: Mapping[str, object], seconds: float, stdin: Stream) -> bytes:
    with _started(module, job, stdin, subprocess.DEVNULL) as child:
        child.process.wait(seconds)
        return child.outcome()


async def run(
    module: str,
    job: Mapping[str, object],
    seconds: float,
    stdin: Stream = subprocess.DEVNULL,
    stdout: Stream = subprocess.DEVNULL,
) -> bytes:
    with _started(module, job, stdin, stdout) as child:
        handle = os.pidfd_open(child.process.pid)
        try:
            async with asyncio.timeout(seconds):
                await ready(handle)
        except TimeoutError:
            raise Refused(f"it took more than {seconds:.0f} s") from None
        finally:
            os.close(handle)
        return child.outcome()


def answer_fd() -> int:
    return int(sys.argv[2])


def end_with_parent() -> None:
    linux.end_with(int(sys.argv[3]))


def enter(root: int) -> None:
    """From here on an import would run a tenant's files."""
    sys.path.clear()
    sys.meta_path.clear()
    os.fchdir(root)
    os.chroot(".")


def serve(work: Callable[..., object], *expected: type[Exception]) -> None:
    """The child's side."""
    end_with_parent()
    resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
    for fd in (0, 1):
        os.set_blocking(fd, True)
    with open(int(sys.argv[1])) as order:
        job = json.load(order)
    faults: tuple[type[Exception], ...] = (
        Refused,
        OSError,
        ValueError,
        OverflowError,
        RecursionError,
        *expected,
    )
    try:
        result = work(**job)
    except MemoryError:
        sys.exit(f"it takes more than {_MEMORY_BYTES // MIB} MiB of memory")
    except faults as error:
        sys.exit(str(error)[-1000:] or repr(error))
    os.write(answer_fd(), json.dumps(result).encode())
