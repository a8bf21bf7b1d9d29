"""Writes a file so that a transfer which breaks off leaves the old one whole."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from spacebox.guest.refusal import Refusal

# A watch tells by these whether the file that arrives under its real name was there before.
NEW, NEXT = ".spacebox-new-", ".spacebox-next-"

_CREATE = os.O_RDWR | os.O_CREAT | os.O_EXCL
_COPY_BYTES = 256 * 1024


def write_all(fd: int, data: bytes | memoryview) -> None:
    while data:
        data = data[os.write(fd, data) :]


def open_regular(path: str, flags: int) -> int:
    """A pipe or a device could hold the agent up for ever."""
    fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)
    if not stat.S_ISREG(mode := os.fstat(fd).st_mode):
        os.close(fd)
        kind = "a directory" if stat.S_ISDIR(mode) else "not a regular file"
        raise Refusal("invalid_request", f"{path[-200:]!r} is {kind}")
    return fd


def spare_name(path: str, prefix: str) -> str:
    return os.path.join(os.path.dirname(path), prefix + os.urandom(6).hex())


@contextmanager
def beside(path: str, prefix: str, mode: int) -> Iterator[int]:
    """A new file, which takes the place of `path` if the block succeeds."""
    fd = os.open(spare := spare_name(path, prefix), _CREATE, 0o600)
    try:
        os.fchmod(fd, mode)
        yield fd
        os.rename(spare, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(spare)
        raise
    finally:
        os.close(fd)


@contextmanager
def spooled(target: int, append: bool) -> Iterator[int]:
    """Where a rename will not do, the old file is touched only once all of the new has arrived."""
    fd = os.open(spare := spare_name("/tmp/", NEW), _CREATE, 0o600)
    try:
        os.unlink(spare)
        yield fd
        disk = os.fstatvfs(target)
        freed = 0 if append else os.fstat(target).st_size
        if disk.f_blocks and disk.f_bavail * disk.f_frsize + freed < os.fstat(fd).st_size:
            raise OSError(errno.ENOSPC, "")
        if freed:
            os.ftruncate(target, 0)
        os.lseek(fd, 0, os.SEEK_SET)
        while data := os.read(fd, _COPY_BYTES):
            write_all(target, data)
    finally:
        os.close(fd)


@contextmanager
def writing(path: str, append: bool, mode: int | None) -> Iterator[int]:
    """As `open` would, it follows a symlink, and keeps the owner and, unless given one, the mode."""
    path = os.path.realpath(path)
    with ExitStack() as stack:
        try:
            old = open_regular(path, os.O_WRONLY | (os.O_APPEND if append else 0))
        except FileNotFoundError:
            yield stack.enter_context(beside(path, NEW, 0o644 if mode is None else mode))
            return
        except OSError as error:
            if error.errno != errno.ETXTBSY or append:  # a running program can be replaced, not written to
                raise
            old = os.open(path, os.O_PATH)
        stack.callback(os.close, old)
        status, fd = os.fstat(old), None
        wanted = stat.S_IMODE(status.st_mode) if mode is None else mode
        if not append:
            with suppress(PermissionError, FileNotFoundError), ExitStack() as attempt:
                made = attempt.enter_context(beside(path, NEXT, 0o600))
                os.fchown(made, status.st_uid, status.st_gid)
                os.fchmod(made, wanted)
                stack.push(attempt.pop_all())
                fd = made
        yield stack.enter_context(spooled(old, append)) if fd is None else fd
        if fd is None and wanted != stat.S_IMODE(status.st_mode):
            os.fchmod(old, wanted)
