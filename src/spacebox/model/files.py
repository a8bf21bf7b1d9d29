"""Files in a guest. A path is bytes, as it is to Linux."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

DEFAULT_EXCLUDES = (".git", "node_modules", "__pycache__", ".cache", ".venv")


class FileType(StrEnum):
    FILE = "file"
    DIRECTORY = "directory"
    SYMLINK = "symlink"
    OTHER = "other"


class ChangeKind(StrEnum):
    CREATED = "created"
    MODIFIED = "modified"
    REMOVED = "removed"
    RENAMED = "renamed"
    CHMOD = "chmod"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class FileInfo:
    path: bytes
    type: FileType
    size: int
    mode: int
    uid: int
    gid: int
    modified_at: datetime | None
    target: bytes | None
    links: int


@dataclass(frozen=True)
class Entry:
    """All that is known of a file."""

    file: FileInfo
    followed: FileInfo | None
    """What a symlink leads to in the end, if that is there."""
    owner: str
    group: str
    accessed_at: datetime | None
    changed_at: datetime | None
    attributes: dict[str, str]
    """The extended ones under the prefix that was asked for, without it."""


@dataclass(frozen=True)
class Ownership:
    """What is None is the user's, or stays."""

    uid: int | None = None
    gid: int | None = None
    mode: int | None = None


@dataclass(frozen=True)
class Upload:
    """One file of a transfer."""

    path: bytes
    size: int | None
    append: bool = False
    mode: int | None = None


@dataclass(frozen=True)
class Difference:
    path: bytes
    change: str
    type: FileType
    size: int


@dataclass(frozen=True)
class ModifiedFile:
    root: bytes
    path: bytes
    time: datetime
    kinds: tuple[ChangeKind, ...]


@dataclass(frozen=True)
class Modifications:
    files: list[ModifiedFile]
    observed_since: datetime | None
    """None while changes are not tracked."""
    retained_since: datetime | None
    number: int
    overflowed: bool
