"""Unpacks a tar that is not trusted, in a child that is chrooted to the target and has no network.

Whiteouts may be in OCI's form or in overlayfs's. Every tar is read alike, so its digest says what it becomes.
"""

import json
import os
import stat
import sys
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from spacebox.model.limits import MIB
from spacebox.model.templates import Layer
from spacebox.worker import linux
from spacebox.worker.layers import archives, children
from spacebox.worker.layers.archives import XATTR, Archive
from spacebox.worker.layers.children import Refused

SHORT_OF_DISK = "the host is short of disk"

_ENTRY_BYTES = 4096
_BYTES_PER_INODE = 16384  # as ext4 deals them out
_SECONDS = 1800
_OPAQUE = "trusted.overlay.opaque"
_WHITEOUT, _ALL = ".wh.", ".wh..opq"


def unpack(archive: IO[bytes], target: Path, most_bytes: int) -> Layer:
    job = {"target": target, "most_bytes": most_bytes, "spared_bytes": 0}
    return Layer(**json.loads(children.run_blocking(__name__, job, _SECONDS, archive)))


def _kept(attribute: str) -> bool:
    if attribute.startswith("user."):
        return not attribute.startswith("user.overlay.")
    return attribute in (_OPAQUE, "security.capability")


def _absolute(name: str) -> str:
    path = os.path.normpath("/" + name.lstrip("/"))
    return "/." if path == "/" else path  # tarfile strips a last slash


def _cost(entry: tarfile.TarInfo) -> int:
    """The bytes that it writes, and a block for itself and for each parent that has to be made."""
    pieces: Any = entry.sparse or []
    sizes: list[int] = [size for _, size in pieces]
    if min([entry.size, *sizes]) < 0:
        raise Refused("the archive has an entry of negative size")
    made, parent = 1, entry.name
    while not os.path.lexists(parent := os.path.dirname(parent)):
        made += 1
    return max(entry.size, sum(sizes)) + made * _ENTRY_BYTES


def _link(entry: tarfile.TarInfo) -> None:
    """Where a link fails, tarfile would extract the entry that it names instead, be that a device."""
    os.makedirs(os.path.dirname(entry.name), exist_ok=True)
    if entry.islnk():
        os.link(_absolute(entry.linkname), entry.name, follow_symlinks=False)
    else:
        os.symlink(entry.linkname, entry.name)
        os.lchown(entry.name, entry.uid, entry.gid)


def _hide(folder: str, name: str) -> None:
    """It hides what is below, and nothing of its own layer."""
    os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, name)
    if name == _ALL:
        os.setxattr(folder, _OPAQUE, b"y")
    elif name in ("", ".", "..") or name.startswith(_WHITEOUT):
        return
    elif not os.path.lexists(path):
        os.mknod(path, stat.S_IFCHR)
    elif stat.S_ISDIR(os.lstat(path).st_mode):
        os.setxattr(path, _OPAQUE, b"y")


def _make_way(entry: tarfile.TarInfo) -> None:
    """Never write through what an earlier entry left there: opening a FIFO would wait for ever."""
    if os.path.lexists(entry.name) and not stat.S_ISDIR(os.lstat(entry.name).st_mode):
        os.unlink(entry.name)
        if entry.isdir():
            os.mkdir(entry.name)
            os.setxattr(entry.name, _OPAQUE, b"y")


def _revive(folder: str) -> None:
    """A parent that the archive leaves out takes the place of its own whiteout."""
    while not os.path.lexists(folder):
        folder = os.path.dirname(folder)
    if stat.S_ISCHR(os.lstat(folder).st_mode):
        os.unlink(folder)
        os.mkdir(folder)
        os.setxattr(folder, _OPAQUE, b"y")


def _require_room(size: int, spared_bytes: int) -> None:
    disk = os.statvfs("/")
    if spared_bytes and disk.f_bavail * disk.f_frsize - size < spared_bytes:
        raise Refused(f"{SHORT_OF_DISK}: SPACE_MIN_FREE_DISK_MIB keeps {spared_bytes // MIB}")
    # Empty files take no blocks. A filesystem with no fixed number of inodes reports none.
    if disk.f_favail < min(spared_bytes // _BYTES_PER_INODE, disk.f_files // 10):
        raise Refused(f"{SHORT_OF_DISK}: its filesystem has only {disk.f_favail} inodes left")


def _extract(archive: Archive, most_bytes: int, spared_bytes: int) -> int:
    size = 0
    devices: set[str] = set()

    def dropped(entry: tarfile.TarInfo) -> bool:
        whiteout = entry.ischr() and (entry.devmajor, entry.devminor) == (0, 0)
        device = (entry.ischr() or entry.isblk()) and not whiteout
        if device or (entry.islnk() and _absolute(entry.linkname) in devices):
            devices.add(entry.name)
        else:
            devices.discard(entry.name)
        return entry.name in devices

    def entries() -> Iterator[tarfile.TarInfo]:
        nonlocal size
        for entry in archive:
            path = entry.name = _absolute(entry.name)
            entry.mode &= 0o7777  # type bits here would turn a whiteout into a block device
            if (size := size + (cost := _cost(entry))) > most_bytes:
                raise Refused(f"the archive unpacks to more than {most_bytes} bytes")
            _require_room(cost, spared_bytes)
            folder, name = os.path.split(path)
            _revive(folder)
            if name.startswith(_WHITEOUT):
                _hide(folder, name.removeprefix(_WHITEOUT))
            elif not dropped(entry):
                _make_way(entry)
                if entry.islnk() or entry.issym():
                    _link(entry)
                else:
                    yield entry
                for key, value in entry.pax_headers.items():
                    if key.startswith(XATTR) and _kept(name := key.removeprefix(XATTR)):
                        os.setxattr(path, name, os.fsencode(value), follow_symlinks=False)

    archive.plain.now_and_then = lambda: _require_room(0, spared_bytes)  # others write meanwhile
    archive.tar.extraction_filter = lambda entry, _: entry  # the chroot is the guard
    archive.tar.extractall("/", entries(), numeric_owner=True)
    return size


def _work(
    target: str,
    most_bytes: int,
    spared_bytes: int,
    within: str | None = None,
    path: str = "",
    checksum: str | None = None,
) -> dict[str, object]:
    """The tar is on stdin, or at `path` in the folder `within`."""
    linux.unshare(linux.CLONE_NEWNET)
    root = os.open(target, os.O_PATH)
    if within:
        children.enter(os.open(within, os.O_PATH))
    with archives.open_regular(f"/{path}") if within else sys.stdin.buffer as file:
        children.enter(root)
        os.umask(0o022)  # for the parents that the archive leaves out
        archive = Archive(file, may_lack_end=within is not None)
        size = _extract(archive, most_bytes, spared_bytes)
        digest = archive.plain.digest(most_bytes)
        if checksum not in (None, archive.packed.digest(most_bytes)):
            raise Refused(f"it does not match its digest {checksum}")
    return vars(Layer(digest, size))


if __name__ == "__main__":
    children.serve(_work, *archives.FAULTS)
