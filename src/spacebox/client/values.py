"""What the SDK returns. A path that is not UTF-8 is text with surrogates, as in `os`."""

import base64
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from spacebox.model.errors import Code, SpaceError, excerpt

Json = dict[str, Any]


def path_in(shown: Json, name: str = "path") -> str:
    encoded = shown.get(f"{name}_base64")
    return base64.b64decode(encoded).decode(errors="surrogateescape") if encoded else str(shown[name])


@dataclass(frozen=True)
class Output:
    stream: Literal["stdout", "stderr"]
    data: bytes


@dataclass(frozen=True)
class Result:
    exit_code: int
    status: Literal["exited", "signaled", "timed_out", "unknown"]
    cause: str | None
    """The limit that it ran into."""
    truncated: bool
    """Whether earlier output is missing."""
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    @property
    def stdout(self) -> str:
        return self.stdout_bytes.decode(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_bytes.decode(errors="replace")


class CommandFailed(SpaceError):
    def __init__(self, program: str, result: Result) -> None:
        last = result.stderr.strip().rpartition("\n")[2]
        super().__init__(
            Code.FAILED_PRECONDITION,
            f"{program} ended with {result.exit_code} in the sandbox: {excerpt(last)}",
        )
        self.result = result


@dataclass(frozen=True)
class ProcessInfo:
    id: str
    pid: int
    command: list[str]
    user: str | None


@dataclass(frozen=True)
class FileInfo:
    path: str
    type: Literal["file", "directory", "symlink", "other"]
    size: int
    mode: int
    uid: int
    gid: int
    modified_at: datetime | None
    target: str | None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @classmethod
    def of(cls, shown: Json) -> "FileInfo":
        return cls(
            path_in(shown),
            shown["file_type"],
            shown["size_bytes"],
            shown["mode"],
            shown["owner_uid"],
            shown["owner_gid"],
            shown["modified_at"] and datetime.fromisoformat(shown["modified_at"]),
            shown["symlink_target"] and path_in(shown, "symlink_target"),
        )


@dataclass(frozen=True)
class FileEvent:
    path: str
    kind: Literal["created", "modified", "removed", "renamed", "chmod", "unknown", "resync"]
    """After `resync`, which has the watch's own path, changes may have gone unseen."""


@dataclass(frozen=True)
class Change:
    path: str
    change: Literal["added", "changed", "removed"]
    type: str
    size: int


@dataclass(frozen=True)
class Snapshot:
    id: str
    sandbox_id: str
    label: str | None
    has_memory: bool
    retention: str
    size: int
    created_at: datetime

    @classmethod
    def of(cls, shown: Json) -> "Snapshot":
        named = shown["id"], shown["sandbox_id"], shown["label"]
        made = datetime.fromisoformat(shown["created_at"])
        return cls(
            *named, shown["snapshot_type"] == "full", shown["retention_tier"], shown["size_bytes"], made
        )


@dataclass(frozen=True)
class Mount:
    """A volume, by its name or id, for a new sandbox."""

    volume: str
    path: str | None = None
    read_only: bool = False
