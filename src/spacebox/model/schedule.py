"""When time alone does something to a sandbox."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from spacebox.model import states
from spacebox.model.idle import SEVERITY, IdlePolicy, Source
from spacebox.model.states import Action, State

DEFAULT_CHECKPOINT_SECONDS = 15 * 60
# Whoever has just woken a sandbox wants to use it, not to wait for a checkpoint that is overdue.
_UNDISTURBED_SECONDS = 60
_TERM_AFTER_WAKE_SECONDS = 300
DEADLINE = "deadline"

_DONE_ALREADY = {
    State.PAUSED: Action.PAUSE,
    State.SUSPENDED: Action.SUSPEND,
    State.STOPPED: Action.STOP,
    State.FAILED: Action.STOP,
}


@dataclass(frozen=True)
class Lifetime:
    """In seconds. No activity moves these."""

    most: int | None = None
    at_rest: int | None = None
    """How long it is kept suspended or stopped."""
    checkpoint_every: int | None = None
    term: int | None = None
    """From its start to its deadline, which a request can move."""
    at_deadline: Action = Action.DELETE

    def deadline(self, start: datetime, asked: int | None, *, woken: bool) -> datetime | None:
        if self.term is None:
            return None
        usual = max(self.term, _TERM_AFTER_WAKE_SECONDS * woken)
        return start + timedelta(seconds=usual if asked is None else asked)


@dataclass(frozen=True)
class Clocks:
    began: datetime
    moved: datetime
    """Its last change of state."""
    access: datetime
    command: datetime
    guest: datetime
    retry_at: datetime | None = None
    """An idle action that has failed waits until then."""
    checkpointed: datetime | None = None
    """The end of its last periodic checkpoint."""
    deadline: datetime | None = None
    """None at rest, and for one that has failed with something left to recover."""

    @classmethod
    def starting(cls, now: datetime) -> "Clocks":
        return cls(now, now, now, now, now)

    def used(self, source: Source, moment: datetime) -> "Clocks":
        if source is Source.GUEST:
            return replace(self, guest=max(self.guest, moment))
        command = max(self.command, moment) if source is Source.COMMAND else self.command
        return replace(self, access=max(self.access, moment), command=command)


@dataclass(frozen=True)
class Due:
    moment: datetime
    action: Action
    reason: str
    idle_seconds: int | None = None
    """Of its stage, if activity can put it off."""


def _last(policy: IdlePolicy, source: Source, clocks: Clocks) -> datetime:
    if source is not Source.GUEST:
        return clocks.access if source is Source.ACCESS else clocks.command
    last = max(clocks.access, clocks.guest)
    if policy.guest_extension is None:
        return last
    return min(last, clocks.access + timedelta(seconds=policy.guest_extension))


def upcoming(policy: IdlePolicy | None, lifetime: Lifetime, state: State, clocks: Clocks) -> list[Due]:
    """Soonest first."""
    settled, found = states.LEADS_TO.get(state, state), []
    if settled is State.DELETED:
        return []
    for stage in policy.stages if policy else ():
        if (
            policy
            and stage.action
            and SEVERITY.index(stage.action) > SEVERITY.index(_DONE_ALREADY.get(settled))
        ):
            moment = _last(policy, stage.source, clocks) + timedelta(seconds=stage.seconds)
            found.append(Due(max(moment, clocks.retry_at or moment), stage.action, "idle", stage.seconds))
    for applies, start, seconds, action, reason in (
        (True, clocks.began, lifetime.most, Action.DELETE, "max_lifetime"),
        (state in states.SAVED, clocks.moved, lifetime.at_rest, Action.DELETE, "suspended_retention"),
    ):
        if applies and seconds:
            found.append(Due(start + timedelta(seconds=seconds), action, reason))
    if clocks.deadline and (state in states.ALIVE or state is State.FAILED):
        moment = max(clocks.deadline, clocks.retry_at or clocks.deadline)
        found.append(Due(moment, Action.DELETE if state is State.FAILED else lifetime.at_deadline, DEADLINE))
    last = clocks.checkpointed
    has_run = state is State.RUNNING or (state is State.PAUSED and (last is None or last < clocks.moved))
    if has_run and (every := lifetime.checkpoint_every):
        earliest = clocks.moved + timedelta(seconds=min(every, _UNDISTURBED_SECONDS))
        moment = max(earliest, (last or clocks.began) + timedelta(seconds=every))
        found.append(Due(moment, Action.CHECKPOINT, "checkpoint_every"))
    return sorted(found, key=lambda due: due.moment)


def gravest(found: list[Due], now: datetime) -> Due | None:
    """Of those whose time has come."""
    come = [due for due in found if due.moment <= now]
    return max(
        come, key=lambda due: SEVERITY.index(due.action) if due.action in SEVERITY else 0, default=None
    )
