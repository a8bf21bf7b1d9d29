"""The file verbs. Each runs with the rights of the user that it names."""

import errno
import os
import stat
from contextlib import suppress

from spacebox.guest import accounts, paths, replacing, replays
from spacebox.guest.flows import Inflow, Outflow
from spacebox.guest.link import Link
from spacebox.guest.paths import explained
from spacebox.guest.refusal import Refusal
from spacebox.wire import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from spacebox.guest.command import Json

_TYPES = {stat.S_IFREG: "file", stat.S_IFDIR: "directory", stat.S_IFLNK: "symlink"}
_LATEST = 2**37 - 1


def describe(path: str, status: os.stat_result) -> "Json":
    kind = _TYPES.get(stat.S_IFMT(status.st_mode), "other")
    return {
        "path": paths.for_host(path),
        "type": kind,
        "size": status.st_size,
        "mode": stat.S_IMODE(status.st_mode),
        "uid": status.st_uid,
        "gid": status.st_gid,
        "modified": status.st_mtime if 0 <= status.st_mtime < _LATEST else None,
        "target": paths.for_host(os.readlink(path)) if kind == "symlink" else None,
        "links": status.st_nlink,
    }


def _remove_tree(path: str) -> None:
    folders = [path]
    for each, status in paths.walk(path, "remove"):
        if paths.is_folder(status):
            folders.append(each)
        else:
            with explained("remove", each), suppress(FileNotFoundError):
                os.unlink(each)
    for folder in reversed(folders):
        with explained("remove", folder):
            os.rmdir(folder)


def _remove(path: str, recursive: bool) -> None:
    if not paths.is_folder(os.lstat(path)):
        os.unlink(path)
    elif recursive:
        _remove_tree(path)
    else:
        os.rmdir(path)


def _move_by_copy(old: str, new: str) -> None:
    """Between disks; and on Linux, for a folder that comes from the template."""
    import shutil

    spare = replacing.spare_name(new, replacing.NEW)
    try:
        if paths.is_folder(os.lstat(old)):
            shutil.copytree(old, spare, symlinks=True)
        else:
            shutil.copy2(old, spare, follow_symlinks=False)
        os.rename(spare, new)
    finally:
        if os.path.lexists(spare):
            _remove(spare, True)
    _remove(old, True)


