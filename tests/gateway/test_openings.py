"""What a connection's first bytes are taken for."""

import ssl
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spacebox.gateway import openings
from spacebox.gateway.openings import Opening
from spacebox.model.egress.verdict import Spoken

bounded = settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))

NAME = "api.shop.test"
NAMED, NAMELESS = Opening(Spoken.TLS, NAME), Opening(Spoken.TLS)
REQUEST = b"POST /a?b=c HTTP/1.1\r\nAccept: */*\r\nHost: api.shop.test:8080\r\nContent-Length: 0\r\n\r\n"


def real_hello(name, version=ssl.TLSVersion.TLSv1_3):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.maximum_version = False, version
    context.set_alpn_protocols(["h2", "http/1.1"])
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


HELLO = real_hello(NAME)


def vector(width, content):
    return len(content).to_bytes(width) + content


def record(content):
    return b"\x16\x03\x01" + vector(2, content)


def server_name(*names, kind=b"\0", tail=b""):
    return b"\0\0" + vector(2, vector(2, b"".join(kind + vector(2, name) for name in names)) + tail)


def message(*extensions, kind=b"\1", tail=b""):
    start = b"\3\3" + bytes(32) + vector(1, b"") + vector(2, b"\x13\x01") + vector(1, b"\0")
    return kind + vector(3, start + vector(2, b"".join(extensions)) + tail)


SNI = server_name(NAME.encode())


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize(("sent", "name"), [(NAME, NAME), ("API.Shop.Test.", NAME), (None, None)])
def test_a_real_client_hello_gives_its_name(version, sent, name):
    assert openings.read(real_hello(sent, version)) == Opening(Spoken.TLS, name)


@pytest.mark.parametrize(
    ("data", "whole"), [(HELLO, NAMED), (REQUEST, Opening(Spoken.HTTP, NAME))], ids=["TLS", "HTTP"]
)
def test_an_opening_cut_at_any_point_waits_for_the_rest_and_names_nothing_without_it(data, whole):
    for cut in range(len(data)):
        assert openings.read(data[:cut]) is None
        assert openings.read(data[:cut], last=True).name is None
    assert openings.read(data) == whole


@bounded
@given(st.sets(st.integers(1, 200), max_size=20))
def test_a_hello_split_over_records_gives_the_same_name(cuts):
    content, borders = HELLO[5:], [0, *sorted(cuts), None]
    records = [record(content[start:end]) for start, end in pairwise(borders)]
    assert openings.read(b"".join(records[:-1])) is None
    assert openings.read(b"".join(records)) == NAMED


def test_early_data_after_a_hello_changes_nothing():
    assert openings.read(HELLO + b"\x14\x03\x03\0\1\1\x17\x03\x03\0\x09part") == NAMED


def test_a_name_inside_another_extension_is_not_the_name():
    decoy = b"\xfe\x0d" + vector(2, server_name(b"other.test"))
    assert openings.read(record(message(decoy, SNI, decoy))) == NAMED
    assert openings.read(record(message(decoy))) == NAMELESS


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(message(SNI, server_name(b"other.test")), id="two extensions"),
        pytest.param(message(server_name(NAME.encode(), b"other.test")), id="two names"),
        pytest.param(message(server_name(NAME.encode(), tail=b"\0\0\6b.test")), id="a name after the list"),
        pytest.param(message(SNI, tail=server_name(b"other.test")), id="a name after the extensions"),
        pytest.param(message(SNI) + message(server_name(b"other.test")), id="two hellos"),
        pytest.param(message(server_name(NAME.encode(), kind=b"\1")), id="another kind of name"),
        pytest.param(message(SNI, kind=b"\2"), id="another kind of message"),
        pytest.param(message(SNI, b"\0\1\0\x09short"), id="an overrun"),
        pytest.param(message(server_name()), id="an empty list"),
        pytest.param(message(server_name(b"other.test\0.shop.test")), id="NUL"),
        pytest.param(message(server_name(b"\xe9.shop.test")), id="not ASCII"),
        pytest.param(message(server_name(b"198.51.100.9")), id="an address"),
    ],
)
def test_a_hello_that_an_origin_might_read_otherwise_names_nothing(content):
    assert openings.read(record(content)) == NAMELESS


