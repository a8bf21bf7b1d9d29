"""What has been added, changed and removed since the template, from the overlay's two layers."""

import os
import stat
from collections.abc import Iterator
from itertools import islice

from spacebox.guest import boot, paths
from spacebox.guest.link import Link
from spacebox.wire import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.command import Json

_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}

Names = tuple[str, ...]


def _status(layer: int, path: str) -> os.stat_result | None:
    try:
        return os.lstat(path, dir_fd=layer)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _names(layer: int, path: str) -> set[str]:
    try:
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=layer)
    except (FileNotFoundError, NotADirectoryError):
        return set()
    try:
        return set(os.listdir(fd))
    finally:
        os.close(fd)


def _same_bytes(path: str, *layers: int) -> bool:
    new, old = (os.open(path, os.O_RDONLY | os.O_NONBLOCK, dir_fd=layer) for layer in layers)
    with open(new, "rb") as first, open(old, "rb") as second:
        while (block := first.read(frames.CHUNK_BYTES)) == second.read(frames.CHUNK_BYTES):
            if not block:
                return True
    return False


def _same(path: str, new: os.stat_result, old: os.stat_result, layers: boot.Layers) -> bool:
    """A file that was only opened for writing, or touched, is in the upper layer too."""
    if (new.st_mode, new.st_uid, new.st_gid) != (old.st_mode, old.st_uid, old.st_gid):
        return False
    if stat.S_ISLNK(new.st_mode):
        return os.readlink(path, dir_fd=layers.upper) == os.readlink(path, dir_fd=layers.lower)
    if stat.S_ISREG(new.st_mode):
        return new.st_size == old.st_size and _same_bytes(path, layers.upper, layers.lower)
    return True


def is_no_change(path: str, layers: boot.Layers) -> bool:
    """What the agent has put there for this host, and gVisor's whiteouts of what was never below."""
    status = os.lstat(path, dir_fd=layers.upper)
    if stat.S_ISCHR(status.st_mode) and not status.st_rdev:
        return _status(layers.lower, path) is None
    return boot.is_own(f"/{path}")


def _children(names: Names, was_folder: bool, layers: boot.Layers) -> list[tuple[Names, bool, bool]]:
    """Each with whether the template has it, and whether it is gone. Last first."""
    path = "/".join(names) or "."
    old = _names(layers.lower, path) if was_folder else set()
    present = _names(layers.merged, path)
    touched = (_names(layers.upper, path) & present) | (old - present)
    return [((*names, name), name in old, name not in present) for name in sorted(touched, reverse=True)]


def _changes(top: Names, after: Names, layers: boot.Layers) -> "Iterator[Json]":
    """In the order of their names. A folder that is gone stands for all that was in it."""
    waiting = _children((), True, layers)
    while waiting:
        names, known, gone = waiting.pop()
        on_the_way = names[: len(top)] == top[: len(names)] and names >= after[: len(names)]
        if not on_the_way or f"/{names[0]}" == boot.BASE:
            continue
        path = "/".join(names)
        with paths.explained("compare", f"/{path}"):
            old = _status(layers.lower, path) if known else None
            if (status := old if gone else _status(layers.upper, path)) is None:
                continue
            if not gone and paths.is_folder(status):
                waiting += _children(names, bool(old and paths.is_folder(old)), layers)
            if names <= after or (len(names) < len(top) and not gone):
                continue
            if not old and paths.is_folder(status) and boot.holds_only_own(f"/{path}"):
                continue
            if not gone and (boot.is_own(f"/{path}") or (old and _same(path, status, old, layers))):
                continue
        kind = _TYPES.get(stat.S_IFMT(status.st_mode), "other")
        change = "removed" if gone else "changed" if old else "added"
        size = status.st_size if kind == "file" else 0
        yield {"path": paths.for_host(f"/{path}"), "change": change, "type": kind, "size": size}


def serve(request: "Json", link: Link, layers: boot.Layers) -> "Json":
    top, after = (tuple(filter(None, paths.from_host(request[key]).split("/"))) for key in ("path", "after"))
    found = list(islice(_changes(top, after, layers), request["limit"] + 1))
    link.send_parts(found[: request["limit"]])
    return {"more": len(found) > request["limit"]}
