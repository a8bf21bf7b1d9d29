"""A session: the record and the token of one command, terminal, file watch or port."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from spacebox.model import ids, limits
from spacebox.model.accounts import Ability
from spacebox.model.commands import CommandSpec, Exit


class Kind(StrEnum):
    PROCESS = "process"
    TERMINAL = "terminal"
    FILE_WATCH = "file_watch"
    PORT = "port"


PREFIXES = {
    Kind.PROCESS: ids.Prefix.COMMAND,
    Kind.TERMINAL: ids.Prefix.TERMINAL,
    Kind.FILE_WATCH: ids.Prefix.WATCH,
    Kind.PORT: ids.Prefix.PORT,
}
ABILITIES = {
    Kind.PROCESS: Ability.COMMANDS,
    Kind.TERMINAL: Ability.COMMANDS,
    Kind.FILE_WATCH: Ability.FILES,
    Kind.PORT: Ability.PORTS,
}


def parse_id(text: str) -> str:
    prefix = next((each for each in PREFIXES.values() if text.startswith(each)), ids.Prefix.COMMAND)
    return ids.parse(prefix, text)


@dataclass(frozen=True)
class WatchSpec:
    path: str
    """One character for each byte."""
    recursive: bool
    user: str | None

    def check(self) -> None:
        limits.check_file_path(self.path.encode("latin-1"), "path")
        if self.user is not None:
            limits.check_label(self.user, limits.NAME_BYTES, "user")


@dataclass(frozen=True)
class PortSpec:
    port: int
    protocol: str

    def check(self) -> None:
        limits.check_range(self.port, 1, 65535, "port")


Spec = CommandSpec | WatchSpec | PortSpec


class SessionState(StrEnum):
    PENDING = "pending"
    OPEN = "open"
    CLOSED = "closed"
    REVOKED = "revoked"


@dataclass(frozen=True)
class Session:
    id: str
    org_id: str
    sandbox_id: str
    spec: Spec
    token_hash: str
    token_expires_at: datetime
    created_at: datetime
    updated_at: datetime
    expires_at: datetime
    started_at: datetime | None = None
    """Set before the agent is asked, and never cleared: that is why a command cannot run twice."""
    exit: Exit | None = None
    kind: Kind = Kind.PROCESS
    revoked_at: datetime | None = None
    reconnects: int = 0
    """How often its token has been renewed."""
    scoped_by: str | None = None
    """The hash of the scoped token that got its token, which ends with that one."""

    @property
    def command(self) -> CommandSpec:
        assert isinstance(self.spec, CommandSpec)
        return self.spec

    def is_over(self, now: datetime) -> bool:
        """A command that may still be running stays within reach for longer."""
        unfinished = self.started_at is not None and self.exit is None
        return now >= (
            self.expires_at + limits.UNFINISHED_SESSION_LIFETIME if unfinished else self.expires_at
        )

    @property
    def state(self) -> SessionState:
        if self.revoked_at:
            return SessionState.REVOKED
        if self.exit:
            return SessionState.CLOSED
        waiting = isinstance(self.spec, CommandSpec) and self.started_at is None
        return SessionState.PENDING if waiting else SessionState.OPEN
