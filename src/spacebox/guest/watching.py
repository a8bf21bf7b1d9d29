"""Changes to files as they happen, by inotify."""

import errno
import os
import select
import struct
from collections.abc import Callable
from contextlib import closing, suppress

from spacebox.guest import linux, paths
from spacebox.guest.link import Link
from spacebox.guest.refusal import Refusal
from spacebox.guest.replacing import NEW, NEXT
from spacebox.wire import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.command import Json

MOST_FOLDERS = 16384  # Limit on files: Folders under a watch, or tracked ones
LOST = "lost"

_MODIFY, _ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE, _DELETE_SELF = (
    2,
    4,
    0x40,
    0x80,
    0x100,
    0x200,
    0x400,
)
_OVERFLOW, _IGNORED, _DONT_FOLLOW, _IS_FOLDER = 0x4000, 0x8000, 0x2000000, 0x40000000
_KINDS = {
    _MODIFY: "modified",
    _ATTRIB: "chmod",
    _MOVED_FROM: "renamed",
    _MOVED_TO: "created",
    _CREATE: "created",
    _DELETE: "removed",
    _DELETE_SELF: "removed",
}
_EVENT = struct.Struct("iIII")

Change = tuple[str, str]
"""A path, and what happened to it; or LOST, if some changes went unseen."""


class Watcher:
    def __init__(self, roots: list[str], descend: Callable[[str], bool]) -> None:
        self._descend = descend
        self._watched: dict[int, str] = {}
        self._roots: set[int] = set()
        self._replacement = 0
        path = roots[0]
        with paths.explained("watch", path):
            self.fd = linux.new_inotify()
        try:
            for path in roots:
                self._roots.add(self._add(path, 0))
                self._add_below(path, [], is_root=True)
        except OSError as error:
            self.close()
            if error.errno == errno.ENOSPC:
                raise Refusal("invalid_request", f"{path!r} has too many directories to watch") from None
            raise paths.refusal("watch", path, error) from None

    def close(self) -> None:
        os.close(self.fd)

    @property
    def ended(self) -> bool:
        return not self._watched

    def _add(self, path: str, flags: int) -> int:
        if len(self._watched) >= MOST_FOLDERS:
            raise OSError(errno.ENOSPC, "")
        self._watched[watch := linux.add_watch(self.fd, path, sum(_KINDS) | flags)] = path
        return watch

    def _add_below(self, top: str, found: list[Change], *, is_root: bool = False) -> None:
        """A new folder may have been filled before its watch was there."""
        waiting = [top]
        while waiting:
            folder = waiting.pop()
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                if folder != top or not is_root:
                    self._add(folder, _DONT_FOLLOW)
                with os.scandir(folder) as entries:
                    for entry in entries:
                        if not entry.name.startswith((NEW, NEXT)):
                            found.append((entry.path, "created"))
                            if entry.is_dir(follow_symlinks=False) and self._descend(entry.path):
                                waiting.append(entry.path)

    def _forget_below(self, top: str) -> None:
        for watch, path in list(self._watched.items()):
            if f"{path}/".startswith(f"{top}/"):
                linux.remove_watch(self.fd, watch)
                del self._watched[watch]

    def _take(self, watch: int, mask: int, cookie: int, name: str, found: list[Change]) -> None:
        if mask & _OVERFLOW:
            found.append(("", LOST))
        elif mask & _IGNORED:
            self._watched.pop(watch, None)
        elif name.startswith((NEW, NEXT)):
            self._replacement = cookie if mask & _MOVED_FROM and name.startswith(NEXT) else self._replacement
        # What happens to a folder further down is also told by its parent.
        elif watch in self._watched and (name or watch in self._roots):
            path = os.path.join(self._watched[watch], name) if name else self._watched[watch]
            kind = next((kind for bit, kind in _KINDS.items() if mask & bit), "unknown")
            change = path, "modified" if mask & _MOVED_TO and cookie == self._replacement else kind
            if found[-1:] != [change]:
                found.append(change)
            if mask & _IS_FOLDER and mask & _MOVED_FROM:
                self._forget_below(path)
            elif mask & _IS_FOLDER and mask & (_CREATE | _MOVED_TO) and self._descend(path):
                try:
                    self._add_below(path, found)
                except OSError:
                    found.append(("", LOST))

    def read(self) -> list[Change] | None:
        """None if nothing is waiting."""
        try:
            data = os.read(self.fd, frames.CHUNK_BYTES)
        except BlockingIOError:
            return None
        found: list[Change] = []
        place = 0
        while place < len(data):
            watch, mask, cookie, size = _EVENT.unpack_from(data, place)
            place += _EVENT.size + size
            self._take(watch, mask, cookie, os.fsdecode(data[place - size : place].rstrip(b"\0")), found)
        return found


def stream(path: str, recursive: bool, link: Link) -> "Json":
    """Returns once what was watched is gone."""
    # A file is watched through its folder, since a write may put another file in its place.
    file = os.path.realpath(path) if os.path.isfile(path) else None
    root = os.path.dirname(file) if file else path
    with closing(Watcher([root], lambda _: recursive and not file)) as watcher:
        link.send(frames.OK, {})
        poller = select.poll()
        for fd in (watcher.fd, link.socket.fileno()):
            poller.register(fd, select.POLLIN)
        while not watcher.ended:
            ready = dict(poller.poll(frames.HEARTBEAT_SECONDS * 1000))
            if link.socket.fileno() in ready:
                raise ConnectionResetError("the host has hung up")
            if not ready:
                link.socket.sendall(frames.pack(frames.HEARTBEAT))
            elif changes := watcher.read():
                if file:
                    changes = [(name and path, kind) for name, kind in changes if name in (file, "")]
                if not changes:
                    link.socket.sendall(frames.pack(frames.HEARTBEAT))
                    continue
                link.send_parts([{"path": paths.for_host(name), "kind": kind} for name, kind in changes])
                if file and changes[-1][1] in ("removed", "renamed") and not os.path.exists(file):
                    break
    return {}
