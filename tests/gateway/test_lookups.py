"""A guest's DNS queries, with an outside that exists only in memory."""

import asyncio
from ipaddress import IPv4Address
from types import SimpleNamespace

import dns.flags
import dns.message
import pytest
from dns.rcode import Rcode
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spacebox.gateway.guests import MOST_LOOKUPS, Guest
from spacebox.gateway.journal import Journal
from spacebox.gateway.lookups import Lookups
from spacebox.gateway.resolver import Resolution
from spacebox.gateway.streams import Turns
from spacebox.model.egress import documents
from spacebox.model.egress.verdict import Rules, judge
from spacebox.wire.gateway import Charter

NAME, PUBLIC, OWN, DENIED = "api.shop.test", "198.51.100.1", "198.51.100.2", "198.51.100.9"
ALLOW = [{"domain": NAME}, {"wildcard_domain": "*.cdn.test"}]
DENY = [{"domain": "bad.cdn.test"}, {"ip": DENIED}]


def charter(default="deny", allow=ALLOW):
    policy = documents.read_policy({"egress": {"default_action": default, "allow": allow, "deny": DENY}})
    return Charter("sbx", Rules(policy), {}, None)


def found(*addresses):
    return Resolution(tuple(map(IPv4Address, addresses)), 60)


def query(name=NAME, kind="A", **options):
    return dns.message.make_query(name, kind, id=7, **options)


class Scene:
    """A guest, and the resolver that stands upstream of it."""

    def __init__(self, resolution=None, default="deny"):
        self.resolution, self.asked = resolution or found(PUBLIC), []
        outside = SimpleNamespace(resolver=self, proxy_resolves=False, is_own=IPv4Address(OWN).__eq__)
        self.guest = Guest(charter(default), outside, Journal())
        self.lookups = Lookups(self.guest)

    async def resolve(self, name, *, search):
        assert not search, "a tenant's name must not be tried in the host's search domains"
        self.asked.append(name)
        await asyncio.sleep(0)
        return self.resolution

    def send(self, data):
        return asyncio.run(self.lookups.answer(data))

    def ask(self, *arguments, **options):
        question = query(*arguments, **options)
        reply = dns.message.from_wire(self.send(question.to_wire()))
        assert question.is_response(reply)
        return reply.rcode(), [record.address for rrset in reply.answer for record in rrset]

    def events(self):
        events = self.guest.journal.batch(None).sandboxes["sbx"].events
        return [(event.kind, event.host, event.address, event.reason) for event in events]


@pytest.mark.parametrize(("name", "default"), [(NAME, "deny"), ("a.b.cdn.test", "deny"), ("a.test", "allow")])
def test_an_allowed_name_is_answered_and_recorded_with_no_entry_for_a_resolver(name, default):
    scene = Scene(default=default)
    assert scene.ask(name) == (Rcode.NOERROR, [PUBLIC])
    assert scene.events() == [
        ("lookup", name, PUBLIC, "allowed_name" if default == "deny" else "default_allow")
    ]


def test_an_answer_is_what_admits_a_flow_by_name_and_only_for_the_sandbox_that_asked():
    def admits(guest):
        return judge(guest.rules, guest.flow(IPv4Address(PUBLIC), 443, NAME)).allowed

    scene = Scene()
    neighbour = Guest(charter(), scene.guest.outside, scene.guest.journal)
    assert not admits(scene.guest)
    scene.ask()
    assert admits(scene.guest) and not admits(neighbour)


@pytest.mark.parametrize(
    ("name", "default", "reason"),
    [
        *((name, "deny", "default_deny") for name in ("other.test", "cdn.test", f"data.{NAME}")),
        *(("bad.cdn.test", default, "explicit_deny") for default in ("deny", "allow")),
    ],
)
def test_a_name_that_is_not_allowed_is_refused_recorded_and_never_sent_upstream(name, default, reason):
    scene = Scene(default=default)
    assert [scene.ask(name, kind) for kind in ("A", "AAAA", "TXT")] == [(Rcode.REFUSED, [])] * 3
    assert scene.asked == []
    assert set(scene.events()) == {("lookup", name, None, each) for each in (reason, "unsupported_query")}


