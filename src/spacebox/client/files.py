"""A sandbox's files."""

import base64
import os
import stat
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from typing import TypeVar
from urllib.parse import quote

from spacebox.client.link import SSE, Json, Link, Patience, new_key
from spacebox.client.refusals import Unreachable, error_from
from spacebox.client.values import FileEvent, FileInfo, path_in
from spacebox.model import limits
from spacebox.model.errors import SpaceError, invalid, unmet

T = TypeVar("T")

GuestPath = str | os.PathLike[str]
LocalPath = str | os.PathLike[str]
Progress = Callable[[int, int | None], object]
"""Is given the bytes so far, and the total where that is known."""

# A transfer waits for its sandbox to wake, and for the guest's disk.
_SECONDS = 900


def _bytes(path: GuestPath) -> bytes:
    return os.fspath(path).encode(errors="surrogateescape")


def named(path: GuestPath, field: str = "path") -> Json:
    try:
        return {field: _bytes(path).decode()}
    except UnicodeDecodeError:
        return {f"{field}_base64": base64.b64encode(_bytes(path)).decode()}


def query(path: GuestPath, user: str | None = None) -> str:
    return f"?path={quote(_bytes(path))}" + (f"&user={quote(user)}" if user else "")


def _counted(
    chunks: Iterator[bytes], total: int | None, progress: Progress | None, most: int | None = None
) -> Iterator[bytes]:
    done = 0
    for chunk in chunks:
        done += len(chunk)
        if most is not None and done > most:
            raise invalid(f"the sandbox sent more than max_bytes, which is {most}")
        yield chunk
        if progress:
            progress(done, total)


