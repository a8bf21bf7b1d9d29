"""File verbs with root's rights. The user only decides where `~` is, and who owns what is made."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from spacebox.guest import accounts, files, paths, recordings, replacing, volumes
from spacebox.guest.accounts import Account
from spacebox.guest.link import Link
from spacebox.guest.paths import explained
from spacebox.guest.refusal import Refusal
from spacebox.wire import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.command import Json

_MOST_ATTRIBUTES, _ATTRIBUTE_BYTES = 128, 4096
_LATEST = 2**37 - 1


@contextmanager
def _rights(top: str | None) -> Iterator[None]:
    """No path and no symlink leads out of `top`. Nothing can be imported meanwhile."""
    with paths.acting_as(accounts.ROOT), ExitStack() as stack:
        if top:
            stack.callback(os.close, outside := os.open("/", os.O_RDONLY))
            with explained("enter", top):
                if not volumes.is_at(top):
                    raise Refusal("conflict", "the sandbox that holds the volume has unmounted it")
                os.chroot(top)
            stack.callback(os.chroot, ".")
            stack.callback(os.fchdir, outside)
            os.chdir("/")
        yield


class _Call(files.Call):
    def __init__(self, request: "Json", link: Link, account: Account, defaults: "Json") -> None:
        super().__init__(request, link, account.start(defaults))
        self._account = account
        self._prefix: str = request["prefix"]
        self._names = accounts.names("/etc/passwd"), accounts.names("/etc/group")
        uid, gid = request.get("uid"), request.get("gid")
        self._owner = account.uid if uid is None else uid, account.gid if gid is None else gid

    def _place(self, text: str) -> str:
        if not (path := paths.from_host(text)):
            return self._base
        if (path := self._account.expand(path)).startswith("~"):
            raise Refusal("invalid_request", "only the user's own home can be written with ~")
        return "/" + os.path.normpath(os.path.join(self._account.home, path)).lstrip("/")

    def _attribute_names(self, file: str | int) -> list[str]:
        with suppress(OSError):
            return [name for name in os.listxattr(file) if self._prefix and name.startswith(self._prefix)]
        return []

    def _attributes(self, path: str) -> dict[str, str]:
        found, room = {}, _ATTRIBUTE_BYTES
        for name in self._attribute_names(path)[:_MOST_ATTRIBUTES]:
            with suppress(OSError, UnicodeError):
                value, key = os.getxattr(path, name), name.removeprefix(self._prefix)
                if (room := room - len(key.encode()) - len(value)) >= 0:
                    found[key] = value.decode()
        return found

    def _describe(self, path: str, status: os.stat_result) -> "Json":
        followed = None
        if stat.S_ISLNK(status.st_mode):
            with suppress(OSError):
                followed = files.describe(os.path.realpath(path), os.stat(path))
        return {
            "file": files.describe(path, status),
            "followed": followed,
            "owner": paths.for_host(self._names[0].get(status.st_uid, str(status.st_uid)))[:256],
            "group": paths.for_host(self._names[1].get(status.st_gid, str(status.st_gid)))[:256],
            "accessed": status.st_atime if 0 <= status.st_atime < _LATEST else None,
            "changed": status.st_ctime if 0 <= status.st_ctime < _LATEST else None,
            "attributes": self._attributes(path),
        }

    def _make_folder(self, path: str) -> None:
        os.mkdir(path, 0o755)
        os.chown(path, *self._owner)
        if not self._request["top"]:
            recordings.catch_up()

    def _make_parents(self, path: str) -> None:
        missing = []
        while self._request.get("parents", True) and not os.path.lexists(path := os.path.dirname(path)):
            missing.append(path)
        for folder in reversed(missing):
            with suppress(FileExistsError):
                self._make_folder(folder)

    @contextmanager
    def _writing(self, path: str) -> Iterator[tuple[int, int]]:
        """The file, and where its bytes go. One that is there is touched only once they have all come."""
        with ExitStack() as stack:
            try:
                fd = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644)
            except FileExistsError:
                if not self._request["overwrite"]:
                    raise
            else:
                stack.callback(os.close, fd)
                try:
                    os.fchown(fd, *self._owner)
                    yield fd, fd
                except BaseException:
                    os.unlink(path)
                    raise
                return
            if self._request["top"]:
                fd = sink = stack.enter_context(replacing.writing(path, False, None))
            else:
                stack.callback(os.close, fd := replacing.open_regular(path, os.O_WRONLY | os.O_CREAT))
                sink = stack.enter_context(replacing.spooled(fd, False))
            yield fd, sink
            if (os.fstat(fd).st_uid, os.fstat(fd).st_gid) != self._owner:
                os.fchown(fd, *self._owner)

    def put(self) -> "Json":
        assert self.inflow
        with explained("write", path := self._path):
            self._make_parents(path)
            with self._writing(path) as (fd, sink):
                while piece := self.inflow.read1(4 * frames.DATA_BYTES):
                    replacing.write_all(sink, piece)
                for name in self._attribute_names(fd):
                    os.removexattr(fd, name)
                for name, value in self._request["attributes"].items():
                    os.setxattr(fd, self._prefix + name, value.encode())
            return self._finish(path)

    def _finish(self, path: str) -> "Json":
        if (mode := self._request.get("mode")) is not None:
            os.chmod(path, mode)
        for each in (path, os.path.dirname(path)) if self._request["top"] else ():
            fd = os.open(each, os.O_RDONLY | os.O_NONBLOCK)
            try:
                os.fsync(fd)
            finally:
                os.close(fd)
        return self._describe(path, os.lstat(path))

    def mkdir(self) -> "Json":
        with explained("make the directory", path := self._path):
            if os.path.lexists(path) and not os.path.isdir(path):
                raise OSError(errno.ENOTDIR, "")
            self._make_parents(path)
            if not (self._request["overwrite"] and os.path.isdir(path)):
                self._make_folder(path)
            return self._finish(path)

    def alter(self) -> "Json":
        owner = (-1 if self._request[name] is None else self._request[name] for name in ("uid", "gid"))
        with explained("change", path := self._path):
            os.chown(path, *owner)
            return self._finish(path)

    def rename(self) -> "Json":
        with explained("move", old := self._path):
            os.lstat(old)
        with explained("move it to", new := self._place(self._request["new_path"])):
            self._make_parents(new)
            super().rename()
            return self._describe(new, os.lstat(new))

    def record(self) -> "Json":
        with explained("watch", path := self._path):
            os.listdir(path)
        return {"id": recordings.begin(path, self._request["recursive"], self._request["described"])}

    def recorded(self) -> "Json":
        recording = recordings.find(self._request["id"])
        found = []
        for path, kind in recording.take():
            entry = None
            with suppress(OSError):
                if recording.described and kind not in ("removed", "renamed"):
                    entry = self._describe(path, os.lstat(path))
            name = os.path.relpath(path, recording.top)
            found.append({"path": paths.for_host(name), "kind": kind, "entry": entry})
        self._link.send_parts(found)
        return {}

    def stop_recording(self) -> "Json":
        recordings.end(self._request["id"])
        return {}


def serve(request: "Json", link: Link, defaults: "Json") -> None:
    top = request["top"]
    account = accounts.ROOT if top else accounts.find(request["user"] or defaults["user"])
    files.perform(_Call(request, link, account, {} if top else defaults), request, link, _rights(top))
