"""One TCP connection of a guest, from its first bytes to its verdict and on to the origin."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address

from spacebox.gateway import messages, openings, streams
from spacebox.gateway.guests import Guest, Refused
from spacebox.gateway.http import HANDSHAKE_SECONDS, Exchanges
from spacebox.gateway.messages import Site
from spacebox.gateway.openings import Opening
from spacebox.gateway.outside import Unreachable
from spacebox.gateway.streams import AnyStream, Stream, TlsStream
from spacebox.model import times
from spacebox.model.egress import asking, credentials
from spacebox.model.egress.events import Event, EventKind, Reason
from spacebox.model.egress.policy import Subject
from spacebox.model.egress.verdict import Flow, Handling, Spoken, Verdict, handling, judge, judge_name
from spacebox.wire.racing import first_of, within

_ACCESS_DENIED = bytes([21, 3, 3, 0, 2, 2, 49])  # a fatal TLS alert
_FINAL = (Reason.PLATFORM_GUARDRAIL, Reason.EXPLICIT_DENY)
_WEB_PORTS = (80, 443)
_DIAL_SECONDS, _DIAL_SECONDS_WITH_SPARES, _SPARES = 30, 5, 2


class Connection:
    def __init__(self, guest: Guest, stream: Stream, address: IPv4Address, port: int) -> None:
        self._guest = guest
        self._stream = stream
        self._asked = address
        self._began = times.now()
        self._flow = guest.flow(address, port)
        self._spoken = Spoken.OTHER
        self._approved: set[Subject] = set()
        self._verdict = self._judge(self._flow)
        self._handling: Handling | None = None
        self._origin: Stream | None = None
        self._error: str | None = None
        self._reported: tuple[int, int] | None = None
        self._stop = asyncio.timeout(None)

    def _judge(self, flow: Flow) -> Verdict:
        return asking.judge_connection(self._guest.rules, flow, self._spoken, self._approved)

    async def _await_approval(self, flow: Flow) -> None:
        if self._guest.rules.policy.ask and (verdict := self._judge(flow)).reason is Reason.NEEDS_APPROVAL:
            self._flow, self._verdict = flow, verdict
            self._drop_origin()
            subject = asking.subject_of(self._guest.rules.policy, flow)
            verdict = await self._guest.settle(subject, None, lambda: self._judge(flow), self._approved)
            if not verdict.allowed:
                raise Refused(verdict)

    def _event(self) -> Event:
        flow, verdict = self._flow, self._verdict
        host = flow.name or (flow.answers[-1] if flow.answers else None)
        address = str(flow.address) if flow.address else None
        return Event(
            self._began, EventKind.CONNECTION, verdict.reason, verdict.rule, host, address, flow.port
        )

    def _report(self) -> None:
        event, (sent, received) = self._event(), self._reported or (0, 0)
        if self._reported:
            event = replace(event, time=times.now(), kind=EventKind.CONNECTION_END)
        self._reported = self._stream.received, self._stream.sent
        sent, received = self._stream.received - sent, self._stream.sent - received
        self._guest.record(replace(event, bytes_sent=sent, bytes_received=received, error=self._error))

    def _admit(self, flow: Flow) -> None:
        """From here on, a new policy reviews the connection."""
        self._flow, self._verdict = flow, self._judge(flow)
        if not self._verdict.allowed:
            raise Refused(self._verdict)
        self._handling = handling(self._guest.rules, flow, self._spoken)
        if not self._reported:
            self._guest.journal.remind(self._report)

    def _review(self) -> None:
        if self._handling is None or self._stop.when() is not None:
            return
        rules = self._guest.rules
        verdict, wanted = self._judge(self._flow), handling(rules, self._flow, self._spoken)
        if verdict.allowed and (wanted is self._handling or self._handling is Handling.INSPECT):
            self._verdict = verdict
            return
        if not self._reported:  # it was allowed until now
            self._guest.journal.forget(self._report)
            self._report()
        self._verdict = Verdict(Reason.POLICY_CHANGED, verdict.rule)
        self._stop.reschedule(0)

    async def _dial(self, *, tunnel: bool = True) -> Stream:
        """The guest cannot turn to a name's other addresses, since to it the first has answered."""
        self._drop_origin()
        guest, first = self._guest, self._flow
        others = guest.answers.addresses(first.proved) if first.proved and first.address else ()
        spares = [guest.flow(each, first.port, first.name) for each in others if each != first.address][
            :_SPARES
        ]
        while True:
            await guest.await_dial()
            try:
                seconds = _DIAL_SECONDS_WITH_SPARES if spares else _DIAL_SECONDS
                self._origin = await guest.outside.dial(self._flow, self._stream, seconds, tunnel=tunnel)
                return self._origin
            except Unreachable:
                spares = [
                    each
                    for each in spares
                    if self._judge(each).allowed
                    and handling(guest.rules, each, self._spoken) is self._handling
                ]
                if not spares:
                    raise
                self._admit(spares.pop(0))

    def _drop_origin(self) -> None:
        if self._origin:
            self._origin.close()
            self._origin = None

    async def _origin_speaks_first(self) -> bool:
        if await self._stream.await_news(1.0 if self._flow.port in _WEB_PORTS else 0.02):
            return False
        self._admit(self._flow)
        origin = await self._dial()
        await first_of(self._stream.await_news(), origin.await_news())
        return not self._stream.has_news()

    def _patience(self) -> float:
        """How long the guest may take to name its host."""
        reason, policy = self._verdict.reason, self._guest.rules.policy
        if reason.allows or reason in (Reason.NEEDS_APPROVAL, Reason.APPROVAL_DENIED):
            return 1.0
        if self._flow.answers and reason not in _FINAL:
            return 30.0 if self._flow.port in _WEB_PORTS else 3.0
        names = policy.allow_packages or policy.ask or any(entry.is_name for entry in policy.allow)
        return 1.0 if names and reason not in _FINAL else 0.25

    async def _read_opening(self) -> Opening:
        data, opening = b"", None
        with suppress(TimeoutError):
            async with asyncio.timeout(self._patience()):
                while opening is None and (more := await self._stream.receive()):
                    data += more
                    opening = openings.read(data)
        self._stream.unread = data
        return opening or openings.read(data, last=True) or Opening(Spoken.OTHER)

    async def _flow_for(self, name: str | None) -> Flow:
        """Where only its name admits a connection, it goes to that name's address, whatever was asked."""
        guest, port = self._guest, self._flow.port
        self._flow = claimed = guest.flow(self._asked, port, name)
        verdict = judge(guest.rules, claimed)
        # The guest does not get to choose the address that a secret goes to.
        has_secret = name is not None and credentials.rules_at(guest.rules.policy, name, port)
        admitted = verdict.allowed and claimed.address is not None and not has_secret
        if name is None or claimed.proved or verdict.reason in _FINAL:
            return claimed
        if not judge_name(guest.rules, name).allowed or (admitted and not guest.rules.policy.exemptions):
            return claimed
        found = (await guest.resolve(name)).addresses
        if self._asked in found or admitted or verdict.reason is Reason.PRIVATE_ADDRESS:
            return guest.flow(self._asked, port, name)
        flows = [guest.flow(each, port, name) for each in found] or [Flow(None, port, name, (name,))]
        return next((each for each in flows if judge(guest.rules, each).allowed), flows[0])

    async def _carry(self) -> None:
        outside = self._guest.outside
        if self._verdict.allowed and await self._origin_speaks_first():
            assert self._origin
            await streams.relay(self._stream, self._origin)
            return
        opening, dialed = await self._read_opening(), outside.target(self._flow)
        self._spoken, self._handling = opening.spoken, None
        await self._await_approval(flow := await self._flow_for(opening.name))
        self._admit(flow)
        # The proxy goes where a request says, so that must be what was judged. Any other gets a tunnel.
        judged = flow.proved or (flow.address and not flow.name)
        to_proxy = self._spoken is Spoken.HTTP and bool(judged) and outside.forwards_http(flow)
        if self._handling is Handling.RELAY and not to_proxy:
            origin = self._origin if self._origin and dialed == outside.target(flow) else await self._dial()
            await streams.relay(self._stream, origin)
            return
        self._drop_origin()
        tls = self._handling is Handling.INTERCEPT
        site = Site(flow.name or str(self._asked), flow.port, tls, resolved=bool(flow.proved))
        stream: AnyStream = self._stream
        if site.tls:
            await self._guest.turns.take()
            stream = TlsStream(self._stream, self._guest.tls_as(site.host))
            try:
                await within(HANDSHAKE_SECONDS, stream.shake_hands())
            except OSError:
                raise Unreachable("the guest broke off the TLS handshake; does it trust the CA?") from None
        dial = partial(self._dial, tunnel=not to_proxy)
        await Exchanges(self._guest, stream, site, flow, dial, self._event, to_proxy=to_proxy).serve()

    async def _say(self, reply: bytes | None) -> None:
        """Where there is nothing to say, the reset that follows does."""
        if reply:
            await self._stream.send(reply)
            await streams.part(self._stream)
            self._stream.close()

    async def _carry_or_explain(self) -> None:
        try:
            await self._carry()
            self._drop_origin()
            self._stream.close()
        except Refused as refusal:
            self._verdict, self._handling = refusal.verdict, None
            self._finish()
            place = f"{self._flow.name or self._asked}:{self._flow.port}"
            replies = {Spoken.TLS: _ACCESS_DENIED, Spoken.HTTP: messages.refusal(refusal.verdict, place)}
            await self._say(replies.get(self._spoken))
        except Unreachable as error:
            self._error = str(error)
            self._finish()
            place = f"{self._flow.name or self._asked}:{self._flow.port}"
            await self._say(messages.failure(str(error), place) if self._spoken is Spoken.HTTP else None)

    def _finish(self) -> None:
        if self._review in self._guest.reviews:
            self._guest.reviews.remove(self._review)
            self._guest.journal.forget(self._report)
            self._report()

    async def serve(self) -> None:
        try:
            async with self._stop:
                self._guest.reviews.add(self._review)
                await self._carry_or_explain()
        except* OSError:
            pass  # one side has gone, and the resets tell the other
        finally:
            self._finish()
            if self._origin:
                self._origin.reset()
            self._stream.reset()