class AsyncWatch:
    """Iterate over it for the changes. It ends when the path is gone."""

    def __init__(self, link: Link, base: str, path: GuestPath, request: Json) -> None:
        self._link = link
        self._base = base
        self._path = os.fspath(path)
        self._request = request
        self._frames = self._connected()

    async def _connected(self) -> AsyncGenerator[Json, None]:
        link, patience, resumed = self._link, Patience(self._link), dict[str, str]()
        session = await link.call(
            "POST", f"{self._base}/file-watch-sessions", self._request, headers=new_key()
        )
        while True:
            error: SpaceError = Unreachable(link.server.api_url, "the watch broke off")
            try:
                attach, session["attach"] = session["attach"], None
                renewal = f"{self._base}/sessions/{session['id']}:renew"
                attach = attach or (await link.call("POST", renewal, repeatable=True))["attach"]
                headers = {"Accept": SSE, **resumed}
                async with link.stream(
                    "GET", attach["events_url"], headers=headers, token=attach["token"]
                ) as response:
                    resumed = {"Last-Event-ID": "0"}
                    async for frame in link.events(response):
                        if frame["type"] == "error":
                            raise error_from(frame)
                        if frame["type"] == "closed":
                            return
                        patience.regained()
                        yield frame
            except SpaceError as refused:
                error = refused
            await patience.after(error)

    async def begin(self) -> None:
        await anext(self._frames)

    async def __aiter__(self) -> AsyncGenerator[FileEvent, None]:
        async for frame in self._frames:
            if frame["type"] == "file_event":
                yield FileEvent(path_in(frame), frame["kind"])
            elif frame["type"] == "resync_required":
                yield FileEvent(self._path, "resync")

    async def close(self) -> None:
        await self._frames.aclose()

    async def __aenter__(self) -> "AsyncWatch":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncFiles:
    """A relative path starts at the user's home. `user` is the guest's account to act as."""

    def __init__(self, link: Link, sandbox_id: str) -> None:
        self._link = link
        self._base = f"/v1/sandboxes/{sandbox_id}"

    async def _verb(self, name: str, user: str | None, **body: object) -> Json:
        path = f"{self._base}/files:{name}"
        reply: Json = await self._link.call(
            "POST", path, {"user": user, **body}, headers=new_key(), timeout=_SECONDS
        )
        return reply

    async def stat(self, path: GuestPath, *, user: str | None = None) -> FileInfo:
        return FileInfo.of((await self._verb("stat", user, **named(path)))["entry"])

    async def exists(self, path: GuestPath, *, user: str | None = None) -> bool:
        try:
            await self.stat(path, user=user)
        except SpaceError as error:
            if error.details.get("resource") == "path":
                return False
            raise
        return True

    async def list(self, path: GuestPath = ".", *, depth: int = 1, user: str | None = None) -> list[FileInfo]:
        return [
            FileInfo.of(each)
            for each in (await self._verb("list", user, **named(path), depth=depth))["entries"]
        ]

    async def mkdir(self, path: GuestPath, *, user: str | None = None) -> None:
        await self._verb("mkdir", user, **named(path))

    async def remove(self, path: GuestPath, *, recursive: bool = False, user: str | None = None) -> None:
        await self._verb("remove", user, **named(path), recursive=recursive)

    async def rename(self, old: GuestPath, new: GuestPath, *, user: str | None = None) -> None:
        await self._verb("rename", user, **named(old, "old_path"), **named(new, "new_path"))

    async def _put(
        self, route: str, content: Callable[[], bytes | Iterator[bytes]], size: int | None
    ) -> None:
        headers = {"Content-Type": "application/octet-stream"} | (
            {} if size is None else {"Content-Length": str(size)}
        )

        async def attempt() -> None:
            path = f"{self._base}/files/{route}"
            async with self._link.stream(
                "PUT", path, content=content(), headers=headers, timeout=_SECONDS
            ) as response:
                await self._link.read(response)

        await self._link.insist(attempt)

    async def _get(self, route: str, consumer: Callable[[Iterator[bytes], int | None], T]) -> T:
        async def attempt() -> T:
            async with self._link.stream("GET", f"{self._base}/files/{route}", timeout=_SECONDS) as response:
                size, transport = response.headers.get("x-space-file-size"), self._link.transport
                total = int(size) if size else None
                return await transport.consume(
                    transport.chunks(response), lambda chunks: consumer(chunks, total)
                )

        return await self._link.insist(attempt)

    async def write(
        self,
        path: GuestPath,
        data: bytes | str,
        *,
        append: bool = False,
        mode: int | None = None,
        user: str | None = None,
    ) -> None:
        """Missing folders are made."""
        content = data.encode() if isinstance(data, str) else data
        if not append:
            route = f"content{query(path, user)}" + ("" if mode is None else f"&mode={mode:o}")
            await self._put(route, lambda: content, len(content))
            return
        for start in range(0, len(content) or 1, limits.FILE_BYTES):
            part = base64.b64encode(content[start : start + limits.FILE_BYTES]).decode()
            await self._verb(
                "write", user, **named(path), data_base64=part, append=True, parents=True, mode=mode
            )

    async def read(self, path: GuestPath, *, max_bytes: int | None = 2**30, user: str | None = None) -> bytes:
        return await self._get(
            f"content{query(path, user)}", lambda chunks, _: b"".join(_counted(chunks, None, None, max_bytes))
        )

    async def read_text(
        self, path: GuestPath, *, max_bytes: int | None = 2**30, user: str | None = None
    ) -> str:
        return (await self.read(path, max_bytes=max_bytes, user=user)).decode()

    async def upload(
        self, local: LocalPath, path: GuestPath, *, progress: Progress | None = None, user: str | None = None
    ) -> None:
        """A file becomes the file `path`. A directory's contents go into the directory `path`."""
        from spacebox.client import archives  # slow to import

        status = os.stat(source := os.fspath(local))
        if stat.S_ISDIR(status.st_mode):
            total = archives.packed_size(source) if progress else None
            await self._put(
                f"archive{query(path, user)}", lambda: _counted(archives.pack(source), total, progress), None
            )
            return
        if not stat.S_ISREG(status.st_mode):
            raise invalid(f"{source} is neither a file nor a directory")
        route = f"content{query(path, user)}&mode={status.st_mode & 0o777:o}"
        size = status.st_size or None  # a file of /proc has none
        await self._put(route, lambda: _counted(archives.contents(source, size), size, progress), size)

    async def download(
        self,
        path: GuestPath,
        local: LocalPath,
        *,
        progress: Progress | None = None,
        max_bytes: int | None = None,
        user: str | None = None,
    ) -> Sequence[str]:
        """A file becomes the file `local`. A directory's contents go into `local`, and nowhere else.

        Symlinks that lead out of it are left out, and the first 100 are returned.
        """
        from spacebox.client import archives

        info, target = await self.stat(path, user=user), os.fspath(local)

        def unpack(chunks: Iterator[bytes], _: int | None) -> list[str]:
            return archives.unpack(_counted(chunks, None, progress, max_bytes), target)

        begun = False

        def save(chunks: Iterator[bytes], size: int | None) -> None:
            nonlocal begun
            if begun and archives.is_stream(target):
                raise unmet(f"the download broke off, and what has gone into {target} cannot be taken back")
            begun = True
            os.makedirs(os.path.dirname(target) or ".", exist_ok=True)
            with archives.saving(target, info.mode if info.type == "file" else 0o666) as file:
                file.writelines(_counted(chunks, size, progress, max_bytes))

        if info.type in ("directory", "symlink"):
            try:
                return await self._get(f"archive{query(path, user)}", unpack)
            except SpaceError as error:
                if info.type == "directory" or not error.message.startswith("cannot read the directory"):
                    raise
        if os.path.isdir(target):
            raise invalid(f"{target} is a directory here, and {os.fspath(path)} is a file")
        await self._get(f"content{query(path, user)}", save)
        return []

    async def watch(self, path: GuestPath, *, recursive: bool = True, user: str | None = None) -> AsyncWatch:
        """Every change after its return is seen."""
        watch = AsyncWatch(
            self._link, self._base, path, {**named(path), "recursive": recursive, "user": user}
        )
        await watch.begin()
        return watch
