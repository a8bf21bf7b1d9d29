"""The system calls that `os` lacks."""

import ctypes
import errno
import fcntl
import os
import signal
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_libc = ctypes.CDLL(None, use_errno=True)

CLONE_NEWNS = 0x20000
CLONE_NEWIPC = 0x8000000
CLONE_NEWNET = 0x40000000

MS_RDONLY = 1
MS_NOSUID = 2
MS_NODEV = 4
MS_REMOUNT = 0x20
MS_BIND = 0x1000
MS_REC = 0x4000
MS_SLAVE = 0x80000

_MNT_DETACH = 2
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_SYS_PIVOT_ROOT = 155
_LOOP_CTL_GET_FREE, _LOOP_CONFIGURE = 0x4C82, 0x4C0A
_LO_READ_ONLY, _LO_AUTOCLEAR = 1, 4
_LOOP_CONFIG = struct.Struct("=I56xI240x")  # the file, and the flags


def _check(result: int, what: str) -> None:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{what}: {os.strerror(number)}")


def unshare(flags: int) -> None:
    """For the calling thread alone."""
    _check(_libc.unshare(flags), "unshare")


def setns(fd: int, kind: int) -> None:
    _check(_libc.setns(fd, kind), "setns")


def mount(source: str | Path, target: str | Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    arguments = (os.fsencode(source), os.fsencode(target), kind.encode())
    _check(
        _libc.mount(*arguments, ctypes.c_ulong(flags), os.fsencode(options)),
        f"mount {kind or source} on {target}",
    )


def bind(source: Path, target: Path, flags: int) -> None:
    """The flags take a second call: a bind mount ignores them."""
    mount(source, target, flags=MS_BIND)
    mount("none", target, flags=MS_BIND | MS_REMOUNT | MS_NOSUID | flags)


def private_mounts() -> None:
    """From now on this thread's mounts are its own and its children's."""
    unshare(CLONE_NEWNS)
    mount("none", "/", flags=MS_REC | MS_SLAVE)


def unmount(target: Path) -> None:
    """Does nothing where nothing is mounted."""
    result = _libc.umount2(bytes(target), _MNT_DETACH)
    if ctypes.get_errno() not in (errno.EINVAL, errno.ENOENT):
        _check(result, f"umount {target}")


@contextmanager
def loop_device(fd: int, writable: bool) -> Iterator[str]:
    """A device for the open file. It is given up once the block has ended and nothing has it mounted."""
    config = _LOOP_CONFIG.pack(fd, _LO_AUTOCLEAR | (0 if writable else _LO_READ_ONLY))
    with open("/dev/loop-control", "rb", buffering=0) as control:
        while True:
            path = f"/dev/loop{fcntl.ioctl(control, _LOOP_CTL_GET_FREE)}"
            with open(path, "r+b", buffering=0) as device:
                try:
                    fcntl.ioctl(device, _LOOP_CONFIGURE, config)
                except OSError as error:
                    if error.errno != errno.EBUSY:  # which says that another was quicker
                        raise
                else:
                    yield path
                    return


def pivot_to(root: Path) -> None:
    os.chdir(root)
    _check(_libc.syscall(_SYS_PIVOT_ROOT, b".", b"."), "pivot_root")
    _check(_libc.umount2(b".", _MNT_DETACH), "umount the old root")
    os.chdir("/")


def sync_filesystem(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        _check(_libc.syncfs(fd), "syncfs")
    finally:
        os.close(fd)


def _prctl(option: int, value: int) -> None:
    _check(_libc.prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0))), "prctl")


def end_with(parent: int, number: int = signal.SIGKILL) -> None:
    """Call it after any change of uid, which clears the request."""
    _prctl(_PR_SET_PDEATHSIG, number)
    if os.getppid() != parent:
        os.kill(os.getpid(), number)


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def forbid_new_privileges() -> None:
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
