"""Directories on this machine, to and from tar. What a guest has packed is hostile."""

import io
import itertools
import os
import secrets
import stat
import tarfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, BinaryIO

from spacebox.model.builds.patterns import Ignored
from spacebox.model.errors import excerpt, invalid

CHUNK_BYTES = 256 * 1024

_HEADER_BYTES = 1024 * 1024
_MOST_NAMED = 100
_KINDS = {stat.S_IFDIR: tarfile.DIRTYPE, stat.S_IFREG: tarfile.REGTYPE, stat.S_IFLNK: tarfile.SYMTYPE}

Entry = tuple[str, str, os.stat_result]
"""Its path here, its name in the archive, and what it is."""


def walk(top: str, ignored: Ignored | None = None) -> Iterator[Entry]:
    """Folders, files and symlinks, which are not followed."""
    waiting = [(top, "")]
    while waiting:
        folder, prefix = waiting.pop()
        with os.scandir(folder) as entries:
            for entry in entries:
                status, name = entry.stat(follow_symlinks=False), prefix + entry.name
                if stat.S_IFMT(status.st_mode) in _KINDS and not (ignored and ignored.has(name)):
                    yield entry.path, name, status
                if stat.S_ISDIR(status.st_mode) and not (ignored and ignored.has_all_in(name)):
                    waiting.append((entry.path, f"{prefix}{entry.name}/"))


def contents(path: str, size: int | None) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        if size is None:
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")
        while size:
            if not (data := file.read(min(size, CHUNK_BYTES))):
                raise invalid(f"{path} shrank while it was being read")
            size -= len(data)
            yield data


def _pieces(top: str, ignored: Ignored | None) -> Iterator[bytes]:
    for path, name, status in walk(top, ignored):
        member = tarfile.TarInfo(name)
        member.type, member.mode = _KINDS[stat.S_IFMT(status.st_mode)], status.st_mode & 0o777
        member.mtime, member.size = int(status.st_mtime), status.st_size if member.isreg() else 0
        member.linkname = os.readlink(path) if member.issym() else ""
        yield member.tobuf(tarfile.GNU_FORMAT)
        if member.isreg():
            yield from contents(path, member.size)
            yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def packed_size(top: str) -> int:
    """Near enough for a progress bar."""
    sizes = (status.st_size if stat.S_ISREG(status.st_mode) else 0 for _, _, status in walk(top))
    return sum(tarfile.BLOCKSIZE + size + -size % tarfile.BLOCKSIZE for size in sizes) + 2 * tarfile.BLOCKSIZE


def pack(top: str, ignored: Ignored | None = None) -> Iterator[bytes]:
    waiting = bytearray()
    for piece in _pieces(top, ignored):
        waiting += piece
        if len(waiting) >= CHUNK_BYTES // 4:
            yield bytes(waiting)
            waiting.clear()
    if waiting:
        yield bytes(waiting)


@contextmanager
def replacing(path: str, mode: int) -> Iterator[BinaryIO]:
    """The new file takes the place of the old one, or of a symlink, only once it is whole."""
    spare = os.path.join(os.path.dirname(path), f".spacebox-{secrets.token_hex(6)}")
    try:
        with open(spare, "xb", opener=lambda name, flags: os.open(name, flags, mode & 0o777 | 0o600)) as file:
            yield file
        os.replace(spare, path)
    except BaseException:
        with suppress(OSError):
            os.unlink(spare)
        raise


def is_stream(path: str) -> bool:
    special = os.path.exists(path) and not os.path.isfile(path)
    return special or os.path.abspath(path).startswith(("/dev/std", "/dev/fd/"))


def saving(path: str, mode: int) -> AbstractContextManager[BinaryIO]:
    """For a path that the user has named. A device or a pipe is written into, and stays what it is."""
    return open(path, "ab") if is_stream(path) else replacing(path, mode)


