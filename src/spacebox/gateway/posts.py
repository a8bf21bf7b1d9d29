"""Delivers webhooks' messages. The gateway does it, since it has no privilege, and the rules on addresses."""

import asyncio
import re
from ipaddress import IPv4Address

import h11

import spacebox
from spacebox.gateway.outside import Outside, Unreachable, is_probe
from spacebox.gateway.streams import AnyStream, Share, Stream, Turns
from spacebox.host.settings import Settings
from spacebox.model import limits
from spacebox.model.egress import addresses
from spacebox.model.egress.policy import Policy, ranges
from spacebox.model.egress.verdict import Flow, Rules, judge_post
from spacebox.model.webhooks import Endpoint
from spacebox.wire.gateway import Post, Posted

_ADDRESSES = 3


async def _exchange(stream: AnyStream, post: Post) -> int:
    """Of the reply, only the status is read. A redirect is not followed."""
    endpoint, body, state = post.endpoint, post.body.encode(), h11.Connection(h11.CLIENT, limits.HEADER_BYTES)
    usual = endpoint.port == (443 if endpoint.tls else 80)
    headers = {
        "host": endpoint.host if usual else f"{endpoint.host}:{endpoint.port}",
        "user-agent": f"spacebox/{spacebox.__version__}",
        "content-type": "application/json",
        "content-length": str(len(body)),
        "connection": "close",
    }
    head = h11.Request(method="POST", target=endpoint.target, headers=list((post.headers | headers).items()))
    await stream.send(state.send(head) + body)
    while not isinstance(event := state.next_event(), h11.Response):
        if event is h11.NEED_DATA:
            state.receive_data(await stream.receive())
        elif not isinstance(event, h11.InformationalResponse):
            raise ConnectionResetError
        await stream.turns.take()
    return event.status_code


class Posts:
    def __init__(self, settings: Settings, outside: Outside) -> None:
        self._outside = outside
        self._rules = Rules(
            Policy(allow_by_default=True),
            ranges(settings.egress_private_ranges),
            ranges(settings.egress_refused_ranges),
        )
        self._trusted = ranges(settings.webhook_ranges)
        self._share = Share(Turns(), roomy=False)

    async def _flows(self, endpoint: Endpoint) -> list[Flow]:
        outside, host, port = self._outside, endpoint.host, endpoint.port
        if isinstance(literal := addresses.literal(host), IPv4Address):
            return [Flow(literal, port, own=outside.is_own(literal))]
        found = () if is_probe(host) else (await outside.resolver.resolve(host, search=False)).addresses
        if not found and (is_probe(host) or not outside.proxy_resolves):
            raise Unreachable("the name does not resolve")
        flows = [Flow(each, port, host, (host,), outside.is_own(each)) for each in found]
        return flows or [Flow(None, port, host, (host,))]

    async def _dial(self, endpoint: Endpoint) -> Stream:
        fault = None
        for flow in (await self._flows(endpoint))[:_ADDRESSES]:
            try:
                if not (verdict := judge_post(self._rules, flow, self._trusted)).allowed:
                    raise Unreachable(f"{verdict.reason}: the address is closed; see SPACE_WEBHOOK_RANGES")
                return await self._outside.dial(flow, self._share, limits.WEBHOOK_SECONDS / _ADDRESSES)
            except Unreachable as error:
                fault = fault or error
        raise fault or AssertionError

    async def deliver(self, post: Post) -> Posted:
        endpoint = post.endpoint
        try:
            async with asyncio.timeout(seconds := limits.WEBHOOK_SECONDS):
                raw = await self._dial(endpoint)
                try:
                    stream = await self._outside.secure(raw, endpoint.host, seconds) if endpoint.tls else raw
                    return Posted(await _exchange(stream, post))
                finally:
                    raw.close()
        except Unreachable as error:
            return Posted(error=re.sub(r"[^ -~]", "?", str(error))[:1000])
        except TimeoutError:
            return Posted(error=f"no answer came within {limits.WEBHOOK_SECONDS} s")
        except (OSError, h11.ProtocolError):
            return Posted(error="the exchange broke off, or the reply was not valid HTTP")
