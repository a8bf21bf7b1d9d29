"""Commands, their sessions, and the processes that they become."""

from dataclasses import dataclass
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

    def check(self) -> None:
        limits.check_argv(self.argv)
        limits.check_command_env(self.env)
        if self.cwd is not None:
            limits.check_guest_path(self.cwd, "cwd")
        if self.user is not None:
            limits.check_label(self.user, limits.NAME_BYTES, "user")
        if self.pty is not None:
            self.pty.check()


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


class SessionState(StrEnum):
    PENDING = "pending"
    OPEN = "open"
    CLOSED = "closed"


@dataclass(frozen=True)
class Session:
    id: str
    org_id: str
    sandbox_id: str
    spec: CommandSpec
    token_hash: str
    token_expires_at: datetime
    created_at: datetime
    updated_at: datetime
    expires_at: datetime
    started_at: datetime | None = None
    """Set before the agent is asked, and never cleared: that is why a command cannot run twice."""
    exit: Exit | None = None

    def is_over(self, now: datetime) -> bool:
        """A command that may still be running stays within reach for longer."""
        unfinished = self.started_at is not None and self.exit is None
        return now >= (
            self.expires_at + limits.UNFINISHED_SESSION_LIFETIME if unfinished else self.expires_at
        )

    @property
    def state(self) -> SessionState:
        if self.exit:
            return SessionState.CLOSED
        return SessionState.OPEN if self.started_at else SessionState.PENDING
