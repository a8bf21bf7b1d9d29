"""Commands, and the processes that they become."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from spacebox.model import limits


@dataclass(frozen=True)
class Window:
    cols: int
    rows: int

    def check(self) -> None:
        for value in (self.cols, self.rows):
            limits.check_range(value, 1, 65535, "pty")


@dataclass(frozen=True)
class CommandSpec:
    argv: tuple[str, ...]
    env: dict[str, str]
    cwd: str | None = None
    user: str | None = None
    timeout_seconds: float | None = None
    stdin: bool = False
    pty: Window | None = None
    tag: str | None = None

    def check(self) -> None:
        limits.check_argv(self.argv)
        limits.check_command_env(self.env)
        if self.cwd is not None:
            limits.check_guest_path(self.cwd, "cwd")
        if self.user is not None:
            limits.check_label(self.user, limits.NAME_BYTES, "user")
        if self.pty is not None:
            self.pty.check()
        if self.tag is not None:
            limits.check_label(self.tag, limits.NAME_BYTES, "tag")


class ExitStatus(StrEnum):
    EXITED = "exited"
    SIGNALED = "signaled"
    TIMED_OUT = "timed_out"
    UNKNOWN = "unknown"


class Breach(StrEnum):
    """A limit that a command ran into."""

    MEMORY = "out_of_memory"
    PROCESSES = "process_limit"
    DISK = "disk_full"


@dataclass(frozen=True)
class Exit:
    status: ExitStatus
    code: int
    ended_at: datetime
    signal: int | None = None
    cause: Breach | None = None


@dataclass(frozen=True)
class Process:
    id: str
    pid: int
    argv: tuple[str, ...]
    cwd: str | None
    user: str | None
    exit: Exit | None
    tag: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    on_terminal: bool = False
