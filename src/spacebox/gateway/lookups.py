"""Answers a guest's DNS queries."""

import time
from dataclasses import replace
from ipaddress import IPv4Address

import dns.exception
import dns.message
import dns.rdataclass
import dns.rdatatype
import dns.rrset
from dns.rcode import Rcode

from spacebox.gateway.guests import Guest, Refused
from spacebox.gateway.streams import Stream
from spacebox.model import times
from spacebox.model.egress.events import Event, EventKind, Reason
from spacebox.model.egress.policy import host_name
from spacebox.model.egress.verdict import Verdict, judge_name
from spacebox.wire.racing import within

MESSAGE_BYTES = 4096  # Limit on egress: A DNS query

_HEADER_BYTES = 12
_IDLE_SECONDS = 30
_REPEAT_SECONDS = 1.0
_REMEMBERED = 64
_ADDRESS_TYPES = (dns.rdatatype.A, dns.rdatatype.AAAA)


def _name_in(question: dns.rrset.RRset) -> str | None:
    labels = question.name.labels[:-1]
    return None if b"." in b"".join(labels) else host_name(b".".join(labels).decode("latin-1"))


def _bare_reply(data: bytes, code: Rcode) -> bytes:
    return data[:2] + bytes([0x80 | data[2] & 0x79, code]) + bytes(8)


class Lookups:
    def __init__(self, guest: Guest) -> None:
        self._guest = guest
        self._recent: dict[tuple[str | None, Reason, str | None], float] = {}

    def _record(self, event: Event, verdict: Verdict) -> None:
        """A resolver asks for two types, and again after a refusal."""
        key, now = (event.host, verdict.reason, event.error), time.monotonic()
        if now >= self._recent.get(key, 0):
            if len(self._recent) >= _REMEMBERED:
                self._recent.clear()
            self._recent[key] = now + _REPEAT_SECONDS
            self._guest.record(replace(event, reason=verdict.reason, rule=verdict.rule))

    async def _addresses(self, name: str, event: Event) -> tuple[Rcode, list[IPv4Address], int]:
        try:
            found = await self._guest.resolve(name)
        except Refused as refusal:
            self._record(event, refusal.verdict)
            return Rcode.REFUSED, [], 0
        verdicts = {}
        for address in found.addresses:
            await self._guest.turns.take()  # each is a pass over the policy
            verdicts[address] = self._guest.reason_to_withhold(name, address)
        shown = [address for address, verdict in verdicts.items() if verdict is None]
        first = next(iter(shown or verdicts), None)
        verdict = (first and verdicts[first]) or judge_name(self._guest.rules, name)
        self._record(replace(event, address=str(first) if first else None, error=found.error), verdict)
        if not verdict.allowed:
            return Rcode.REFUSED, [], 0
        if found.error:
            return Rcode.SERVFAIL if found.exists else Rcode.NXDOMAIN, [], 0
        return Rcode.NOERROR, shown, found.ttl

    async def _decide(self, question: dns.rrset.RRset) -> tuple[Rcode, list[IPv4Address], int]:
        name = _name_in(question)
        event = Event(
            times.now(), EventKind.LOOKUP, Reason.DEFAULT_DENY, host=name or str(question.name)[:256]
        )
        verdict = judge_name(self._guest.rules, name) if name else Verdict(Reason.UNSUPPORTED_QUERY)
        if question.rdclass != dns.rdataclass.IN or question.rdtype not in _ADDRESS_TYPES:
            # Whatever its name, so that nobody is advised to allow it.
            self._record(event, Verdict(Reason.UNSUPPORTED_QUERY, dns.rdatatype.to_text(question.rdtype)))
            return Rcode.NOTIMP if verdict.allowed else Rcode.REFUSED, [], 0
        if name is None or not verdict.allowed:
            self._record(event, verdict)
            return Rcode.REFUSED, [], 0
        if question.rdtype == dns.rdatatype.AAAA:
            return Rcode.NOERROR, [], 0
        return await self._addresses(name, event)

    async def answer(self, data: bytes) -> bytes | None:
        """No byte of the query goes upstream: the gateway asks its own question."""
        if len(data) < _HEADER_BYTES or data[2] & 0x80:
            return None
        if data[2] & 0x78:
            return _bare_reply(data, Rcode.NOTIMP)
        if data[4:6] != b"\0\1":
            return _bare_reply(data, Rcode.FORMERR)
        try:
            query = dns.message.from_wire(data, question_only=True)
        except dns.exception.DNSException:
            return _bare_reply(data, Rcode.FORMERR)
        question = query.question[0]
        code, found, ttl = await self._decide(question)
        reply = dns.message.make_response(query, recursion_available=True)
        reply.set_rcode(code)
        if found:
            reply.answer.append(
                dns.rrset.from_text_list(question.name, ttl, "IN", "A", list(map(str, found)))
            )
        return reply.to_wire(want_shuffle=False)

    async def serve_stream(self, stream: Stream) -> None:
        data = b""
        while True:
            while len(data) < 2 or len(data) < 2 + int.from_bytes(data[:2]):
                if len(data) >= 2 and int.from_bytes(data[:2]) > MESSAGE_BYTES:
                    return
                if not (more := await within(_IDLE_SECONDS, stream.receive())):
                    return
                data += more
            end = 2 + int.from_bytes(data[:2])
            reply, data = await self.answer(data[2:end][:MESSAGE_BYTES]), data[end:]
            if reply is None:
                return
            await stream.send(len(reply).to_bytes(2) + reply)
            await stream.turns.take()
