"""What a task is working for. Logs, traces and the audit log read it, so that no call has to pass it on."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from datetime import datetime

from spacebox.model import ids, times
from spacebox.model.audit import DETAIL_CHARACTERS, Actor, ActorKind, Entry
from spacebox.model.scrubbing import scrub


@dataclass
class Deed:
    """The first transaction that commits for its occasion also writes its entry in the audit log."""

    action: str
    id: str = field(default_factory=ids.mint)
    time: datetime = field(default_factory=times.now)
    details: dict[str, str] = field(default_factory=dict)
    recorded: bool = False


@dataclass
class Occasion:
    request_id: str | None = None
    operation_id: str | None = None
    sandbox_id: str | None = None
    trace: str | None = None
    """As a `traceparent` header."""
    route: str | None = None
    address: str | None = None
    org_id: str | None = None
    actor: Actor = Actor(ActorKind.VISITOR)  # noqa: RUF009 (it is frozen)
    deed: Deed | None = None

    @property
    def ids(self) -> dict[str, str]:
        found = {name: getattr(self, name) for name in ("request_id", "operation_id", "sandbox_id")}
        found["trace_id"] = self.trace and self.trace[3:35]
        return {name: value for name, value in found.items() if value}

    def entry(self, status: int | None = None) -> Entry:
        deed = self.deed
        assert deed
        what = deed.action, self.sandbox_id, deed.details
        return Entry(
            deed.id, deed.time, self.org_id, self.actor, *what, status, self.request_id, self.address
        )


_current: ContextVar[Occasion] = ContextVar("occasion")


def current() -> Occasion:
    return _current.get(None) or Occasion()


@contextmanager
def during(occasion: Occasion) -> Iterator[Occasion]:
    token = _current.set(occasion)
    try:
        yield occasion
    finally:
        _current.reset(token)


def note(**details: object) -> None:
    """For the audit log, if there is a deed."""
    if deed := current().deed:
        for name, value in details.items():
            if value is not None:
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                more = "..." * (len(text) > DETAIL_CHARACTERS)
                deed.details[name] = scrub(text[: 2 * DETAIL_CHARACTERS])[:DETAIL_CHARACTERS] + more


def do(action: str, /, **details: object) -> None:
    current().deed = Deed(action)
    note(**details)


def apart(sandbox_id: str | None = None) -> Context:
    """For a task that a request sets off, and that is not the request's."""
    context = Context()
    context.run(_current.set, Occasion(sandbox_id=sandbox_id))
    return context


def by_token_of(org_id: str, sandbox_id: str) -> None:
    """The request has shown a token that was derived for that sandbox, and no key."""
    occasion = current()
    occasion.org_id, occasion.sandbox_id, occasion.actor = org_id, sandbox_id, Actor(ActorKind.TOKEN)
