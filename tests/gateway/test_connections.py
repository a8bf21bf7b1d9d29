"""Whole connections through the gateway, over socket pairs, to an origin that only listens and answers."""

import asyncio
import re
import socket
from contextlib import suppress
from ipaddress import IPv4Address
from itertools import pairwise

import pytest
from harness.egress import policy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spacebox.gateway import guests, http
from spacebox.gateway.connections import Connection
from spacebox.gateway.guests import Guest
from spacebox.gateway.journal import Journal
from spacebox.gateway.outside import Outside
from spacebox.gateway.resolver import Resolution
from spacebox.gateway.streams import Stream, Turns
from spacebox.host import settings as host_settings
from spacebox.model.egress.documents import read_policy
from spacebox.model.egress.verdict import Rules, judge
from spacebox.wire.gateway import Charter

NAME, ADDRESS = "origin.test", IPv4Address("203.0.113.10")
OK = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"


def request(host=NAME, target="/"):
    return f"GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()


class Scene(Outside):
    """An outside whose every socket leads to `answer`, which gets each head that arrives."""

    def __init__(self, document, **texts):
        super().__init__(host_settings.parse({"home": "/nowhere", "cache": "/nowhere", **texts}), "")
        self.guest = Guest(Charter("sbx", Rules(read_policy(document)), {}, None), self, Journal())
        self.guest.answers.add(NAME, Resolution((ADDRESS,), 60))
        self.heads = []

    def is_own(self, address):
        return False

    async def answer(self, head, writer):
        writer.write(OK)

    async def _listen(self, sock):
        reader, writer = await asyncio.open_connection(sock=sock)
        with suppress(asyncio.IncompleteReadError, OSError):
            while True:
                self.heads.append(await reader.readuntil(b"\r\n\r\n"))
                await self.answer(self.heads[-1], writer)
        writer.close()

    async def _open(self, family, address, like):
        ours, theirs = socket.socketpair()
        self._tasks.create_task(self._listen(theirs))
        return Stream(ours, like.turns, roomy=True)

    def converse(self, *pieces):
        """Sends them, ends its side, and gives the statuses and all that came back."""

        async def send(writer):
            with suppress(OSError):
                for piece in pieces:
                    writer.write(piece)
                    await writer.drain()
                    await asyncio.sleep(0)
                writer.write_eof()

        async def run():
            ours, theirs = socket.socketpair()
            self.stream, heard = Stream(theirs, self.guest.turns, roomy=True), b""
            async with asyncio.TaskGroup() as self._tasks:
                self._tasks.create_task(Connection(self.guest, self.stream, ADDRESS, 80).serve())
                reader, writer = await asyncio.open_connection(sock=ours)
                self._tasks.create_task(send(writer))
                with suppress(OSError):
                    while more := await reader.read(1 << 16):
                        heard += more
            writer.close()
            return list(map(int, re.findall(rb"HTTP/1.1 (\d+)", heard))), heard

        return asyncio.run(run())


@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from([NAME, NAME, "Origin.Test:80", "neighbour.test", f"{NAME}:81"]), max_size=5),
    st.sets(st.integers(0, 250), max_size=8),
)
def test_however_requests_are_cut_they_pass_up_to_the_first_that_names_another_host(hosts, cuts):
    scene, data = Scene(policy(NAME)), b"".join(map(request, [NAME, *hosts]))
    good = next((at for at, host in enumerate(hosts) if host in ("neighbour.test", f"{NAME}:81")), len(hosts))
    statuses, _ = scene.converse(*(data[start:end] for start, end in pairwise([0, *sorted(cuts), None])))
    assert statuses == [200] * (1 + good) + [403] * (good < len(hosts))
    assert scene.heads == list(map(request, [NAME, *hosts[:good]]))


def test_a_denied_name_is_not_reached_over_a_connection_that_its_address_admits():
    document = {"default_action": "deny", "allow": [{"ip": str(ADDRESS)}], "deny": [{"domain": "bad.test"}]}
    scene = Scene({"egress": document})
    assert (scene.converse(request(), request("bad.test"))[0], scene.heads) == ([200, 403], [request()])


