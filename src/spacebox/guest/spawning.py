"""posix_spawn straight into a cgroup, which `os` does not offer."""

import ctypes
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.children import FileActions

_libc = ctypes.CDLL(None)

_RESETIDS, _SETSIGDEF, _SETSID, _SETCGROUP = 0x01, 0x04, 0x80, 0x100
_OPAQUE_BYTES = 512  # more than any of libc's structures here takes


def _check(number: int) -> None:
    if number:
        raise OSError(number, os.strerror(number))


def _strings(words: list[str]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(words) + 1))(*map(os.fsencode, words))


def into_cgroup(
    cgroup: int, path: str, argv: list[str], env: dict[str, str], files: "FileActions", reset: tuple[int, ...]
) -> int:
    """The child leads a session, and takes the caller's real ids as its effective ones before all else."""
    actions, attributes, signals = (ctypes.create_string_buffer(_OPAQUE_BYTES) for _ in range(3))
    _check(_libc.posix_spawnattr_init(attributes))
    for number in reset:
        _libc.sigaddset(signals, int(number))
    _check(_libc.posix_spawnattr_setsigdefault(attributes, signals))
    _check(_libc.posix_spawnattr_setcgroup_np(attributes, cgroup))
    _check(_libc.posix_spawnattr_setflags(attributes, _RESETIDS | _SETSIGDEF | _SETSID | _SETCGROUP))
    _check(_libc.posix_spawn_file_actions_init(actions))
    try:
        for kind, fd, *rest in files:
            if kind == os.POSIX_SPAWN_OPEN:
                _check(_libc.posix_spawn_file_actions_addopen(actions, fd, os.fsencode(rest[0]), *rest[1:]))
            else:
                _check(_libc.posix_spawn_file_actions_adddup2(actions, fd, *rest))
        pid, variables = ctypes.c_int(), _strings([f"{name}={value}" for name, value in env.items()])
        _check(
            _libc.posix_spawn(
                ctypes.byref(pid), os.fsencode(path), actions, attributes, _strings(argv), variables
            )
        )
        return pid.value
    finally:
        _libc.posix_spawn_file_actions_destroy(actions)
