"""What the gateway keeps for one guest, and shares among its connections and look-ups."""

import asyncio
import ssl
import time
from collections.abc import Callable
from ipaddress import IPv4Address
from typing import TYPE_CHECKING

from spacebox.gateway import resolver
from spacebox.gateway.holds import Holds
from spacebox.gateway.journal import Journal
from spacebox.gateway.outside import Outside, is_probe
from spacebox.gateway.resolver import STAND_INS, Answers, Resolution
from spacebox.gateway.streams import Turns
from spacebox.model.egress.events import Event, EventKind, Reason
from spacebox.model.egress.policy import Subject
from spacebox.model.egress.verdict import Flow, Rules, Verdict, judge_answer, judge_name
from spacebox.wire.gateway import Charter, Counts

if TYPE_CHECKING:
    from spacebox.gateway.certificates import Issuer

MOST_LOOKUPS = 64  # Limit on egress: A sandbox's look-ups at a time
# A closed connection keeps one of the host's 28,000 ports to its destination for a minute.
DIALS_AT_ONCE = 2048  # Limit on egress: Its new connections in a burst; further ones wait
DIALS_PER_SECOND = 100  # Limit on egress: After that, in a second


class Refused(Exception):
    def __init__(self, verdict: Verdict) -> None:
        super().__init__(str(verdict))
        self.verdict = verdict


class Guest:
    def __init__(self, charter: Charter, outside: Outside, journal: Journal) -> None:
        self.charter = charter
        self.charters = 1
        """How many it has had."""
        self.outside = outside
        self.journal = journal
        self.turns = Turns()
        self.answers = Answers()
        self.holds = Holds(charter.sandbox_id, journal)
        self.reviews: set[Callable[[], None]] = set()
        """Called after each change of the charter."""
        self._lookups = self._connections = self._denied = self._bytes = 0
        self._dials_paid_until = 0.0
        self._issuer: Issuer | None = None

    @property
    def rules(self) -> Rules:
        return self.charter.rules

    def replace_charter(self, charter: Charter) -> None:
        if charter.authority != self.charter.authority:
            self._issuer = None
        self.charter = charter
        self.charters += 1
        for review in list(self.reviews):
            review()
        self.holds.review()

    async def settle(
        self, subject: Subject, query: str | None, judge: Callable[[], Verdict], approved: set[Subject]
    ) -> Verdict:
        """Asks a person, if `judge` says so. It is to know what is `approved`, and has the last word."""
        while (verdict := judge()).reason is Reason.NEEDS_APPROVAL and subject not in approved:
            answer = await self.holds.wait(subject, query, judge, self.rules.policy.ask_seconds)
            if isinstance(answer, Reason):
                return Verdict(answer, verdict.rule)
            if answer:
                approved.add(subject)
        return verdict

    def record(self, event: Event) -> None:
        self.journal.add(self.charter.sandbox_id, event)
        if event.kind in (EventKind.CONNECTION, EventKind.CONNECTION_END):
            self._bytes += event.bytes_sent + event.bytes_received
        if event.kind is EventKind.CONNECTION:
            self._connections += 1
            self._denied += not event.reason.allows

    def counts(self) -> Counts:
        return Counts(True, len(self.reviews), self._connections, self._denied, self._bytes)

    async def await_dial(self) -> None:
        now = time.monotonic()
        self._dials_paid_until = max(now, self._dials_paid_until) + 1 / DIALS_PER_SECOND
        if (seconds := self._dials_paid_until - now - DIALS_AT_ONCE / DIALS_PER_SECOND) > 0:
            await asyncio.sleep(seconds)

    def tls_as(self, host: str) -> ssl.SSLContext:
        from spacebox.gateway.certificates import Issuer  # slow to import, and many hosts never intercept

        if self.charter.authority is None:
            raise ConnectionAbortedError("there is no authority to intercept with")
        self._issuer = self._issuer or Issuer(self.charter.authority)
        return self._issuer.context(host)

    def flow(self, address: IPv4Address, port: int, name: str | None = None) -> Flow:
        names = self.answers.names(address)
        if address in STAND_INS and (name or names):
            return Flow(None, port, name, names)
        return Flow(address, port, name, names, self.outside.is_own(address))

    def reason_to_withhold(self, name: str, address: IPv4Address) -> Verdict | None:
        if address in STAND_INS:
            return None
        return judge_answer(self.rules, name, address, own=self.outside.is_own(address))

    async def resolve(self, name: str) -> Resolution:
        """The only way upstream for a name. Raises Refused."""
        if not (verdict := judge_name(self.rules, name)).allowed:
            raise Refused(verdict)
        if known := self.answers.fresh(name):
            return known
        if self._lookups >= MOST_LOOKUPS:
            raise Refused(Verdict(Reason.TOO_MANY_LOOKUPS))
        self._lookups += 1
        try:
            if is_probe(name):
                found = resolver.stand_in(name)
            else:
                search = any(entry.has_name(name) for entry in self.rules.packages)
                found = await self.outside.resolver.resolve(name, search=search)
        finally:
            self._lookups -= 1
        if not found.addresses and self.outside.proxy_resolves:
            found = resolver.stand_in(name)
        self.answers.add(name, found)
        return found