class _Source(io.RawIOBase):
    """For tarfile, which reads a header of any size that it is told."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._unread = memoryview(b"")
        self._place = 0
        self.last_read = b""

    def piece(self, most: int) -> memoryview:
        if not self._unread:
            self._unread = memoryview(next(self._chunks, b""))
        if not self._unread:
            raise tarfile.TarError("it ends too early")
        piece, self._unread = self._unread[:most], self._unread[most:]
        self._place += len(piece)
        return piece

    def read(self, size: int = -1) -> bytes:
        if not 0 <= size <= _HEADER_BYTES:
            raise tarfile.TarError("it has a header that is too large")
        data = bytearray()
        while len(data) < size:
            data += self.piece(size - len(data))
        self.last_read = bytes(data)
        return self.last_read

    def tell(self) -> int:
        return self._place

    def seek(self, place: int, whence: int = 0) -> int:
        if place < self._place:
            raise tarfile.TarError("it leads backward")
        while self._place < place:
            self.piece(place - self._place)
        return place


class _Plain(tarfile.TarInfo):
    """tarfile keeps any number of pax headers and sparse maps in memory. The agent sends neither."""

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        if (
            self.type not in (*_KINDS.values(), tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)
            or self.size < 0
        ):
            raise tarfile.TarError(f"{excerpt(self.name)} is not a file, directory or symlink")
        return super()._proc_member(archive)  # type: ignore[misc]


def _is_real_folder(path: str) -> bool:
    status = os.lstat(path)
    return stat.S_ISDIR(status.st_mode) and not getattr(status, "st_reparse_tag", 0)


def _stays_inside(target: str, depth: int) -> bool:
    """A `..` after a name is not allowed, since that name may be another symlink."""
    names = [name for name in target.split("/") if name != "."]
    rest = list(itertools.dropwhile("..".__eq__, names))
    foreign = os.sep != "/" and set(target) & set("\\:")
    return not (target.startswith("/") or foreign or ".." in rest or len(names) - len(rest) > depth)


class _Unpacker:
    """Nothing is written through a symlink, whether the archive or the user made it."""

    def __init__(self, source: _Source, top: str) -> None:
        self._source = source
        self._top = top
        self._checked: list[str] = []
        """The names of a path of real folders. A folder is never replaced, so it stays one."""
        self.left_out: list[str] = []

    def _folder(self, names: list[str], mode: int = 0o777) -> str:
        if names != self._checked[: len(names)]:
            for count in range(1, len(names) + 1):
                with suppress(FileExistsError):
                    os.mkdir(path := os.path.join(self._top, *names[:count]), mode & 0o777 | 0o700)
                if not _is_real_folder(path):
                    raise invalid(f"{excerpt(path)} is a symlink or a file here, and is not written through")
            self._checked = names
        return os.path.join(self._top, *names)

    def add(self, member: tarfile.TarInfo) -> None:
        names = member.name.split("/")
        for name in names:
            foreign = os.sep != "/" and (set(name) & set("\\:") or name != name.rstrip(". "))
            if name in ("", ".", "..") or "\0" in name or foreign:
                raise invalid(f"the sandbox sent the name {excerpt(member.name)}, which could lead elsewhere")
        if member.isdir():
            self._folder(names, member.mode)
            return
        path = os.path.join(self._folder(names[:-1]), names[-1])
        if member.issym():
            if not _stays_inside(member.linkname, len(names) - 1):  # a later download could follow it
                self.left_out += [member.name][: _MOST_NAMED - len(self.left_out)]
                return
            if os.path.lexists(path):
                os.unlink(path)
            os.symlink(member.linkname, path)
            return
        with replacing(path, member.mode) as file:
            left = member.size
            while left:
                left -= file.write(self._source.piece(left))
        with suppress(OverflowError):
            os.utime(path, (member.mtime, member.mtime))


def unpack(chunks: Iterator[bytes], top: str) -> list[str]:
    """Returns the names of the symlinks that it left out, for leading elsewhere."""
    os.makedirs(top, exist_ok=True)
    source: Any = _Source(chunks)
    unpacker = _Unpacker(source, top)
    try:
        archive: Any = tarfile.TarFile(fileobj=source, tarinfo=_Plain)
        while member := archive.next():
            archive.members.clear()
            unpacker.add(member)
        if source.last_read != bytes(tarfile.BLOCKSIZE):  # tarfile takes a damaged header for the end
            raise tarfile.TarError("it has a damaged header")
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise invalid(f"the sandbox sent a directory that cannot be unpacked: {error}") from None
    for _ in chunks:  # only the end of the reply shows that nothing was left out
        pass
    return unpacker.left_out
