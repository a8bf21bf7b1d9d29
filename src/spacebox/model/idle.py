"""What happens to a sandbox that nobody uses."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from spacebox.model import limits
from spacebox.model.errors import invalid
from spacebox.model.states import Action
from spacebox.model.times import whole_seconds

SEVERITY = (None, Action.PAUSE, Action.SUSPEND, Action.STOP, Action.DELETE)


class Source(StrEnum):
    """A kind of activity, with a clock of its own."""

    ACCESS = "access"
    COMMAND = "command"
    GUEST = "guest"


@dataclass(frozen=True)
class Stage:
    source: Source
    seconds: int
    action: Action | None


@dataclass(frozen=True)
class IdlePolicy:
    stages: tuple[Stage, ...]
    wakes_on: tuple[Source, ...] = ()
    guest_extension: int | None = None
    """How far the guest's own activity can hold its clock ahead of the last access."""
    counts_commands: bool = True
    """Whether a command that runs with no reader is activity."""

    def wakes(self, use: Source) -> bool:
        """A command is an access too."""
        return Source.ACCESS in self.wakes_on or use in self.wakes_on

    @property
    def timeout(self) -> Stage | None:
        """Its stage, if the short form can say it."""
        (stage,) = self.stages if len(self.stages) == 1 else (None,)
        plain = stage and stage.source is Source.ACCESS and stage.action in (Action.SUSPEND, Action.DELETE)
        return stage if plain else None


DEFAULT = IdlePolicy((Stage(Source.ACCESS, 6 * 3600, Action.SUSPEND),))


def short_form(timeout: str | None, action: str | None) -> IdlePolicy:
    if timeout is None:
        if action is not None:
            raise invalid("idle_action needs an idle_timeout", "idle_action")
        return DEFAULT
    seconds = whole_seconds(timeout, "idle_timeout")
    if action not in (None, Action.SUSPEND, Action.DELETE):
        raise invalid("idle_action must be suspend or delete", "idle_action")
    stage = Stage(Source.ACCESS, seconds, Action(action or Action.SUSPEND))
    return IdlePolicy((stage,), (Source.ACCESS,) if stage.action is Action.SUSPEND else ())


def check_stages(stages: Sequence[Stage]) -> None:
    if len(stages) > limits.IDLE_STAGES:
        raise invalid(f"auto_lifecycle takes at most {limits.IDLE_STAGES} stages", "auto_lifecycle")
    before: dict[Source, Stage] = {}
    for number, stage in enumerate(stages):
        if earlier := before.get(stage.source):
            where = f"auto_lifecycle.stages[{number}]"
            if stage.seconds <= earlier.seconds:
                raise invalid(f"{where} must come later than its set's stage before", "auto_lifecycle")
            if SEVERITY.index(stage.action) < SEVERITY.index(earlier.action):
                raise invalid(f"{where} has a milder action than its set's stage before", "auto_lifecycle")
        before[stage.source] = stage
