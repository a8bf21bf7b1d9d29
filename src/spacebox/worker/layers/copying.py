"""The child that makes the tar of a COPY's layer. It is chrooted to the source and to the target in turn."""

import hashlib
import io
import os
import posixpath
import stat
import sys
import tarfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spacebox.worker.layers import archives, children, selecting, stacks
from spacebox.worker.layers.children import Refused
from spacebox.worker.layers.selecting import Item

_ACCOUNT_BYTES = 4 * 1024 * 1024


def _number(name: str, table: str, column: int) -> int | None:
    try:
        with archives.open_regular(table) as file:
            rows = [line.split(":") for line in os.fsdecode(file.read(_ACCOUNT_BYTES)).splitlines()]
    except OSError:
        return None
    return next((int(row[column]) for row in rows if len(row) > column and name in (row[0], row[2])), None)


def _id(name: str, table: str) -> int:
    found = int(name) if name.isascii() and name.isdigit() else _number(name, table, 2)
    if found is None or not 0 <= found < 2**32 - 1:
        raise Refused(f"{name!r} is not in the image's {table}")
    return found


def _owner(text: str, own_group: bool) -> tuple[int, int]:
    user, _, group = text.partition(":")
    if user == "root" and not group:
        return 0, 0
    uid = _id(user, "/etc/passwd")
    if group:
        return uid, 0 if group == "root" else _id(group, "/etc/group")
    usual = _number(user, "/etc/passwd", 3) if own_group else None
    return uid, uid if usual is None else usual


class _Layer:
    """Call its methods while chrooted to the target, whose symlinks to folders are followed."""

    def __init__(self, tar: tarfile.TarFile, owner: tuple[int, int] | None, mode: int | None) -> None:
        self._tar = tar
        self._owner, self._mode = owner, mode
        self._real = {"/": "/"}
        self._written = {"/"}
        self._symlinks: dict[str, str] = {}  # its own, which the target does not show yet
        self.changes = False

    def _write(self, member: tarfile.TarInfo, path: str, content: Any = None) -> None:
        if (parent := posixpath.dirname(path)) not in self._written:
            self._make(parent)
        member.name = path.lstrip("/")
        self._tar.addfile(member, content)
        self._tar.members.clear()  # type: ignore[attr-defined]
        self._symlinks.pop(path, None)
        if member.isdir():
            self._written.add(path)
        elif member.issym():
            self._symlinks[path] = member.linkname

    def _make(self, folder: str) -> None:
        """In a layer, a folder hides the mode and owner that it has below."""
        if os.path.isdir(folder):
            member = selecting.describe(folder, os.stat(folder))
        elif os.path.lexists(folder):
            raise Refused(f"{folder!r} is in the way: it is not a directory")
        else:
            member, self.changes = tarfile.TarInfo(), True
            member.type, member.mode, member.mtime = tarfile.DIRTYPE, 0o755, int(time.time())
            member.uid, member.gid = self._owner or (0, 0)
        self._write(member, folder)

    def _place(self, path: str) -> str:
        return posixpath.join(self.folder(posixpath.dirname(path)), posixpath.basename(path))

    def folder(self, path: str) -> str:
        if path not in self._real:
            if (place := self._place(path)) in self._symlinks:
                self._real[path] = self._follow(place)
            else:
                real = self._real[path] = os.path.realpath(place)
                if not os.path.isdir(real) and real not in self._written:
                    self._make(real)
        return self._real[path]

    def _follow(self, symlink: str) -> str:
        if not (text := self._symlinks[symlink]):
            raise Refused(f"the symlink {symlink!r} leads to itself")
        self._symlinks[symlink] = ""
        onward = posixpath.normpath(posixpath.join(posixpath.dirname(symlink), text))
        real, self._symlinks[symlink] = self.folder("/" + onward.lstrip("/")), text
        return real

    def add(self, member: tarfile.TarInfo, path: str, content: Any) -> None:
        place, self.changes = self._place(path), True
        if member.isdir():
            place = self._real[path] = os.path.realpath(place) if os.path.isdir(place) else place
        elif os.path.lexists(place) and stat.S_ISDIR(os.lstat(place).st_mode):
            raise Refused(f"{path!r} is a directory, which a file cannot replace")
        if member.islnk():
            member.linkname = self._place(member.linkname).lstrip("/")
        member.uid, member.gid = self._owner or (member.uid, member.gid)
        member.mode = member.mode if self._mode is None or member.issym() else self._mode
        self._write(member, place, content)


