"""Passes HTTP/1.1 on, request by request."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import h11

from spacebox.gateway import messages, streams
from spacebox.gateway.guests import Guest, Refused
from spacebox.gateway.masking import Mask
from spacebox.gateway.messages import Outgoing, Site
from spacebox.gateway.outside import Unreachable
from spacebox.gateway.streams import AnyStream, Stream
from spacebox.model import limits, times
from spacebox.model.egress import asking, credentials
from spacebox.model.egress.events import Event, EventKind, Reason
from spacebox.model.egress.policy import Subject
from spacebox.model.egress.verdict import Flow, Verdict
from spacebox.wire.racing import within

HANDSHAKE_SECONDS = 60

_IDLE_SECONDS = 600
# A guest that has shut down its side may be waiting for the reply, or may be gone.
_SECONDS_AFTER_END = 30
_SECONDS_FOR_THE_REST = 1
_EVENTS_PER_TURN = 16
_MASKED_BYTES_PER_TURN = 32 * limits.KIB
_SHOWN_PATH = 256
# Each rotation adds to a connection's mask, and each needle costs a pass over every reply.
_MOST_NEEDLES = 1024


class _Peer:
    def __init__(self, stream: AnyStream, role: Any) -> None:
        self.stream = stream
        self.state = h11.Connection(role, limits.HEADER_BYTES)
        self._events = 0

    async def next(self) -> object:
        self._events += 1
        if not self._events % _EVENTS_PER_TURN:  # one read may hold thousands of tiny chunks
            await self.stream.turns.take()
        while (event := self.state.next_event()) is h11.NEED_DATA:
            self.state.receive_data(await self.stream.receive())
        return event

    async def send(self, event: h11.Event) -> None:
        await self.stream.send(self.state.send(event) or b"")

    def switched(self) -> AnyStream:
        self.stream.unread = self.state.trailing_data[0] + self.stream.unread
        return self.stream

    def start_next_cycle(self) -> bool:
        if reusable := self.state.our_state is h11.DONE and self.state.their_state is h11.DONE:
            self.state.start_next_cycle()
        return reusable


class Exchanges:
    """The requests of one connection. `dial` gives a new stream to the origin, and closes the last."""

    def __init__(
        self,
        guest: Guest,
        stream: AnyStream,
        site: Site,
        flow: Flow,
        dial: Callable[[], Awaitable[Stream]],
        describe: Callable[[], Event],
        *,
        to_proxy: bool,
    ) -> None:
        self._guest = guest
        self._client = _Peer(stream, h11.SERVER)
        self._site = site
        self._flow = flow
        self._dial = dial
        self._describe = describe
        self._to_proxy = to_proxy
        self._origin: tuple[Stream, _Peer] | None = None
        self._needles: set[bytes] = set()
        self._references: set[str] = set()
        self._masked_for = 0
        self._status: int | None = None
        self._sent = self._received = 0

    async def _origin_peer(self) -> _Peer:
        # What an idle origin sends is its farewell, or a reply that nobody asked for.
        if self._origin and not self._origin[0].has_news() and not self._origin[1].state.trailing_data[0]:
            return self._origin[1]
        raw = await self._dial()
        outside, site = self._guest.outside, self._site
        stream = await outside.secure(raw, site.host, HANDSHAKE_SECONDS) if site.tls else raw
        self._origin = raw, _Peer(stream, h11.CLIENT)
        return self._origin[1]

    async def _upload(self, origin: _Peer, whole: asyncio.Event, deadline: asyncio.Timeout) -> None:
        try:
            while isinstance(event := await self._client.next(), h11.Data):
                self._sent += len(event.data)
                await origin.send(event)
            await origin.send(h11.EndOfMessage())  # trailers could name a host, or a credential's header
            whole.set()
            if self._client.state.trailing_data[0]:  # to read on would pile up pipelined requests
                return
            self._client.state.receive_data(data := await self._client.stream.receive())
            if data:
                return
        except (OSError, h11.ProtocolError):
            pass  # if it is the origin that has stopped listening, its reply may be on the way
        received = None
        while received != (received := self._received):  # for as long as the reply keeps coming
            await asyncio.sleep(_SECONDS_AFTER_END)
        deadline.reschedule(0)

    async def _download(self, origin: _Peer, request: h11.Request, outgoing: Outgoing) -> None:
        mask = Mask(self._needles)
        while isinstance(head := await origin.next(), h11.InformationalResponse | h11.Response):
            if isinstance(head, h11.Response):
                messages.check_maskable(head, request, outgoing)
            elif request.http_version == b"1.0":
                continue
            headers, reason = messages.masked_headers(head, mask), mask.whole(head.reason)
            self._status = head.status_code
            await self._client.send(type(head)(status_code=head.status_code, headers=headers, reason=reason))
            if head.status_code == 101:
                return
            if isinstance(head, h11.Response):
                break
        else:
            raise ConnectionResetError("the origin hung up")
        while isinstance(event := await origin.next(), h11.Data):
            self._received += len(event.data)
            step = _MASKED_BYTES_PER_TURN if self._needles else len(event.data)
            for start in range(0, len(event.data), step):
                if start:
                    await self._guest.turns.take()
                if data := mask.feed(event.data[start : start + step]):
                    await self._client.send(h11.Data(data))
        if data := mask.finish():
            await self._client.send(h11.Data(data))
        assert isinstance(event, h11.EndOfMessage)
        trailers = messages.masked_headers(event, mask) if request.http_version != b"1.0" else []
        await self._client.send(h11.EndOfMessage(headers=trailers))

    def _prepare(self, request: h11.Request) -> Outgoing:
        charter, site = self._guest.charter, self._site
        rules = credentials.rules_at(charter.rules.policy, site.host, site.port) if site.tls else []
        if self._masked_for != self._guest.charters:
            # A rotated secret's earlier value stays masked. Another secret's does not: next to a secret of
            # the operator's, it could be a guess that shows itself right by being masked.
            references = {binding.reference_id for rule in rules for binding in rule.bindings}
            earlier = self._needles if references == self._references else set()
            self._needles = earlier | messages.needles(rules, charter.secrets)
            self._masked_for, self._references = self._guest.charters, references
        return messages.prepare(request, site, rules, charter.secrets)

    async def _clear(self, request: h11.Request, target: str, approved: set[Subject]) -> Verdict | None:
        """Raises Refused. Gives the verdict on a request that the policy asks about."""
        if not self._guest.rules.policy.ask:
            return None
        (path, _, query), methods = target.partition("?"), messages.methods(request)

        def judge() -> tuple[Verdict, Subject] | None:
            return asking.judge_request(self._guest.rules, self._flow, methods, path, approved)

        if (first := judge()) is None:
            return None
        if (
            len(target) + len(first[1].method or "") > limits.PATH_PREFIX_BYTES
        ):  # nobody could be shown it all
            raise Refused(Verdict(Reason.INVALID_REQUEST, first[0].rule))
        usual = Verdict(Reason.DEFAULT_ALLOW)
        verdict = await self._guest.settle(first[1], query or None, lambda: (judge() or [usual])[0], approved)
        if not verdict.allowed:
            raise Refused(verdict)
        return None if verdict is usual else verdict

    async def _pass_on(self, request: h11.Request, outgoing: Outgoing, origin: _Peer) -> bool:
        """Whether the whole request has gone out."""
        target, headers = outgoing.target, outgoing.headers
        if self._to_proxy:
            target = f"http://{self._site.host}:{self._site.port}{target.removeprefix('*')}"
            headers = headers + self._guest.outside.proxy_headers
        whole = asyncio.Event()
        fault: Exception | None = None  # before Python 3.11.4, what `except*` raises is wrapped in a group
        try:
            await origin.send(h11.Request(method=request.method, target=target, headers=headers))
            async with asyncio.timeout(None) as deadline, asyncio.TaskGroup() as tasks:
                upload = tasks.create_task(self._upload(origin, whole, deadline))
                await self._download(origin, request, outgoing)
                with suppress(TimeoutError):  # a quick origin answers before the request's end has been read
                    async with asyncio.timeout(_SECONDS_FOR_THE_REST):
                        await whole.wait()
                upload.cancel()
        except* Refused as refusals:
            fault = refusals.exceptions[0]
        except* (OSError, h11.ProtocolError):
            # Their texts quote what the origin sent, which may be the secret.
            fault = fault or Unreachable("the exchange broke off, or the reply was not valid HTTP")
        if fault:
            raise fault
        return whole.is_set()

    async def _exchange(self, request: h11.Request) -> bool:
        """Whether the connection goes on."""
        self._status, self._sent, self._received = None, 0, 0
        changes: dict[str, Any] = {
            "time": times.now(),
            "method": request.method[:32].decode(),
            "path": request.target.partition(b"?")[0][:_SHOWN_PATH].decode("latin-1"),
        }
        with_body = request.method != b"HEAD"
        try:
            approved: set[Subject] = set()
            while True:
                outgoing = self._prepare(request)  # a refusal needs no origin
                verdict = await self._clear(request, outgoing.target, approved)
                origin = await self._origin_peer()
                if self._masked_for == self._guest.charters:  # the rules and secrets of this moment count
                    break
            changes |= vars(verdict) if verdict else {}
            changes["credential_rules"] = outgoing.rule_ids
            whole = await self._pass_on(request, outgoing, origin)
        except Refused as refusal:
            changes |= vars(refusal.verdict)
            reply = messages.refusal(refusal.verdict, self._site.host, with_body=with_body)
        except Unreachable as error:
            changes["error"] = str(error)
            reply = messages.failure(str(error), self._site.host, with_body=with_body)
        else:
            if not origin.start_next_cycle() and self._status != 101:
                self._origin = None
            return whole and len(self._needles) <= _MOST_NEEDLES and self._client.start_next_cycle()
        finally:
            changes |= {"status": self._status, "bytes_sent": self._sent, "bytes_received": self._received}
            self._guest.record(replace(self._describe(), kind=EventKind.REQUEST, **changes))
        if self._client.state.our_state is not h11.SEND_RESPONSE:
            raise ConnectionAbortedError("a reply broke off")
        await self._client.stream.send(reply)
        return False

    async def serve(self) -> None:
        try:
            while isinstance(request := await within(_IDLE_SECONDS, self._client.next()), h11.Request):
                if not await self._exchange(request):
                    break
        except h11.RemoteProtocolError:
            verdict = Verdict(Reason.INVALID_REQUEST)
            self._guest.record(
                replace(self._describe(), time=times.now(), kind=EventKind.REQUEST, **vars(verdict))
            )
            await self._client.stream.send(messages.refusal(verdict, self._site.host))
        if self._origin and self._client.state.our_state is h11.SWITCHED_PROTOCOL:
            await streams.relay(self._client.switched(), self._origin[1].switched())
        else:
            await streams.part(self._client.stream)
