"""The files that the sources of a COPY stand for. Call it while chrooted to where they are."""

import os
import posixpath
import re
import stat
import tarfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from spacebox.model.builds.patterns import Pattern
from spacebox.model.errors import SpaceError
from spacebox.worker.layers import archives
from spacebox.worker.layers.children import Refused

FAULTS = (SpaceError, *archives.FAULTS)

_WILD = re.compile(r"[*?[]")
_KINDS = {
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}


@dataclass(frozen=True)
class Item:
    member: tarfile.TarInfo
    """Its name, and the one that a hard link gives, are relative to the target."""
    content: Any = None
    """Good until the next item."""
    loose: bool = False
    """A source names it, and not a folder or an archive that holds it."""
    origin: str = ""


def matches(patterns: Sequence[str]) -> list[str]:
    """As in Docker, a pattern with a wildcard may match nothing."""
    found = []
    for pattern in patterns:
        paths = ["/"]
        for name in pattern.split("/"):
            if wanted := Pattern.of(name) if _WILD.search(name) else None:
                inside = ((path, sorted(os.listdir(path))) for path in paths if os.path.isdir(path))
                paths = [
                    posixpath.join(path, n) for path, names in inside for n in names if wanted.matches(n)
                ]
            else:
                paths = [posixpath.join(path, name) for path in paths]
        found += (present := list(filter(os.path.exists, paths)))
        if not present and not _WILD.search(pattern):
            raise Refused(f"there is no {pattern!r} to copy; does .dockerignore leave it out?")
    return found


def describe(path: str, status: os.stat_result) -> tarfile.TarInfo:
    member = tarfile.TarInfo()
    member.type, member.mode = _KINDS[stat.S_IFMT(status.st_mode)], stat.S_IMODE(status.st_mode)
    member.uid, member.gid, member.mtime = status.st_uid, status.st_gid, int(status.st_mtime)
    member.size = status.st_size if member.isreg() else 0
    member.linkname = os.readlink(path) if member.issym() else ""
    member.pax_headers = {
        archives.XATTR + name: os.fsdecode(os.getxattr(path, name, follow_symlinks=False))
        for name in os.listxattr(path, follow_symlinks=False)
    }
    return member


def _walk(top: str) -> Iterator[tuple[str, str]]:
    waiting = [""]
    while waiting:
        folder = waiting.pop()
        for entry in sorted(os.scandir(posixpath.join(top, folder)), key=lambda entry: entry.name):
            yield entry.path, (name := posixpath.join(folder, entry.name))
            if entry.is_dir(follow_symlinks=False):
                waiting.append(name)


def _is_archive(path: str) -> bool:
    with archives.open_regular(path) as file:
        try:
            return next(iter(archives.Archive(file)), None) is not None
        except (Refused, OSError, *archives.FAULTS):
            return False


def _relative(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))[1:]


def _unpacked(path: str) -> Iterator[Item]:
    with archives.open_regular(path) as file:
        archive = archives.Archive(file)
        for entry in archive:
            if entry.ischr() or entry.isblk() or not _relative(entry.name):
                continue
            member = tarfile.TarInfo(_relative(entry.name))
            member.type, member.size = (tarfile.REGTYPE, entry.size) if entry.isreg() else (entry.type, 0)
            member.mode, member.uid, member.gid, member.mtime = entry.mode, entry.uid, entry.gid, entry.mtime
            member.linkname = _relative(entry.linkname) if entry.islnk() else entry.linkname
            member.pax_headers = {k: v for k, v in entry.pax_headers.items() if k.startswith(archives.XATTR)}
            yield Item(member, archive.tar.extractfile(entry) if entry.isreg() else None)


def items(paths: Sequence[str], keeps_owners: bool, unpacks: bool) -> Iterator[Item]:
    """A symlink is followed where a source names it, and kept inside a folder."""
    for written in paths:
        real, linked = os.path.realpath(written), dict[tuple[int, int], str]()
        if unpacks and os.path.isfile(real) and _is_archive(real):
            yield from _unpacked(real)
            continue
        loose = not os.path.isdir(real)
        for path, name in [(real, posixpath.basename(written))] if loose else _walk(real):
            if stat.S_IFMT((status := os.lstat(path)).st_mode) not in _KINDS:
                continue
            member = describe(path, status)
            member.name = name
            member.uid, member.gid = (member.uid, member.gid) if keeps_owners else (0, 0)
            shared = member.isreg() and status.st_nlink > 1
            if shared and (first := linked.setdefault((status.st_dev, status.st_ino), name)) != name:
                member.type, member.linkname, member.size = tarfile.LNKTYPE, first, 0
            if member.isreg():
                with open(path, "rb") as content:
                    yield Item(member, content, loose, path[1:])
            else:
                yield Item(member, None, loose)
