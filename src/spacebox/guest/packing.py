"""Writes the working directory as a tar."""

import os
import stat
import tarfile
from collections.abc import Callable
from contextlib import suppress

from spacebox.guest import paths
from spacebox.guest.flows import Outflow
from spacebox.guest.refusal import Refusal
from spacebox.guest.replacing import open_regular
from spacebox.wire import frames

XATTR = "SCHILY.xattr."

_PAGE = bytes(4096)
_TYPES = {
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
}
_SPECIAL_TYPES = {
    stat.S_IFCHR: tarfile.CHRTYPE,
    stat.S_IFBLK: tarfile.BLKTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}


def _extents(fd: int, size: int) -> list[list[int]]:
    """Where the file is not zeros. gVisor does not tell where the holes are."""
    found: list[list[int]] = []
    for start in range(0, size, frames.DATA_BYTES):
        block = os.pread(fd, min(frames.DATA_BYTES, size - start), start)
        if block.count(0) == len(block):
            continue
        step = len(_PAGE) if _PAGE in block else len(block)
        for place in range(0, len(block), step):
            if step == len(_PAGE) and block.startswith(_PAGE, place):
                continue
            if not found or sum(found[-1]) != start + place:
                found.append([start + place, 0])
            found[-1][1] += min(step, len(block) - place)
    return found


def _attributes(path: str) -> dict[str, str]:
    try:
        names = os.listxattr(path, follow_symlinks=False)
        return {XATTR + name: os.fsdecode(os.getxattr(path, name, follow_symlinks=False)) for name in names}
    except OSError:
        return {}


class _Packer:
    def __init__(self, out: Outflow, exact: bool) -> None:
        self._out = out
        self._exact = exact
        self._types = _TYPES | _SPECIAL_TYPES if exact else _TYPES
        self._linked: dict[int, str] = {}

    def _head(self, member: tarfile.TarInfo) -> None:
        self._out.write(member.tobuf(tarfile.PAX_FORMAT if self._exact else tarfile.GNU_FORMAT))

    def _file(self, member: tarfile.TarInfo, fd: int) -> None:
        size = os.fstat(fd).st_size
        extents = _extents(fd, size) if self._exact and size >= len(_PAGE) else [[0, size]]
        member.size = sum(length for _, length in extents)
        if member.size < size:
            numbers = ",".join(str(number) for extent in (*extents, (size, 0)) for number in extent)
            sparse = {"GNU.sparse.size": str(size), "GNU.sparse.map": numbers}
            member.pax_headers = {**member.pax_headers, **sparse}
        self._head(member)
        for place, length in extents:
            end = place + length
            while place < end:
                if not (data := os.pread(fd, min(frames.DATA_BYTES, end - place), place)):
                    raise Refusal("conflict", f"{member.name!r} shrank while it was being read")
                self._out.write(data)
                place += len(data)
        self._out.write(bytes(-member.size % tarfile.BLOCKSIZE))

    def add(self, path: str, status: os.stat_result) -> None:
        if (kind := self._types.get(stat.S_IFMT(status.st_mode))) is None:
            return
        member = tarfile.TarInfo(path)
        member.type, member.mode, member.mtime = kind, stat.S_IMODE(status.st_mode), int(status.st_mtime)
        member.uid, member.gid = status.st_uid, status.st_gid
        if self._exact:
            seconds, nanoseconds = divmod(status.st_mtime_ns, 10**9)
            member.pax_headers = {"mtime": f"{seconds}.{nanoseconds:09}", **_attributes(path)}
            member.devmajor, member.devminor = os.major(status.st_rdev), os.minor(status.st_rdev)
        shared = self._exact and status.st_nlink > 1 and not member.isdir()
        if shared and (first := self._linked.setdefault(status.st_ino, path)) != path:
            member.type, member.linkname = tarfile.LNKTYPE, first
        elif member.issym():
            member.linkname = os.readlink(path)
        if not member.isreg():
            self._head(member)
            return
        fd = open_regular(path, os.O_RDONLY | os.O_NOFOLLOW)
        try:
            self._file(member, fd)
        finally:
            os.close(fd)


def check_readable() -> None:
    """Once the tar has begun, the client can only be cut off, and would not learn why."""
    for path, status in paths.walk(".", "read"):
        if stat.S_ISREG(status.st_mode) and status.st_mode & 0o444 != 0o444:
            with paths.explained("read", path), suppress(FileNotFoundError):
                os.close(open_regular(path, os.O_RDONLY | os.O_NOFOLLOW))


def pack(out: Outflow, *, exact: bool, left_out: Callable[[str], bool] | None = None) -> None:
    """`exact` adds all that a disk has beyond folders, files and symlinks, and keeps holes out."""
    packer = _Packer(out, exact)
    if exact:
        packer.add(".", os.stat("."))
    for path, status in paths.walk(".", "read"):
        try:
            if not (left_out and left_out(path)):
                packer.add(path, status)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise paths.refusal("read", path, error) from None
    out.write(bytes(2 * tarfile.BLOCKSIZE))
    out.flush()