def _documents(documents: dict[str, str]) -> Iterator[Item]:
    for name, text in documents.items():
        member = tarfile.TarInfo(posixpath.basename(name))
        member.size, member.mtime = len(data := text.encode()), int(time.time())
        yield Item(member, io.BytesIO(data), loose=True)


def _copy(roots: list[int], selections: list[dict[str, Any]], job: dict[str, Any]) -> bool:
    onto, *sources = roots
    found = []
    for root, selection in zip(sources, selections, strict=True):
        children.enter(root)
        found.append(selecting.matches(selection["patterns"]))
    children.enter(onto)
    target = job["target"].rstrip("/") or "/"
    lone = sum(map(len, found)) + len(job["documents"]) == 1
    renames = lone and not job["target"].endswith("/") and not os.path.isdir(target)
    owner = _owner(job["owner"], job["own_group"]) if job["owner"] else None
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|", bufsize=256 * 1024) as tar:
        layer = _Layer(tar, owner, job["mode"])

        def add(item: Item) -> None:
            children.enter(onto)
            member = item.member
            if member.islnk():
                member.linkname = posixpath.join(target, member.linkname)
            path = os.path.realpath(target) if renames and item.loose else posixpath.join(target, member.name)
            layer.add(member, path, item.content)

        for root, selection, paths in zip(sources, selections, found, strict=True):
            children.enter(root)
            for item in selecting.items(paths, selection["keeps_owners"], selection["unpacks"]):
                add(item)
                children.enter(root)
        for item in _documents(job["documents"]):
            add(item)
        children.enter(onto)
        if not layer.changes and (any(found) or not selections):
            layer.folder(target)
    sys.stdout.flush()
    return layer.changes


def _fingerprint(root: int, selection: dict[str, Any], most_files: int) -> dict[str, object]:
    children.enter(root)
    whole, files = hashlib.sha256(), dict[str, str]()
    for item in selecting.items(selecting.matches(selection["patterns"]), selection["keeps_owners"], False):
        member = item.member
        content = hashlib.file_digest(item.content, "sha256").hexdigest() if item.content else ""
        facts = member.name, member.type, member.mode, member.uid, member.gid, member.linkname
        whole.update(ascii((facts, sorted(member.pax_headers.items()), item.loose, content)).encode())
        if content and len(files) < most_files:
            files[os.fsencode(item.origin).decode(errors="replace")] = f"sha256:{content}"
    return {"whole": f"sha256:{whole.hexdigest()}", "files": files}


def _read(root: int, path: str, most_bytes: int) -> dict[str, str | None]:
    children.enter(root)
    if not os.path.exists(path):
        return {"text": None}
    with archives.open_regular(path) as file:
        if len(data := file.read(most_bytes + 1)) > most_bytes:
            raise Refused(f"{path!r} is larger than {most_bytes} bytes")
    return {"text": data.decode("latin-1")}


def _work(verb: str, scratch: str, layers: list[list[str]], **job: Any) -> object:
    roots = stacks.open_all(layers, Path(scratch))
    if verb == "read":
        return _read(roots[0], **job)
    if verb == "fingerprint":
        return _fingerprint(roots[0], **job)
    return _copy(roots, job["selections"], job)


if __name__ == "__main__":
    children.serve(_work, *selecting.FAULTS)
