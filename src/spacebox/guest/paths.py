"""Paths as the host spells them, the rights that they are used with, and their errors."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from spacebox.guest import linux
from spacebox.guest.accounts import Account
from spacebox.guest.refusal import Refusal

_CODES = {
    errno.ENOENT: "unknown_path",
    errno.ENOSPC: "disk_full",
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "forbidden"),
    **dict.fromkeys((errno.EEXIST, errno.ENOTEMPTY, errno.EBUSY, errno.ETXTBSY), "conflict"),
    **dict.fromkeys((errno.EMFILE, errno.ENFILE, errno.ENOMEM), "rate_limited"),
    **dict.fromkeys(
        (errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.ELOOP, errno.EINVAL), "invalid_request"
    ),
}


def from_host(text: str) -> str:
    """A name is bytes, and travels as one character for each."""
    return os.fsdecode(text.encode("latin-1"))


def for_host(path: str) -> str:
    return os.fsencode(path).decode("latin-1")


def refusal(what: str, path: str, error: OSError) -> Refusal:
    number = error.errno or errno.EIO
    shown = repr(path if len(path) <= 200 else f"...{path[-200:]}")
    return Refusal(_CODES.get(number, "failed_precondition"), f"cannot {what} {shown}: {os.strerror(number)}")


@contextmanager
def explained(what: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise refusal(what, path, error) from None


@contextmanager
def acting_as(account: Account) -> Iterator[None]:
    """For this thread, which may also change its directory and umask meanwhile."""
    linux.own_directory()
    try:
        linux.act_as(account.uid, account.gid, account.groups)
        yield
    finally:
        linux.become_root()
        os.chdir("/")
        os.umask(0o022)


def make_parents(path: str) -> None:
    missing = []
    while (path := os.path.dirname(path)) and not os.path.lexists(path):
        missing.append(path)
    for folder in reversed(missing):
        try:
            os.mkdir(folder, 0o755)
        except FileExistsError:
            continue


def walk(top: str, what: str) -> Iterator[tuple[str, os.stat_result]]:
    """All that is under `top`, each folder before its contents. What vanishes meanwhile is left out."""
    waiting = [top]
    while waiting:
        path = waiting.pop()
        try:
            with os.scandir(folder := path) as entries:
                names = sorted(entry.name for entry in entries)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise refusal(what, path, error) from None
        for name in names:
            try:
                status = os.lstat(path := name if folder == "." else os.path.join(folder, name))
            except FileNotFoundError:
                continue
            except OSError as error:
                raise refusal(what, path, error) from None
            yield path, status
            if is_folder(status):
                waiting.append(path)


def is_folder(status: os.stat_result) -> bool:
    return status.st_mode & 0o170000 == 0o040000
