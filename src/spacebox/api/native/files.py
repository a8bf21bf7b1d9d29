"""Routes of the file verbs, which take JSON."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Request, Response
from pydantic import AwareDatetime, BaseModel, Field

from spacebox.api.native.commands import GUEST_ERRORS, Ok
from spacebox.api.native.paths import AsUser, InBase64, WithPath, decoded, either
from spacebox.api.native.transfers import BYTES, streamed
from spacebox.api.requests import WITH_BODY, IdempotencyKey, Items, Route, errors, open_to, target
from spacebox.control.files import Target
from spacebox.control.service import Control
from spacebox.dataplane.frames import spelled
from spacebox.model import files, limits, times
from spacebox.model.accounts import Ability
from spacebox.model.errors import invalid

F = TypeVar("F", bound=Callable[..., Any])

# Base64, with room for a client that escapes each slash, and for saying which limit a body is past.
_WRITE_BODY_BYTES = 3 * limits.FILE_BYTES // 2
_BATCH_BODY_BYTES = 3 * limits.BATCH_BYTES


class OnePath(WithPath, AsUser):
    pass


class ListFiles(OnePath):
    depth: int = 1


class ReadFile(OnePath):
    offset: int = 0
    length: int


class Content(WithPath):
    data_base64: str
    append: bool = False
    mode: int | None = None

    def parts(self) -> tuple[files.Upload, bytes]:
        data = decoded(self.data_base64, "data_base64")
        return files.Upload(self.raw, len(data), self.append, self.mode), data


class WriteFile(Content, AsUser):
    parents: bool = False


class WriteFiles(AsUser):
    entries: Items[Content]
    parents: bool = False


class MakeDirectory(OnePath):
    parents: bool = True


class RemovePath(OnePath):
    recursive: bool = False


class RenamePath(AsUser):
    old_path: str | None = None
    old_path_base64: InBase64 = None
    new_path: str | None = None
    new_path_base64: InBase64 = None


class TrackChanges(AsUser):
    roots: Items[str] = []
    include_globs: Items[str] = []
    exclude_globs: Items[str] = []
    use_default_excludes: bool = True
    enabled: bool = True


class AskModified(AsUser):
    window_seconds: int | None = None
    since: Annotated[AwareDatetime, Field(strict=False)] | None = None
    cursor: str | None = None

    def start(self) -> datetime | None:
        if sum(each is not None for each in (self.window_seconds, self.since, self.cursor)) > 1:
            raise invalid("give at most one of window_seconds, since and cursor")
        if self.window_seconds is None:
            return self.since
        limits.check_range(self.window_seconds, 1, 2**32 - 1, "window_seconds")
        return times.now() - timedelta(seconds=self.window_seconds)


class FileInfo(BaseModel):
    """A `_base64` field is there only for a name that is not UTF-8."""

    path: str
    path_base64: str | None = None
    name: str
    file_type: Literal["file", "directory", "symlink", "other"]
    size_bytes: int
    mode: int
    owner_uid: int
    owner_gid: int
    modified_at: datetime | None
    symlink_target: str | None
    symlink_target_base64: str | None = None
    link_count: int | None


class Entry(BaseModel):
    entry: FileInfo


class Entries(BaseModel):
    entries: list[FileInfo]


class BytesWritten(BaseModel):
    bytes_written: int


class FilesWritten(BaseModel):
    files_written: int


class Monitoring(BaseModel):
    monitoring_enabled: bool
    observed_since: datetime | None


class ModifiedFile(BaseModel):
    path: str
    path_base64: str | None = None
    root: str
    last_modified_at: datetime
    kinds: list[str]


class Modified(Monitoring):
    files: list[ModifiedFile]
    retained_since: datetime | None
    cursor: str | None
    overflowed: bool


def _show(info: files.FileInfo) -> FileInfo:
    link: dict[str, Any] = (
        {"symlink_target": None} if info.target is None else spelled("symlink_target", info.target)
    )
    return FileInfo(
        **spelled("path", info.path),
        name=info.path.rpartition(b"/")[2].decode(errors="replace"),
        file_type=info.type.value,
        size_bytes=info.size,
        mode=info.mode,
        owner_uid=info.uid,
        owner_gid=info.gid,
        modified_at=info.modified_at,
        link_count=info.links,
        **link,
    )


def _show_modified(file: files.ModifiedFile) -> ModifiedFile:
    root = file.root.decode(errors="replace")
    return ModifiedFile(
        **spelled("path", file.path), root=root, last_modified_at=file.time, kinds=list(file.kinds)
    )


def _at(request: Request, sandbox_id: str, body: AsUser | None) -> Target:
    return Target(*target(request, sandbox_id), body.user if body else None)


def router(control: Control) -> APIRouter:
    routes, cases = APIRouter(prefix="/v1/sandboxes/{sandbox_id}", route_class=Route), control.files

    def verb(name: str, operation_id: str, body_bytes: int | None = None, **more: Any) -> Callable[[F], F]:
        return routes.post(
            f"/files:{name}",
            operation_id=operation_id,
            responses=errors(*GUEST_ERRORS, *WITH_BODY) | more.pop("responses", {}),
            openapi_extra=open_to(Ability.FILES, body_bytes=body_bytes),
            response_model_exclude_unset=True,
            **more,
        )

    @verb("stat", "statFile")
    async def stat(request: Request, sandbox_id: str, body: OnePath) -> Entry:
        """Describe a path. A symlink is described, not followed."""
        return Entry(entry=_show(await cases.stat(_at(request, sandbox_id, body), body.raw)))

    @verb("list", "listFiles")
    async def list_files(request: Request, sandbox_id: str, body: ListFiles) -> Entries:
        """List a directory, to a depth."""
        found = await cases.entries(_at(request, sandbox_id, body), body.raw, body.depth)
        return Entries(entries=list(map(_show, found)))

    @verb("read", "readFile", response_class=Response, responses={200: BYTES})
    async def read(request: Request, sandbox_id: str, body: ReadFile) -> Response:
        """Read up to 16 MiB of a file, as raw bytes."""
        limits.check_range(body.length, 1, limits.FILE_BYTES, "length")
        return streamed(cases.download(_at(request, sandbox_id, body), body.raw, body.offset, body.length))

    @verb("write", "writeFile", _WRITE_BODY_BYTES)
    async def write(request: Request, sandbox_id: str, key: IdempotencyKey, body: WriteFile) -> BytesWritten:
        """Write or append up to 16 MiB."""
        upload, data = body.parts()
        if len(data) > limits.FILE_BYTES:
            raise invalid(
                f"a write takes {limits.FILE_BYTES} bytes; PUT files/content takes more", "data_base64"
            )
        written = await cases.write(
            _at(request, sandbox_id, body), key, "write", [upload], [data], body.parents
        )
        return BytesWritten(bytes_written=written.bytes)

    @verb("write_batch", "writeFiles", _BATCH_BODY_BYTES)
    async def write_batch(
        request: Request, sandbox_id: str, key: IdempotencyKey, body: WriteFiles
    ) -> FilesWritten:
        """Write up to 256 small files, in order."""
        limits.check_range(len(body.entries), 1, limits.BATCH_FILES, "entries")
        uploads, contents = zip(*(entry.parts() for entry in body.entries), strict=True)
        if sum(len(each.path) + each.size for each in uploads) > limits.BATCH_BYTES:
            raise invalid(f"a batch takes {limits.BATCH_BYTES} bytes of data and paths", "entries")
        if body.parents and any(each.append for each in uploads):
            raise invalid("parents cannot stand beside an entry that appends", "parents")
        written = await cases.write(
            _at(request, sandbox_id, body), key, "write_batch", uploads, contents, body.parents
        )
        return FilesWritten(files_written=written.files)

    @verb("mkdir", "makeDirectory")
    async def mkdir(request: Request, sandbox_id: str, key: IdempotencyKey, body: MakeDirectory) -> Ok:
        """Make a directory, unless it is there."""
        await cases.make_directory(_at(request, sandbox_id, body), key, body.raw, body.parents)
        return Ok(ok=True)

    @verb("remove", "removePath")
    async def remove(request: Request, sandbox_id: str, key: IdempotencyKey, body: RemovePath) -> Ok:
        """Remove a path, if it is there."""
        await cases.remove(_at(request, sandbox_id, body), key, body.raw, body.recursive)
        return Ok(ok=True)

    @verb("rename", "renamePath")
    async def rename(request: Request, sandbox_id: str, key: IdempotencyKey, body: RenamePath) -> Ok:
        """Move a path, over whatever file has the new name."""
        old = either(body.old_path, body.old_path_base64, "old_path")
        new = either(body.new_path, body.new_path_base64, "new_path")
        await cases.rename(_at(request, sandbox_id, body), key, old, new)
        return Ok(ok=True)

    @verb("changes_enable", "enableFileChanges")
    async def enable(
        request: Request, sandbox_id: str, key: IdempotencyKey, body: TrackChanges | None = None
    ) -> Monitoring:
        """Start remembering which files change."""
        if not (body := body or TrackChanges()).enabled:
            raise invalid("enabled must be true; files:changes_disable turns it off", "enabled")
        exclude = [*body.exclude_globs, *(files.DEFAULT_EXCLUDES if body.use_default_excludes else ())]
        roots = [root.encode() for root in body.roots]
        since = await cases.track(_at(request, sandbox_id, body), key, roots, body.include_globs, exclude)
        return Monitoring(monitoring_enabled=True, observed_since=since)

    @verb("changes_disable", "disableFileChanges")
    async def disable(
        request: Request, sandbox_id: str, key: IdempotencyKey, body: AsUser | None = None
    ) -> Monitoring:
        """Stop tracking changes, and forget them."""
        await cases.untrack(_at(request, sandbox_id, body), key)
        return Monitoring(monitoring_enabled=False, observed_since=None)

    @verb("modified", "listModifiedFiles")
    async def modified(request: Request, sandbox_id: str, body: AskModified | None = None) -> Modified:
        """The files that have changed: all that are remembered, or those since a time or a cursor."""
        body = body or AskModified()
        since, after = body.start(), body.cursor and int(control.cursors.open("modified", body.cursor))
        found = await cases.modified(_at(request, sandbox_id, body), since, after or None)
        return Modified(
            monitoring_enabled=found.observed_since is not None,
            observed_since=found.observed_since,
            files=list(map(_show_modified, found.files)),
            retained_since=found.retained_since,
            cursor=control.cursors.seal("modified", str(found.number)) if found.observed_since else None,
            overflowed=found.overflowed,
        )

    return routes
