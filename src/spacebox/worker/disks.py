"""Writable disks as sparse files. A guest has written their blocks, so the host never looks inside one."""

import errno
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryFile

from spacebox.model.limits import MIB
from spacebox.worker import subprocesses

_FICLONE = 0x40049409
_NO_REFLINKS = (errno.EOPNOTSUPP, errno.EXDEV, errno.EINVAL, errno.ENOTTY, errno.ENOSYS)
_SMALLEST = 16 * MIB
_BYTES_PER_INODE, _INODE_BYTES = 8192, 256
_SECONDS = 300


def used_bytes(path: Path) -> int:
    return path.stat().st_blocks * 512


def make(path: Path, usable_mib: int) -> None:
    """Larger than asked for by what ext4 takes: its journal, its inodes and its emergency reserve."""
    journal_mib = min(max(4, usable_mib // 64), 64)
    size = (usable_mib + journal_mib) * MIB + min(usable_mib * MIB // 50, 16 * MIB)
    size = max(_SMALLEST, size * _BYTES_PER_INODE // (_BYTES_PER_INODE - _INODE_BYTES))
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.truncate(size - size % 4096)
    layout = f"-b 4096 -i {_BYTES_PER_INODE} -I {_INODE_BYTES} -J size={journal_mib} -m 0 -O ^resize_inode"
    laziness = "lazy_itable_init=1,lazy_journal_init=1,nodiscard"
    subprocesses.run(
        ["mkfs.ext4", "-q", "-F", "-T", "default", *layout.split(), "-E", laziness, path], _SECONDS
    )


def extents(fd: int) -> Iterator[tuple[int, int]]:
    """The start and end of each part that is no hole."""
    end = 0
    while True:
        try:
            start = os.lseek(fd, end, os.SEEK_DATA)
        except OSError as error:
            if error.errno != errno.ENXIO:  # which says that only a hole is left
                raise
            return
        end = os.lseek(fd, start, os.SEEK_HOLE)
        yield start, end


def _copy_data(source: int, target: int) -> None:
    os.ftruncate(target, os.fstat(source).st_size)
    for place, end in extents(source):
        os.lseek(target, place, os.SEEK_SET)
        while place < end:
            if not (sent := os.sendfile(target, source, place, end - place)):
                raise OSError(errno.EIO, "the file shrank while it was being copied")
            place += sent


def _clone(source: int, target: int) -> bool:
    try:
        fcntl.ioctl(target, _FICLONE, source)
    except OSError as error:
        if error.errno not in _NO_REFLINKS:
            raise
        return False
    return True


def cost_of_copy(path: Path) -> int:
    """The free space that a copy on the same filesystem takes."""
    with TemporaryFile(dir=path.parent) as first, TemporaryFile(dir=path.parent) as second:
        return 0 if _clone(first.fileno(), second.fileno()) else used_bytes(path)


def copy(source: Path, target: Path, mode: int = 0o600) -> None:
    """By reflink where the filesystem can, else without the holes."""
    with source.open("rb") as old, open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL), "wb") as new:
        os.fchmod(new.fileno(), mode)
        if not _clone(old.fileno(), new.fileno()):
            _copy_data(old.fileno(), new.fileno())


def link(source: Path, target: Path) -> None:
    """For a file that nobody writes to any more."""
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno not in (errno.EXDEV, errno.EMLINK):
            raise
        copy(source, target, source.stat().st_mode & 0o777)
