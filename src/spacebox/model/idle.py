"""What happens to a sandbox that nobody uses."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from spacebox.model import limits
from spacebox.model.errors import invalid
from spacebox.model.states import Action
from spacebox.model.times import parse_duration


@dataclass(frozen=True)
class IdlePolicy:
    seconds: int
    action: Action
    wakes: bool
    """Whether a command wakes the sandbox when it is at rest."""

    def deadline(self, last_use: datetime) -> datetime:
        return last_use + timedelta(seconds=self.seconds)


DEFAULT = IdlePolicy(6 * 3600, Action.SUSPEND, wakes=False)


def short_form(timeout: str | None, action: str | None) -> IdlePolicy:
    if timeout is None:
        if action is not None:
            raise invalid("idle_action needs an idle_timeout", "idle_action")
        return DEFAULT
    seconds = parse_duration(timeout, "idle_timeout")
    if seconds.denominator != 1 or seconds > limits.IDLE_SECONDS:
        raise invalid(f"idle_timeout must be whole seconds, at most {limits.IDLE_SECONDS}", "idle_timeout")
    if action not in (None, Action.SUSPEND, Action.DELETE):
        raise invalid("idle_action must be suspend or delete", "idle_action")
    chosen = Action(action or Action.SUSPEND)
    return IdlePolicy(int(seconds), chosen, wakes=chosen is Action.SUSPEND)
