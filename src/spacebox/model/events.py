"""What a reader of a session is told, whichever transport carries it."""

from dataclasses import dataclass

from spacebox.model.commands import Exit
from spacebox.model.files import ChangeKind


@dataclass(frozen=True)
class Attached:
    session_id: str
    generation: int
    node_id: str


@dataclass(frozen=True)
class Started:
    process_id: str
    pid: int | None


@dataclass(frozen=True)
class Output:
    stderr: bool
    seq: int
    data: bytes


@dataclass(frozen=True)
class Gap:
    """The reader's place was lost; what follows comes after chunk `seq`."""

    seq: int
    misplaced: bool
    """The reader named a place that never existed, as opposed to one whose output was dropped."""


@dataclass(frozen=True)
class Exited:
    process_id: str
    exit: Exit
    truncated: bool


@dataclass(frozen=True)
class Reconnecting:
    reason: str
    generation: int


@dataclass(frozen=True)
class Reconnected:
    generation: int
    node_id: str


@dataclass(frozen=True)
class Quiet:
    """Nothing has happened for a few seconds."""


@dataclass(frozen=True)
class FileChanged:
    path: bytes
    kind: ChangeKind


@dataclass(frozen=True)
class Unwatched:
    """Changes to files may have gone unseen."""


@dataclass(frozen=True)
class Closed:
    reason: str


Event = (
    Attached
    | Started
    | Output
    | Gap
    | Exited
    | Reconnecting
    | Reconnected
    | Quiet
    | FileChanged
    | Unwatched
    | Closed
)