class Call:
    def __init__(self, request: "Json", link: Link, base: str) -> None:
        self._request = request
        self._link = link
        self._base = base
        self.inflow = Inflow(link) if request["verb"] in ("put", "unpack") else None

    def _place(self, text: str) -> str:
        """`..` is left to the kernel, since a symlink may come before it."""
        path = os.path.join(self._base, paths.from_host(text))
        return "/" + "/".join(name for name in path.split("/") if name not in ("", "."))

    @property
    def _path(self) -> str:
        return self._place(self._request["path"])

    def _describe(self, path: str, status: os.stat_result) -> "Json":
        return describe(path, status)

    def stat(self) -> "Json":
        with explained("stat", path := self._path):
            return self._describe(path, os.lstat(path))

    def entries(self) -> "Json":
        found: list[tuple[list[bytes], Json]] = []
        waiting = [(self._path, 1)]
        while waiting:
            folder, depth = waiting.pop()
            try:
                names = os.listdir(folder)
            except OSError as error:
                if depth == 1:
                    raise paths.refusal("list", folder, error) from None
                continue
            if len(found) + len(names) > (most := self._request["most"]):
                raise Refusal("invalid_request", f"there are more than {most} entries; list less at a time")
            for name in names:
                with suppress(OSError):
                    status = os.lstat(path := os.path.join(folder, name))
                    found.append((os.fsencode(path).split(b"/"), self._describe(path, status)))
                    if depth < self._request["depth"] and paths.is_folder(status):
                        waiting.append((path, depth + 1))
        self._link.send_parts([entry for _, entry in sorted(found, key=lambda pair: pair[0])])
        return {}

    def get(self) -> "Json":
        most, path = self._request["length"], self._path
        with explained("read", path), open(replacing.open_regular(path, os.O_RDONLY), "rb", 0) as file:
            size = os.fstat(file.fileno()).st_size
            if offset := self._request["offset"]:
                file.seek(offset)
            self._link.send(frames.OK, {"size": size})
            # A file that grows is read up to its size at the start. One of /proc has none.
            Outflow(self._link).copy(file.fileno(), min(most, max(0, size - offset)) if size else most)
        return {}

    def put(self) -> "Json":
        """The files follow each other in the flow. A size is a promise, and None is all that comes."""
        assert self.inflow
        total = 0
        for entry in self._request["files"]:
            path, left = self._place(entry["path"]), entry["size"]
            with explained("write", path):
                if entry["path"].endswith("/"):
                    raise OSError(errno.EISDIR, "")
                if self._request["parents"]:
                    paths.make_parents(path)
                with replacing.writing(path, entry["append"], entry["mode"]) as fd:
                    disk = os.fstatvfs(fd)
                    if disk.f_blocks and (left or 0) > disk.f_bavail * disk.f_frsize:
                        raise OSError(errno.ENOSPC, "")
                    while left != 0 and (piece := self.inflow.read1(left or 4 * frames.DATA_BYTES)):
                        replacing.write_all(fd, piece)
                        total += len(piece)
                        left = left and left - len(piece)
                    if left:
                        raise Refusal("invalid_request", "the file ended before its size")
        return {"files": len(self._request["files"]), "bytes": total}

    def pack(self) -> "Json":
        from spacebox.guest import packing

        with explained("read the directory", path := self._path):
            os.chdir(path)
        packing.check_readable()
        self._link.send(frames.OK, {"size": 0})
        packing.pack(Outflow(self._link), exact=False)
        return {}

    def unpack(self) -> "Json":
        from spacebox.guest import unpacking

        assert self.inflow
        with explained("write to the directory", path := self._path):
            paths.make_parents(f"{path}/.")
            os.chdir(path)
        files, size = unpacking.unpack(self.inflow, exact=False)
        self.inflow.drain()
        return {"files": files, "bytes": size}

    def mkdir(self) -> "Json":
        with explained("make the directory", path := self._path):
            if self._request["parents"]:
                paths.make_parents(path)
            try:
                os.mkdir(path, 0o755)
            except FileExistsError:
                if not os.path.isdir(path):
                    raise
        return {}

    def remove(self) -> "Json":
        if os.path.basename(path := self._path) in ("", ".."):
            raise Refusal("invalid_request", "neither / nor a path that ends in .. can be removed")
        with explained("remove", path), suppress(FileNotFoundError):
            _remove(path, self._request["recursive"])
        return {}

    def rename(self) -> "Json":
        old, new = self._path, self._place(self._request["new_path"])
        with explained(f"move {old[-200:]!r} to", new):
            try:
                os.rename(old, new)
            except OSError as error:
                if error.errno != errno.EXDEV:
                    raise
                _move_by_copy(old, new)
        return {}

    def watch(self) -> "Json":
        from spacebox.guest import watching

        return watching.stream(self._path, self._request["recursive"], self._link)

    def track(self) -> "Json":
        from spacebox.guest import tracking

        roots = self._request["roots"]
        places = [self._place(root) for root in roots] if roots else list(dict.fromkeys((self._base, "/tmp")))
        return tracking.enable(places, self._request["filter"])

    def untrack(self) -> "Json":
        from spacebox.guest import tracking

        return tracking.disable()

    def tracked(self) -> "Json":
        from spacebox.guest import tracking

        return tracking.report(self._request["since"], self._request["after"], self._link)


def serve(request: "Json", link: Link, defaults: "Json") -> None:
    account = accounts.find(request["user"] or defaults["user"])
    perform(Call(request, link, account.start(defaults)), request, link, paths.acting_as(account))


def perform(call: Call, request: "Json", link: Link, rights: "AbstractContextManager[None]") -> None:
    try:
        if request["verb"].startswith("_") or not callable(work := getattr(call, request["verb"], None)):
            raise Refusal("failed_precondition", "this sandbox's agent is too old for that")
        with rights:
            reply = replays.once(request["key"], work) if request.get("key") else work()
        link.send(frames.OK, reply)
    except Refusal as refusal:
        link.refuse(refusal)
    if call.inflow:  # to close with input unread would reset the connection, and lose the reply
        call.inflow.drain()
