"""Starts programs as any user, and reaps every process in the guest."""

import errno
import os
import signal
import threading

from spacebox.guest import linux
from spacebox.guest.accounts import Account
from spacebox.guest.groups import Group
from spacebox.guest.refusal import Refusal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    FileActions = list[tuple[Any, ...]]

_CODES = {
    errno.ENOENT: "not_found",
    errno.EACCES: "forbidden",
    errno.EPERM: "forbidden",
    errno.EAGAIN: "rate_limited",
    errno.EMFILE: "rate_limited",
    errno.ENOMEM: "rate_limited",
}

_IGNORED = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGPIPE, signal.SIGXFSZ),
)

_changed = threading.Condition()
_on_exit: "dict[int, Callable[[int], None]]" = {}
_starting = 0
_started = 0
# Statuses reaped while a start was under way: one of them may be that start's.
_unclaimed: dict[int, int] = {}


def ignore_signals() -> None:
    """gVisor does not shield the first process from a stray `kill` as Linux does."""
    for number in _IGNORED:
        signal.signal(number, signal.SIG_IGN)


def _refusal(what: str, error: OSError) -> Refusal:
    number = error.errno or errno.EIO
    why = "the sandbox is at its process limit" if number == errno.EAGAIN else os.strerror(number)
    return Refusal(_CODES.get(number, "invalid_request"), f"{what}: {why}")


def _locate(program: str, search_path: str) -> str:
    if "/" in program:
        return program
    for folder in search_path.split(":"):
        path = f"{folder or '.'}/{program}"
        if os.access(path, os.X_OK) and not os.path.isdir(path):
            return path
    raise Refusal("not_found", f"the program {program!r} was not found in the sandbox's PATH")


def _spawn(
    argv: list[str], env: dict[str, str], cwd: str, group: Group, open_files: "Callable[[], FileActions]"
) -> int:
    try:
        os.chdir(cwd)
    except OSError as error:
        raise _refusal(f"cannot enter the directory {cwd!r}", error) from None
    try:
        return group.spawn(_locate(argv[0], env.get("PATH", "")), argv, env, open_files(), _IGNORED)
    except OSError as error:
        raise _refusal(f"cannot run {argv[0]!r}", error) from None


def start(
    argv: list[str],
    env: dict[str, str],
    cwd: str,
    account: Account,
    group: Group,
    open_files: "Callable[[], FileActions]",
    on_exit: "Callable[[int], None]",
    umask: int = 0o022,
) -> int:
    """The thread takes on the child's identity, directory and umask for a moment.

    The child inherits all that, because a fork that sets it up costs twice as much as
    posix_spawn. `open_files` runs as the user, who can then reopen the pipes through /dev/stdout.
    """
    global _starting, _started
    linux.own_directory()
    os.umask(umask)
    pid = status = None
    with _changed:
        _starting += 1
    try:
        with group:
            try:
                linux.become(account.uid, account.gid, account.groups)
                pid = _spawn(argv, env, cwd, group, open_files)
            finally:
                linux.become_root()
                os.chdir("/")
                os.umask(0o022)
    finally:
        with _changed:
            _starting -= 1
            _started += 1
            if pid is not None and (status := _unclaimed.pop(pid, None)) is None:
                _on_exit[pid] = on_exit
            if not _starting:
                _unclaimed.clear()
            _changed.notify()
    if status is not None:
        on_exit(status)
    return pid


def reap_forever() -> None:
    """Orphans count against the process limit until the first process has waited for them."""
    while True:
        seen = _started
        try:
            pid, status = os.wait()
        except ChildProcessError:
            with _changed:
                while _started == seen:
                    _changed.wait()
            continue
        with _changed:
            callback = _on_exit.pop(pid, None)
            if callback is None and _starting:
                _unclaimed[pid] = status
        if callback:
            callback(status)
