"""Looks at a microVM from the host."""

import fcntl
import struct
from pathlib import Path

from spacebox.worker.runtimes.firecracker.jail import Jail

_FIEMAP, _SYNC_FIRST, _EXTENT_SHARED = 0xC020660B, 1, 0x2000
_EXTENTS, _HEADER, _EXTENT = 4096, struct.Struct("QQIIII"), struct.Struct("QQQ16xI12x")


def jail_of(instance):
    return Jail(instance.folder, instance.cgroup)


def vmm_of(instance):
    """The pid of its Firecracker."""
    return int((jail_of(instance).root / "firecracker.pid").read_text())


def status_of(task):
    return dict(
        line.split(":\t", 1) for line in Path(task, "status").read_text().splitlines() if ":\t" in line
    )


def shared_bytes(path):
    """How much of a file lies in blocks that another file has too."""
    request = bytearray(_HEADER.pack(0, 2**63, _SYNC_FIRST, 0, _EXTENTS, 0) + bytes(_EXTENTS * _EXTENT.size))
    with path.open("rb") as file:
        fcntl.ioctl(file, _FIEMAP, request)
    extents = list(_EXTENT.iter_unpack(request[_HEADER.size :]))[: _HEADER.unpack_from(request)[3]]
    return sum(length for _, _, length, flags in extents if flags & _EXTENT_SHARED)
