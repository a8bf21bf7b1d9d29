"""What an agent may answer. A guest can replace its agent, so every field is checked and bounded."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated

from pydantic import Field

from spacebox.model import limits
from spacebox.model.commands import Breach, Exit, ExitStatus, Process

Pid = Annotated[int, Field(ge=1, lt=2**31)]
Text = Annotated[str, Field(max_length=limits.PATH_BYTES)]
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


@dataclass(frozen=True)
class ExitReply:
    status: ExitStatus
    code: Annotated[int, Field(ge=0, le=255)]
    ended_at: Annotated[float, Field(ge=0, lt=2**37)]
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

    def value(self) -> Process:
        return Process(
            self.id, self.pid, self.argv, self.cwd, self.user, self.exit.value() if self.exit else None
        )


@dataclass(frozen=True)
class ListReply:
    processes: Annotated[tuple[ProcessReply, ...], Field(max_length=limits.PAGE_ITEMS, fail_fast=True)]
    more: bool