@pytest.mark.parametrize(
    "name",
    [
        ".",
        "intranet",
        "api\\.shop.test",
        "a\\000.cdn.test",
        "\\255.cdn.test",
        "a\\ b.cdn.test",
        "198.51.100.1",
    ],
)
def test_a_malformed_name_or_a_single_label_goes_nowhere_even_under_default_allow(name):
    scene = Scene(default="allow")
    assert (scene.ask(name), scene.asked) == ((Rcode.REFUSED, []), [])
    ((_, host, _, reason),) = scene.events()
    assert host.isprintable() and not reason.allows


def test_the_case_of_a_name_comes_back_to_the_guest_and_carries_nothing_upstream():
    scene = Scene()
    assert b"\3aPi\4ShOp\4tESt" in scene.send(query("aPi.ShOp.tESt", use_edns=True).to_wire())
    assert scene.asked == [NAME]


@pytest.mark.parametrize(
    ("kind", "rdclass", "code"),
    [
        ("AAAA", "IN", Rcode.NOERROR),
        *((kind, "IN", Rcode.NOTIMP) for kind in ("TXT", "MX", "SRV", "CNAME", "HTTPS", "ANY", "TYPE65280")),
        ("A", "CH", Rcode.NOTIMP),
    ],
)
def test_only_a_query_for_ipv4_addresses_goes_upstream(kind, rdclass, code):
    scene = Scene()
    assert (scene.ask(NAME, kind, rdclass=rdclass), scene.asked) == ((code, []), [])


@pytest.mark.parametrize(
    ("address", "reason"),
    [
        *(("10.0.0.1", "private_address"), (DENIED, "explicit_deny")),
        *(("127.0.0.1", "platform_guardrail"), (OWN, "platform_guardrail")),
    ],
)
def test_an_address_that_cannot_be_reached_is_kept_from_the_guest(address, reason):
    assert Scene(found(address, PUBLIC)).ask() == (Rcode.NOERROR, [PUBLIC])
    scene = Scene(found(address))
    assert scene.ask() == (Rcode.REFUSED, [])
    assert scene.events() == [("lookup", NAME, address, reason)]


@pytest.mark.parametrize(
    ("resolution", "code"),
    [
        (Resolution(exists=False, error="no such name"), Rcode.NXDOMAIN),
        (Resolution(error="no answer"), Rcode.SERVFAIL),
        (Resolution(ttl=60), Rcode.NOERROR),
    ],
)
def test_a_failure_upstream_is_passed_on_and_not_remembered(resolution, code):
    scene = Scene(resolution)
    assert scene.ask() == (code, [])
    scene.resolution = found(PUBLIC)
    assert scene.ask() == (Rcode.NOERROR, [PUBLIC])


def test_a_new_policy_holds_for_a_name_that_is_remembered():
    scene = Scene()
    assert scene.ask() == (Rcode.NOERROR, [PUBLIC])
    scene.guest.replace_charter(charter(allow=[]))
    assert scene.ask() == (Rcode.REFUSED, [])


def test_look_ups_beyond_the_cap_are_refused_until_others_have_ended():
    async def flood():
        questions = (query(f"n{number}.cdn.test").to_wire() for number in range(MOST_LOOKUPS + 5))
        return await asyncio.gather(*map(scene.lookups.answer, questions))

    scene = Scene()
    codes = [dns.message.from_wire(reply).rcode() for reply in asyncio.run(flood())]
    assert codes == [Rcode.NOERROR] * MOST_LOOKUPS + [Rcode.REFUSED] * 5
    assert len(scene.asked) == MOST_LOOKUPS
    assert [reason for *_, reason in scene.events()].count("too_many_lookups") == 5
    assert scene.ask() == (Rcode.NOERROR, [PUBLIC])


