"""Look-ups at a stand-in resolver on loopback, and what is remembered of them."""

import asyncio
from contextlib import closing
from ipaddress import IPv4Address
from types import SimpleNamespace

import dns.message
import dns.rrset
import pytest
from dns.rcode import Rcode

from spacebox.gateway import resolver
from spacebox.gateway.resolver import Answers, Resolution, Resolver
from spacebox.host.values import Address

NAME = "api.shop.test"
ONE, TWO = IPv4Address("198.51.100.1"), IPv4Address("198.51.100.2")


class StandIn(asyncio.DatagramProtocol):
    """Gives the same records, each as `name ttl type data`, to every query."""

    def __init__(self, records, code):
        self.records, self.code, self.asked = records, code, []

    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, data, peer):
        query = dns.message.from_wire(data)
        self.asked.append(query.question[0].to_text())
        reply = dns.message.make_response(query)
        reply.set_rcode(self.code)
        for name, ttl, kind, content in map(str.split, self.records):
            reply.answer.append(dns.rrset.from_text(f"{name}.", int(ttl), "IN", kind, content))
        self.transport.sendto(reply.to_wire(), peer)


@pytest.fixture(autouse=True)
def hosts_file(tmp_path, monkeypatch):
    monkeypatch.setattr(resolver, "_HOSTS", str(tmp_path / "hosts"))
    return tmp_path / "hosts"


def resolve(*records, code=Rcode.NOERROR, after_start=lambda: None):
    async def run():
        loop, stand_in = asyncio.get_running_loop(), StandIn(records, code)
        transport, _ = await loop.create_datagram_endpoint(lambda: stand_in, ("127.0.0.1", 0))
        with closing(transport):
            upstream = Resolver([Address(*transport.get_extra_info("sockname"))])
            after_start()
            return await upstream.resolve(NAME, search=False), set(stand_in.asked)

    return asyncio.run(run())


def test_the_operators_server_is_asked_for_the_name_and_nothing_else():
    found, asked = resolve(f"{NAME} 30 A {ONE}", f"{NAME} 30 A {TWO}")
    assert (sorted(found.addresses), found.ttl, found.error) == ([ONE, TWO], 30, None)
    assert asked == {f"{NAME}. IN A"}


def test_a_chain_of_eight_aliases_is_followed_and_lives_as_long_as_its_shortest_link():
    links = [f"n{number}.test {20 + number} CNAME n{number + 1}.test." for number in range(1, 8)]
    found, _ = resolve(f"n8.test 50 A {ONE}", *links, f"{NAME} 50 CNAME n1.test.")
    assert found == Resolution((ONE,), 21)


def test_a_record_that_the_question_does_not_lead_to_is_ignored():
    stray = f"other.test 30 A {TWO}", "another.test 30 CNAME other.test."
    assert resolve(*stray)[0].addresses == ()
    assert resolve(*stray, f"{NAME} 30 CNAME edge.test.", f"edge.test 30 A {ONE}")[0].addresses == (ONE,)


def test_a_loop_of_aliases_is_a_failure():
    found, _ = resolve(f"{NAME} 30 CNAME edge.test.", f"edge.test 30 CNAME {NAME}.")
    assert found.error and found.exists and not found.addresses


@pytest.mark.parametrize("code", [Rcode.NXDOMAIN, Rcode.SERVFAIL, Rcode.REFUSED])
def test_a_missing_name_is_told_from_a_failing_server(code):
    found, _ = resolve(code=code)
    assert found.error and (found.addresses, found.exists) == ((), code != Rcode.NXDOMAIN)


def test_an_answer_is_cut_to_a_minute_and_to_what_fits_a_datagram_with_the_longest_name():
    found, _ = resolve(*(f"{NAME} 86400 A {ONE + number}" for number in range(25)))
    assert found.ttl == 60
    assert 0 < len(found.addresses) <= (512 - 12 - 255 - 4) // 16


def test_a_server_cannot_hand_out_an_address_that_the_gateway_keeps_for_itself():
    (reserved,) = resolver.stand_in("other.test").addresses
    assert resolve(f"{NAME} 30 A {reserved}", f"{NAME} 30 A {ONE}")[0].addresses == (ONE,)


def test_the_hosts_own_hosts_file_comes_first_and_is_followed_as_it_changes(hosts_file):
    text = f"\n# {ONE} {NAME}\n{ONE} other.test # {NAME}\n2001:db8::1 {NAME}\n{TWO}\tapi API.shop.test\n"
    found, asked = resolve(f"{NAME} 30 A {ONE}", after_start=lambda: hosts_file.write_text(text))
    assert (found.addresses, asked) == ((TWO,), set())


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(resolver, "time", clock)
    return clock


def test_an_answer_is_given_again_for_what_is_left_of_its_time(clock):
    answers = Answers()
    answers.add(NAME, Resolution((ONE,), 30))
    clock.now += 20
    assert (answers.fresh(NAME), answers.fresh("other.test")) == (Resolution((ONE,), 10), None)
    clock.now += 10
    assert answers.fresh(NAME) is None


def test_an_answer_vouches_for_its_address_for_at_least_a_minute_and_not_for_ever(clock):
    answers = Answers()
    answers.add(NAME, Resolution((ONE,), 0))
    clock.now += 59
    answers.add(NAME, Resolution((TWO,), 0))
    assert (answers.names(ONE), answers.names(TWO), answers.addresses(NAME)) == ((NAME,), (NAME,), (TWO,))
    clock.now += 3600
    assert answers.names(ONE) == answers.names(TWO) == ()


def test_an_address_keeps_its_32_latest_names(clock):
    answers, names = Answers(), [f"n{number}.test" for number in range(33)]
    for name in (*names[:32], names[0], names[32]):
        answers.add(name, Resolution((ONE,), 30))
    assert answers.names(ONE) == (*names[2:32], names[0], names[32])


def test_a_stand_in_address_has_one_name_even_if_two_hash_alike(clock):
    answers, shared = Answers(), resolver.stand_in("first.test")
    for name in ("first.test", "second.test"):
        answers.add(name, shared)
    assert answers.names(shared.addresses[0]) == ("second.test",)


def test_a_sandbox_keeps_its_4096_latest_pairs(clock):
    answers = Answers()
    for number in range(4100):
        answers.add(f"n{number}.test", Resolution((ONE + number,), 30))
    assert [number for number in range(4100) if not answers.names(ONE + number)] == [0, 1, 2, 3]
    assert answers.fresh("n0.test") is None and answers.fresh("n4099.test")