def test_a_hello_with_more_than_128_extensions_is_not_read_to_its_end():
    padded = (message(server_name(NAME.encode()), b"\1\1\0\0" * count) for count in (127, 128))
    assert [openings.read(record(each)).name for each in padded] == [NAME, None]


def test_a_hello_that_stalls_after_one_byte_is_still_tls():
    assert openings.read(HELLO[:1], last=True) == Opening(Spoken.TLS)


def test_another_record_in_the_middle_of_a_hello_ends_it():
    content = message(SNI)
    assert openings.read(record(content[:9]) + b"\x15\x03\x03\0\2\1\0" + record(content[9:])) == NAMELESS


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        (b"hOsT:\tAPI.shop.test. \r\n", NAME),
        (b"Host:api.shop.test:\n", NAME),
        (b"X-Host: other.test\r\nX: Host: other.test\r\nHost: api.shop.test\r\n", NAME),
        (b"Host: api.shop.test\r\n\r\nHost: other.test\r\n", NAME),
        (b"", None),
        (b"\r\nHost: api.shop.test\r\n", None),
        (b"Host: api.shop.test\r\nhost: other.test\r\n", None),
        (b"Host: api.shop.test, other.test\r\n", None),
        (b"Host: api.shop.test\rHost: other.test\r\n", None),
        (b"Host: api.shop.test@other.test\r\n", None),
        (b"Host: api.shop.test:80@other.test\r\n", None),
        (b"Host : api.shop.test\r\n", None),
        (b"Host: 198.51.100.9\r\n", None),
        (b"Host: [2001:db8::1]:80\r\n", None),
    ],
)
def test_a_request_names_a_host_by_exactly_one_valid_header_in_its_head(lines, name):
    assert openings.read(b"GET / HTTP/1.1\r\n" + lines + b"\r\n") == Opening(Spoken.HTTP, name)


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"SSH-2.0-OpenSSH_9.2p1 Debian-2+deb12u3\r\n", id="SSH"),
        pytest.param(b"\0\0\0\x08\x04\xd2\x16\x2f", id="PostgreSQL"),
        pytest.param(b"*1\r\n$4\r\nPING\r\n", id="Redis"),
        pytest.param(b"EHLO api.shop.test\r\n", id="SMTP"),
        pytest.param(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", id="HTTP/2"),
    ],
)
def test_another_protocol_is_known_at_once_and_names_nothing(data):
    assert openings.read(data) == Opening(Spoken.OTHER)


@pytest.mark.parametrize(
    ("start", "filler"),
    [
        (b"GET /", b"a"),
        (b"GET / HTTP/1.1\r\nHost: api.shop.test\r\n", b"X: y\r\n"),
        (record(b"\1\xff\xff\xff"), record(bytes(16384))),
        (b"", record(b"")),
    ],
    ids=["a line", "a head", "a hello", "empty records"],
)
def test_an_opening_without_end_is_given_up_at_64_kib(start, filler):
    assert openings.read(start + filler * (65536 // len(filler) + 1)).name is None


@st.composite
def damaged(draw):
    data = bytearray(
        draw(st.sampled_from([record(message(SNI)), REQUEST, b"\x16\x03", b"GET / HTTP/1.1\n", b""]))
    )
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(data)))
        new = draw(st.binary(min_size=1, max_size=8))
        data[start : start + draw(st.sampled_from([0, len(new)]))] = new
    return bytes(data)


@settings(bounded, max_examples=80)
@given(damaged())
def test_any_bytes_give_one_answer_however_they_arrive_and_no_name_that_was_not_sent(data):
    final = openings.read(data, last=True)
    assert final.name is None or final.name.encode() in data.lower()
    assert {openings.read(data[:cut]) for cut in range(len(data) + 1)} <= {None, final}
