"""Unpacks a tar into the working directory, with the rights of the thread."""

import os
import stat
import tarfile
from contextlib import suppress

from spacebox.guest import paths, replacing
from spacebox.guest.packing import XATTR
from spacebox.guest.refusal import Refusal
from spacebox.wire import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from io import BufferedReader
    from typing import Any

    from spacebox.guest.flows import Inflow

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
_NUMBERS = ((100, 108), (108, 116), (116, 124), (124, 136), (136, 148), (148, 156))
_NODES = {tarfile.CHRTYPE: stat.S_IFCHR, tarfile.BLKTYPE: stat.S_IFBLK, tarfile.FIFOTYPE: stat.S_IFIFO}


def _inside(name: str) -> str:
    if name.startswith("/") or "\0" in name or (".." in name and ".." in name.split("/")):
        raise Refusal("invalid_request", f"the archive's entry {name[:200]!r} leads out of the directory")
    return name or "."


def _times(member: tarfile.TarInfo) -> tuple[int, int]:
    seconds, _, fraction = member.pax_headers.get("mtime", str(int(member.mtime))).partition(".")
    return (int(seconds) * 10**9 + int(fraction[:9].ljust(9, "0")),) * 2


class _Member(tarfile.TarInfo):
    @classmethod
    def frombuf(cls, buf: "bytes | bytearray", encoding: str, errors: str) -> "_Member":
        """A short cut for the header of a plain file, on which tarfile spends as long as on making it."""
        with suppress(ValueError):
            if len(buf) == tarfile.BLOCKSIZE and buf[156:157] == tarfile.REGTYPE and not buf[345]:
                numbers = (buf[start:end].rstrip(b"\0") for start, end in _NUMBERS)
                mode, uid, gid, size, mtime, checksum = (int(number, 8) for number in numbers)
                if checksum == sum(buf.translate(None, b"\0")) - sum(buf[148:156]) + 8 * ord(" "):
                    member = cls(buf[:100].partition(b"\0")[0].decode(encoding, errors))
                    member.mode, member.uid, member.gid, member.size, member.mtime = (
                        mode,
                        uid,
                        gid,
                        size,
                        mtime,
                    )
                    return member
        return super().frombuf(buf, encoding, errors)


class _Unpacker:
    def __init__(self, source: "Inflow | BufferedReader", exact: bool) -> None:
        self._source = source
        self._exact = exact
        self.folders: list[tarfile.TarInfo] = []
        self.files = self.bytes = 0

    def _fill(self, fd: int, member: tarfile.TarInfo) -> None:
        sparse: Any = member.sparse
        for place, length in sparse or [(0, member.size)]:
            if place:
                os.lseek(fd, place, os.SEEK_SET)
            self.bytes += length
            while length:
                if not (piece := self._source.read1(min(length, 4 * frames.DATA_BYTES))):
                    raise tarfile.ReadError("it ends in the middle of a file")
                replacing.write_all(fd, piece)
                length -= len(piece)
        if sparse:
            os.ftruncate(fd, int(member.pax_headers.get("GNU.sparse.size", member.size)))
        os.utime(fd, ns=_times(member))
        self.files += 1

    def _file(self, path: str, member: tarfile.TarInfo) -> None:
        try:
            fd = os.open(path, _CREATE, member.mode & 0o777)
        except FileExistsError:
            with replacing.beside(path, replacing.NEXT, member.mode & 0o777) as fd:
                self._fill(fd, member)
            return
        try:
            self._fill(fd, member)
        except BaseException:
            os.unlink(path)
            raise
        finally:
            os.close(fd)

    def _node(self, path: str, member: tarfile.TarInfo) -> None:
        if member.issym():
            os.symlink(member.linkname, path)
        elif member.islnk():
            os.link(_inside(member.linkname), path, follow_symlinks=False)
        elif member.type in _NODES and (self._exact or member.isfifo()):
            os.mknod(
                path, _NODES[member.type] | member.mode & 0o777, os.makedev(member.devmajor, member.devminor)
            )
        else:
            raise Refusal("invalid_request", f"{member.name[:200]!r} is not a file, directory or link")

    def _make(self, path: str, member: tarfile.TarInfo) -> None:
        if member.isreg():
            self._file(path, member)
            return
        try:
            if member.isdir():
                os.mkdir(path, member.mode & 0o777 | 0o700)
                self.folders.append(member)
            else:
                self._node(path, member)
        except FileExistsError:
            if not member.isdir():
                self._node(spare := replacing.spare_name(path, replacing.NEXT), member)
                try:
                    os.rename(spare, path)
                finally:
                    with suppress(FileNotFoundError):
                        os.unlink(spare)
            elif not os.path.isdir(path):
                raise
            elif self._exact:
                self.folders.append(member)

    def add(self, member: tarfile.TarInfo) -> None:
        path = _inside(member.name)
        try:
            self._make(path, member)
        except FileNotFoundError:
            paths.make_parents(path)
            self._make(path, member)
        if self._exact and not member.islnk():
            os.lchown(path, member.uid, member.gid)
            for name, value in member.pax_headers.items():
                if name.startswith(XATTR):
                    os.setxattr(path, name.removeprefix(XATTR), os.fsencode(value), follow_symlinks=False)
            if not member.issym():
                os.chmod(path, member.mode)
            os.utime(path, ns=_times(member), follow_symlinks=False)

    def finish(self) -> None:
        for member in reversed(self.folders):
            with paths.explained("write", member.name):
                if not self._exact and member.mode & 0o700 != 0o700:
                    os.chmod(member.name, member.mode & 0o777)
                os.utime(member.name, ns=_times(member))


def unpack(source: "Inflow | BufferedReader", *, exact: bool) -> tuple[int, int]:
    """Returns the number of files and their bytes. A file is there whole, or is as it was.

    `exact` also restores owners, special bits, extended attributes and devices.
    """
    os.umask(0)
    unpacker = _Unpacker(source, exact)
    readable: Any = source
    try:
        archive: Any = tarfile.TarFile(fileobj=readable, tarinfo=_Member)
        while member := archive.next():
            archive.members.clear()
            try:
                unpacker.add(member)
            except OSError as error:
                raise paths.refusal("write", member.name, error) from None
        # tarfile takes a damaged header for the end.
        if not exact and readable.last_read != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it has a damaged header, or no end")
        unpacker.finish()
    except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
        raise Refusal("invalid_request", f"the body is not a whole, uncompressed tar: {error}") from None
    return unpacker.files, unpacker.bytes