WIRE = query().to_wire()


@pytest.mark.parametrize(
    ("data", "code"),
    [
        pytest.param(WIRE[:-1], Rcode.FORMERR, id="cut short"),
        pytest.param(WIRE[:4] + bytes(8), Rcode.FORMERR, id="no question"),
        pytest.param(WIRE[:5] + b"\2" + WIRE[6:] + WIRE[12:], Rcode.FORMERR, id="two questions"),
        pytest.param(WIRE[:12] + b"\xc0\x0c\0\1\0\1", Rcode.FORMERR, id="a name that points at itself"),
        pytest.param(WIRE[:12] + b"\1a" * 130 + WIRE[12:], Rcode.FORMERR, id="a name that is too long"),
        pytest.param(WIRE[:2] + b"\x28" + WIRE[3:], Rcode.NOTIMP, id="an update"),
    ],
)
def test_a_faulty_query_gets_an_error_at_once(data, code):
    scene = Scene()
    reply = dns.message.from_wire(scene.send(data))
    assert (reply.id, reply.rcode(), scene.asked) == (7, code, [])


def test_a_reply_or_a_scrap_gets_no_reply():
    scene = Scene()
    assert [scene.send(data) for data in (b"", WIRE[:11], scene.send(WIRE))] == [None] * 3


@st.composite
def damaged(draw):
    data = bytearray(draw(st.sampled_from([WIRE, query("a.cdn.test", use_edns=True).to_wire(), WIRE[:12]])))
    for _ in range(draw(st.integers(1, 2))):
        start, new = draw(st.integers(0, len(data))), draw(st.binary(min_size=1, max_size=6))
        data[start : start + draw(st.sampled_from([0, len(new), 100]))] = new
    return bytes(data)


@settings(max_examples=80, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(damaged())
def test_any_bytes_get_a_valid_reply_or_none_and_send_only_an_allowed_name_upstream(data):
    scene = Scene()
    reply = scene.send(data)
    assert all(name == NAME or name.endswith(".cdn.test") for name in scene.asked)
    assert (reply is None) == (len(data) < 12 or data[2] >= 0x80)
    if reply:
        message = dns.message.from_wire(reply)
        assert reply[:2] == data[:2] and len(reply) <= 512 and message.flags & dns.flags.QR
        assert bool(message.answer) == bool(scene.asked)


def over_tcp(pieces):
    """The codes of the replies, and the pieces that were never read."""
    pieces, replies = list(pieces), []

    async def receive():
        return pieces.pop(0) if pieces else b""

    async def send(data):
        assert int.from_bytes(data[:2]) == len(data) - 2
        replies.append(dns.message.from_wire(data[2:]).rcode())

    asyncio.run(Scene().lookups.serve_stream(SimpleNamespace(receive=receive, send=send, turns=Turns())))
    return replies, pieces


@pytest.mark.parametrize("size", [1, 2, 33, 34, 1000])
def test_queries_over_tcp_are_answered_in_order_however_they_are_cut(size):
    data = b"".join(query(name).to_wire(prepend_length=True) for name in (NAME, "other.test", NAME))
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    assert over_tcp(pieces) == ([Rcode.NOERROR, Rcode.REFUSED, Rcode.NOERROR], [])


def test_a_query_above_4_kib_ends_the_connection_unread():
    rest = WIRE.ljust(4097, b"\0")
    assert over_tcp([len(rest).to_bytes(2), rest]) == ([], [rest])


def test_a_query_that_no_policy_could_allow_is_recorded_as_that():
    scene = Scene()
    assert scene.ask("_http._tcp.other.test", "SRV") == (Rcode.REFUSED, [])
    assert scene.events() == [("lookup", "_http._tcp.other.test", None, "unsupported_query")]