def test_a_stand_in_address_that_the_guest_was_not_given_meets_the_guardrail():
    guest = Scene(policy(default="allow")).guest
    assert judge(guest.rules, guest.flow(IPv4Address("240.1.2.3"), 22)).reason == "platform_guardrail"


def test_pipelined_requests_wait_in_the_guest_and_not_in_the_gateway():
    scene, taken = Scene(policy(NAME)), []

    async def answer(_, writer):
        taken.append(scene.stream.received)
        writer.write(OK if len(taken) < 50 else b"no more\r\n\r\n")

    scene.answer = answer
    statuses, _ = scene.converse(request() * 200_000)
    assert statuses == [200] * 49 + [502]
    assert max(taken) <= 512 * 1024


@pytest.mark.parametrize(
    ("document", "host", "first_line"),
    [
        (policy(NAME), NAME, f"GET http://{NAME}:80/ HTTP/1.1"),
        (policy(str(ADDRESS)), str(ADDRESS), f"GET http://{ADDRESS}:80/ HTTP/1.1"),
        (policy(str(ADDRESS)), "elsewhere.test", f"CONNECT {NAME}:80 HTTP/1.1"),
        (policy(default="allow"), "inside.test", f"CONNECT {NAME}:80 HTTP/1.1"),
    ],
)
def test_a_proxy_that_takes_names_is_never_given_one_that_was_not_judged(document, host, first_line):
    scene = Scene(document, upstream_proxy="192.0.2.1:3128", upstream_proxy_by_name="true")
    assert scene.converse(request(host))[0] == [200]
    assert scene.heads[0].splitlines()[0].decode() == first_line


def test_a_guest_that_has_ended_its_side_gets_a_reply_for_as_long_as_that_keeps_coming(monkeypatch):
    scene, sleep, looked = Scene(policy(NAME)), asyncio.sleep, asyncio.Queue()

    async def tick(seconds):
        """Time passes once for each byte of the reply, and then once more."""
        if seconds != http._SECONDS_AFTER_END:
            return await sleep(seconds)
        if (before := scene.stream.sent) < len(head) + 5:
            looked.put_nowait(None)
            while scene.stream.sent <= max(before, len(head)):
                await sleep(0)
        return await sleep(0)

    async def answer(_, writer):
        writer.write(head)
        for _ in range(5):
            await looked.get()
            writer.write(b"x")

    head, scene.answer = b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", answer
    monkeypatch.setattr(asyncio, "sleep", tick)
    assert scene.converse(request())[1] == head + b"xxxxx"


def test_past_its_burst_a_sandbox_waits_for_each_new_connection(monkeypatch):
    guest, waits = Scene(policy()).guest, []

    async def wait(seconds):
        waits.append(round(seconds * guests.DIALS_PER_SECOND))

    async def dial():
        for _ in range(guests.DIALS_AT_ONCE + 3):
            await guest.await_dial()

    monkeypatch.setattr(asyncio, "sleep", wait)
    monkeypatch.setattr(guests, "time", type("Clock", (), {"monotonic": lambda: 100.0}))
    asyncio.run(dial())
    assert list(filter(None, waits)) == [1, 2, 3]


def test_connections_that_wake_together_let_another_sandbox_go_between_them():
    order, many, one = [], Turns(), Turns()

    async def receive(name, sock, turns):
        await Stream(sock, turns, roomy=False).receive()
        order.append(name)

    async def run():
        pairs = [socket.socketpair() for _ in range(21)]
        async with asyncio.TaskGroup() as tasks:
            for (ours, _), name in zip(pairs, ["many"] * 20 + ["one"], strict=True):
                tasks.create_task(receive(name, ours, many if name == "many" else one))
            for _ in range(100):  # until all wait for their sockets
                await asyncio.sleep(0)
            for _, theirs in pairs:
                theirs.send(b"x")
        for pair in pairs:
            for sock in pair:
                sock.close()

    asyncio.run(run())
    assert order.index("one") <= 1
