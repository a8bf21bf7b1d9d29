"""What an agent may answer. A guest can replace its agent, so every field is checked and bounded."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import Field

from spacebox.model import limits
from spacebox.model.commands import Breach, Exit, ExitStatus, Process
from spacebox.model.files import ChangeKind, Difference, Entry, FileInfo, FileType, ModifiedFile

Pid = Annotated[int, Field(ge=1, lt=2**31)]
Text = Annotated[str, Field(max_length=limits.PATH_BYTES)]
Count = Annotated[int, Field(ge=0, lt=2**63)]
Moment = Annotated[float, Field(ge=0, lt=2**37)]
# One character for each byte.
RawPath = Annotated[str, Field(max_length=2 * limits.PATH_BYTES, pattern=r"^[\x01-\xff]*$")]
MAX_SEQ = 2**35 - 1


@dataclass(frozen=True)
class Refused:
    code: Text
    message: Text


@dataclass(frozen=True)
class Agreed:
    pass


@dataclass(frozen=True)
class AttachReply:
    pid: Pid
    after: Annotated[int, Field(ge=0, le=MAX_SEQ)]
    misplaced: bool
    last: Count = 0


@dataclass(frozen=True)
class ExitReply:
    status: ExitStatus
    code: Annotated[int, Field(ge=0, le=255)]
    ended_at: Moment
    signal: Annotated[int, Field(ge=1, le=64)] | None = None
    cause: Breach | None = None

    def value(self) -> Exit:
        return Exit(
            self.status, self.code, datetime.fromtimestamp(self.ended_at, UTC), self.signal, self.cause
        )


@dataclass(frozen=True)
class ProcessReply:
    id: Annotated[str, Field(min_length=1, max_length=limits.PROCESS_ID_BYTES)]
    pid: Pid
    argv: Annotated[tuple[str, ...], Field(max_length=limits.ARGV_ENTRIES, fail_fast=True)]
    cwd: Text | None
    user: Text | None
    exit: ExitReply | None
    tag: Text | None = None
    env: Annotated[dict[str, str], Field(max_length=limits.ENV.entries, fail_fast=True)] | None = None
    on_terminal: bool = False

    def value(self) -> Process:
        ended, further = (
            self.exit.value() if self.exit else None,
            (self.tag, self.env or {}, self.on_terminal),
        )
        return Process(self.id, self.pid, self.argv, self.cwd, self.user, ended, *further)


@dataclass(frozen=True)
class ListReply:
    processes: Annotated[tuple[ProcessReply, ...], Field(max_length=limits.PAGE_ITEMS, fail_fast=True)]
    more: bool


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


@dataclass(frozen=True)
class UsageReply:
    command_idle: Moment
    process_idle: Moment
    memory: Count | None
    tasks: Count
    disk_free: Count


@dataclass(frozen=True)
class FileReply:
    path: RawPath
    type: FileType
    size: Count
    mode: Count
    uid: Count
    gid: Count
    modified: Moment | None
    target: RawPath | None
    links: Count

    def value(self) -> FileInfo:
        target = None if self.target is None else self.target.encode("latin-1")
        numbers = self.size, self.mode, self.uid, self.gid
        return FileInfo(
            self.path.encode("latin-1"), self.type, *numbers, moment(self.modified), target, self.links
        )


@dataclass(frozen=True)
class EntryReply:
    file: FileReply
    followed: FileReply | None
    owner: Text
    group: Text
    accessed: Moment | None
    changed: Moment | None
    attributes: Annotated[dict[Text, Text], Field(max_length=limits.FILE_ATTRIBUTES, fail_fast=True)]

    def value(self) -> Entry:
        followed, moments = self.followed.value() if self.followed else None, (self.accessed, self.changed)
        accessed, changed = map(moment, moments)
        return Entry(self.file.value(), followed, self.owner, self.group, accessed, changed, self.attributes)


@dataclass(frozen=True)
class Recording:
    id: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]


@dataclass(frozen=True)
class RecordedReply:
    path: RawPath
    kind: ChangeKind
    entry: EntryReply | None


@dataclass(frozen=True)
class Opened:
    size: Count


@dataclass(frozen=True)
class Written:
    files: Count
    bytes: Count


@dataclass(frozen=True)
class DifferenceReply:
    path: RawPath
    change: Literal["added", "changed", "removed"]
    type: FileType
    size: Count

    def value(self) -> Difference:
        return Difference(self.path.encode("latin-1"), self.change, self.type, self.size)


@dataclass(frozen=True)
class PageEnd:
    more: bool


@dataclass(frozen=True)
class ChangeReply:
    path: RawPath
    kind: ChangeKind | Literal["lost"]


@dataclass(frozen=True)
class ModifiedReply:
    root: RawPath
    path: RawPath
    time: Moment
    kinds: Annotated[tuple[ChangeKind, ...], Field(max_length=len(ChangeKind), fail_fast=True)]

    def value(self) -> ModifiedFile:
        root, path = self.root.encode("latin-1"), self.path.encode("latin-1")
        return ModifiedFile(root, path, datetime.fromtimestamp(self.time, UTC), self.kinds)


@dataclass(frozen=True)
class Tracking:
    observed_since: Moment | None
    retained_since: Moment | None = None
    number: Count = 0
    overflowed: bool = False
