"""The parts of the translation that need no server."""

import asyncio
import gzip
from ipaddress import ip_address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spacebox.api.e2b import bodies, networks
from spacebox.api.e2b.processes import whole_characters
from spacebox.host.settings import Settings
from spacebox.model.egress.policy import Ask, Destination, Kind, Policy
from spacebox.model.egress.verdict import Flow, Rules, judge
from spacebox.model.errors import SpaceError

OPEN = networks.usual(Settings())
RANGES = st.lists(st.builds("203.0.113.{}/{}".format, st.integers(0, 255), st.integers(24, 32)), max_size=4)


def allows(policy, address):
    return judge(Rules(policy), Flow(ip_address(address), 443)).allowed


@given(RANGES, RANGES, st.integers(0, 255))
def test_an_allow_beats_a_deny(allow, deny, host):
    def has(ranges):
        return any(
            int(text.split(".")[3].split("/")[0]) ^ host < 2 ** (32 - int(text[-2:])) for text in ranges
        )

    policy = networks.reach(networks.Outward(allowOut=allow, denyOut=deny), None, OPEN)
    assert allows(policy, f"203.0.113.{host}") == (has(allow) or not has(deny))


@pytest.mark.parametrize("address", ["169.254.169.254", "127.0.0.1", "10.0.0.1"])
def test_no_allow_beats_the_platform(address):
    assert not allows(networks.reach(networks.Outward(allowOut=[address, "0.0.0.0/0"]), True, OPEN), address)


def test_the_operator_can_make_the_default_deny():
    closed = Settings(e2b_internet=False)
    asked = networks.reach(networks.Outward(allowOut=["203.0.113.1"]), True, networks.usual(closed))
    assert [allows(networks.usual(each), "203.0.113.1") for each in (Settings(), closed)] == [True, False]
    assert [allows(asked, each) for each in ("203.0.113.1", "203.0.113.2")] == [True, False]


def test_a_restriction_does_not_open_what_the_template_has_closed():
    own = Policy(allow=(Destination(Kind.CIDR, "203.0.113.0/24"),))
    policy = networks.reach(networks.Outward(denyOut=["203.0.113.1"]), True, own)
    assert [allows(policy, each) for each in ("203.0.113.1", "203.0.113.2", "198.51.100.9")] == [
        False,
        True,
        False,
    ]


@given(st.text(), st.integers(0, 40))
def test_output_is_cut_between_characters(text, size):
    data = text.encode()[:size]
    assert data[: whole_characters(data)].decode() == data.decode(errors="ignore")


async def pieces(data, size):
    for start in range(0, len(data), size):
        yield data[start : start + size]


async def joined(chunks):
    return b"".join([chunk async for chunk in chunks])


async def parts_of(data, size):
    body, found = bodies.Multipart(pieces(data, size), b"edge"), []
    while part := await body.next_part():
        found.append((part[b"filename"], await joined(body.content())))
    return found


@given(
    st.lists(st.lists(st.sampled_from([b"\r\n", b"--", b"edg", b"x"])).map(b"".join), max_size=3),
    st.integers(1, 99),
)
def test_parts_come_out_whole_however_the_body_is_cut(contents, size):
    head = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a/%22b;c"\r\n\r\n'
    data = b"".join(head + each + b"\r\n" for each in contents) + b"--edge--\r\n"
    assert asyncio.run(parts_of(data, size)) == [(b'a/"b;c', each) for each in contents]
    with pytest.raises(SpaceError, match="cut off"):
        asyncio.run(parts_of(data[:-4], size))


@pytest.mark.parametrize("size", [1, 100, 10**6])
def test_gzip_is_unpacked_in_bounded_pieces_and_must_be_whole(size):
    async def sizes(data):
        return [len(piece) async for piece in bodies.gunzipped(pieces(data, size))]

    data = gzip.compress(bytes(2**20)) * 2
    found = asyncio.run(sizes(data))
    assert (sum(found), max(found) <= 2**18) == (2**21, True)
    with pytest.raises(SpaceError, match="cut off"):
        asyncio.run(sizes(data[:-1]))


def test_denying_all_keeps_the_templates_own_denies_and_asks():
    denied, asked = Destination(Kind.CIDR, "203.0.113.1/32"), Ask(Destination(Kind.DOMAIN, "origin.test"))
    outward = networks.Outward(denyOut=["0.0.0.0/0"], allowOut=["203.0.113.0/24"])
    policy = networks.reach(outward, True, own := Policy(deny=(denied,), ask=(asked,)))
    assert ([allows(policy, f"203.0.113.{each}") for each in (1, 2)], policy.ask) == ([False, True], own.ask)
    assert networks.reach(networks.Outward(), False, own).ask == ()
