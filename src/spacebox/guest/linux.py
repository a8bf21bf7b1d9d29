"""The system calls that the agent needs and `os` lacks."""

import ctypes
import errno
import os
import socket

_libc = ctypes.CDLL(None, use_errno=True)

MS_RDONLY = 1
MS_NOSUID = 2
MS_NODEV = 4
MS_BIND = 0x1000
MS_REC = 0x4000
MNT_DETACH = 2
CLONE_FS = 0x200

_PR_CAPBSET_DROP, _CAP_SYS_BOOT = 24, 22
_PR_SET_SECCOMP, _SECCOMP_FILTER = 22, 2

_PIVOT_ROOT, _SETGROUPS, _SETRESUID, _SETRESGID, _SOCKET = {
    "x86_64": (155, 116, 117, 119, 41),
    "aarch64": (41, 159, 147, 149, 198),
}[os.uname().machine]


def _check(result: int, what: str) -> None:
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{what}: {os.strerror(number)}")


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    result = _libc.mount(
        source.encode(), target.encode(), kind.encode(), ctypes.c_ulong(flags), options.encode()
    )
    _check(result, f"mount {target}")


def pivot_to(root: str) -> None:
    os.chdir(root)
    _check(_libc.syscall(_PIVOT_ROOT, b".", b"."), "pivot_root")
    _check(_libc.umount2(b".", MNT_DETACH), "umount")
    os.chdir("/")


def own_directory() -> None:
    """Give this thread a working directory and umask of its own."""
    _check(_libc.unshare(CLONE_FS), "unshare")


def become(uid: int, gid: int, groups: list[int]) -> None:
    """Change this thread's identity alone (libc's wrappers change every thread's), keeping the way back."""
    _check(_libc.syscall(_SETGROUPS, len(groups), (ctypes.c_uint * len(groups))(*groups)), "setgroups")
    _check(_libc.syscall(_SETRESGID, ctypes.c_uint(gid), ctypes.c_uint(gid), 0), "setresgid")
    _check(_libc.syscall(_SETRESUID, ctypes.c_uint(uid), ctypes.c_uint(uid), 0), "setresuid")


def act_as(uid: int, gid: int, groups: list[int]) -> None:
    """This thread gets the user's rights to files. Its real uid stays root's, so the user cannot kill it."""
    _check(_libc.syscall(_SETGROUPS, len(groups), (ctypes.c_uint * len(groups))(*groups)), "setgroups")
    _check(_libc.syscall(_SETRESGID, -1, ctypes.c_uint(gid), -1), "setresgid")
    _check(_libc.syscall(_SETRESUID, -1, ctypes.c_uint(uid), -1), "setresuid")


def act_as_root() -> None:
    """For this thread, whose real uid stays the user's."""
    _check(_libc.syscall(_SETRESUID, -1, 0, -1), "setresuid")


def forbid_rebooting() -> None:
    """For this thread and all that it starts. A halted microVM would hang for ever, and never be reported."""
    _check(_libc.prctl(_PR_CAPBSET_DROP, *map(ctypes.c_ulong, (_CAP_SYS_BOOT, 0, 0, 0))), "prctl")


def forbid_pinging() -> None:
    """For this thread and all that it starts. On gVisor a ping socket never hears that it was refused."""
    load, equal, give, allow, fail = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000
    steps = [
        *((load, 0, 0, 0), (equal, 0, 5, _SOCKET)),
        *((load, 0, 0, 16), (equal, 0, 3, socket.AF_INET)),
        *((load, 0, 0, 32), (equal, 0, 1, socket.IPPROTO_ICMP)),
        *((give, 0, 0, fail | errno.EPERM), (give, 0, 0, allow)),
    ]
    code = (ctypes.c_uint64 * len(steps))(*(op | yes << 16 | no << 24 | k << 32 for op, yes, no, k in steps))
    program = (ctypes.c_uint64 * 2)(len(steps), ctypes.addressof(code))
    _check(_libc.prctl(_PR_SET_SECCOMP, ctypes.c_ulong(_SECCOMP_FILTER), program), "prctl")


def become_root() -> None:
    _check(_libc.syscall(_SETRESUID, 0, 0, 0), "setresuid")
    _check(_libc.syscall(_SETRESGID, 0, 0, 0), "setresgid")
    _check(_libc.syscall(_SETGROUPS, 0, None), "setgroups")


def task_count() -> int:
    """Processes and threads in the whole guest."""
    info = ctypes.create_string_buffer(128)
    _check(_libc.sysinfo(info), "sysinfo")
    return int.from_bytes(info.raw[80:82], "little")


def new_inotify() -> int:
    fd: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    _check(fd, "inotify")
    return fd


def add_watch(inotify: int, path: str, mask: int) -> int:
    watch: int = _libc.inotify_add_watch(inotify, os.fsencode(path), ctypes.c_uint32(mask))
    _check(watch, "inotify")
    return watch


def remove_watch(inotify: int, watch: int) -> None:
    """One that has gone with its folder is no error."""
    _libc.inotify_rm_watch(inotify, watch)
