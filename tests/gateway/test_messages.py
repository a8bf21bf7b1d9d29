"""What the gateway changes in a request and in its reply, and what it refuses."""

from dataclasses import replace

import h11
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spacebox.gateway import messages
from spacebox.gateway.guests import Refused
from spacebox.gateway.masking import Mask
from spacebox.gateway.messages import Site
from spacebox.model.egress.events import Reason
from spacebox.model.egress.policy import CredentialRule, HeaderBinding, Scheme
from spacebox.model.egress.verdict import Verdict

NAME, SECRET = "api.shop.test", "s3cret-t0ken"
SITE, HOST, SECRETS = Site(NAME, 443, True), f"Host: {NAME}", {"id": SECRET}
RULE = CredentialRule(
    "shop", NAME, 443, "/orders", (HeaderBinding("authorization", "id", Scheme.BEARER),), ()
)
WEBSOCKET = ("Connection: keep-alive, Upgrade", "Upgrade: WebSocket")


def request(start, *lines, version="1.1"):
    connection = h11.Connection(h11.SERVER)
    connection.receive_data("\r\n".join([f"{start} HTTP/{version}", *lines, "", ""]).encode("latin-1"))
    return connection.next_event()


def prepare(start, *lines, site=SITE, secrets=SECRETS, version="1.1"):
    return messages.prepare(request(start, *lines, version=version), site, [RULE], secrets)


def refused(*arguments, **options):
    with pytest.raises(Refused) as refusal:
        prepare(*arguments, **options)
    return refusal.value.verdict.reason


def values(outgoing, name):
    return [value.decode() for each, value in outgoing.headers if each.decode().lower() == name]


def read_reply(data, method="GET"):
    connection = h11.Connection(h11.CLIENT)
    connection.send(h11.Request(method=method, target="/", headers=[("Host", NAME)]))
    connection.receive_data(data)
    head, body = connection.next_event(), b""
    while isinstance(event := connection.next_event(), h11.Data):
        body += event.data
    assert isinstance(event, h11.EndOfMessage) and connection.trailing_data[0] == b""
    return head, body.decode()


def test_a_request_with_no_rule_passes_as_it_was_written():
    lines = ["X-b: 2", HOST, "x-B: 1", "Authorization: own", "Accept-Encoding: gzip", "Range: bytes=0-9"]
    outgoing = prepare("GET /a%2Fb?c", *lines)
    assert [b": ".join(header).decode() for header in outgoing.headers] == lines
    assert (outgoing.target, outgoing.rule_ids) == ("/a%2Fb?c", ())


@pytest.mark.parametrize(
    ("site", "authority"),
    [
        *((SITE, text) for text in (NAME, f"{NAME}:443", "API.Shop.Test.", f"{NAME}:")),
        (Site(NAME, 80, False), NAME),
        (Site(NAME, 8443, True), f"{NAME}:8443"),
        (Site("198.51.100.9", 443, True), "198.51.100.9"),
    ],
)
def test_a_host_that_is_the_connections_own_passes(site, authority):
    assert values(prepare("GET /", f"Host: {authority}", site=site), "host") == [authority]


@pytest.mark.parametrize(
    ("site", "authority"),
    [
        *(
            (SITE, text)
            for text in ("other.test", f"a.{NAME}", f"{NAME}.other.test", f"{NAME}:80", f"{NAME}:0")
        ),
        *((SITE, text) for text in (f"{NAME}@other.test", f"other.test@{NAME}", f"{NAME}, other.test")),
        (Site(NAME, 8443, True), NAME),
        (Site(NAME, 443, False), NAME),
    ],
)
def test_a_host_or_port_other_than_the_connections_is_refused(site, authority):
    assert refused("GET /orders", f"Host: {authority}", site=site) == "authority_mismatch"


@pytest.mark.parametrize(
    "lines", [[], ["Host:"], [f"{HOST}:https"], [f"{HOST}:443:443"], [f"{HOST}:443@a.test"]]
)
def test_a_request_with_no_valid_host_is_refused(lines):
    assert refused("GET /", *lines, version="1.0") == "invalid_authority"


@pytest.mark.parametrize(
    ("target", "path"),
    [(f"https://{NAME}/a?b", "/a?b"), (f"HTTPS://{NAME}:443", "/"), (f"https://{NAME}?b", "/?b")],
)
def test_a_whole_url_goes_on_as_a_path(target, path):
    assert prepare(f"GET {target}", HOST).target == path


def test_a_whole_url_and_the_host_header_must_both_name_the_connection():
    assert refused("GET https://other.test/orders", HOST) == "authority_mismatch"
    assert refused(f"GET https://{NAME}/orders", "Host: other.test") == "authority_mismatch"


@pytest.mark.parametrize(
    "start",
    [
        *(
            "CONNECT other.test:443",
            f"CONNECT {NAME}:443",
            "connect /",
            "GET *",
            "GET orders",
            "GET @other.test/",
        ),
        *(f"GET https://{NAME}@other.test/", f"GET https://{NAME}#@other.test/", "GET ftp://other.test/"),
    ],
)
def test_a_tunnel_or_a_target_that_could_lead_elsewhere_is_refused(start):
    assert refused(start, HOST) == "invalid_request"


def test_options_may_ask_about_the_whole_server():
    assert prepare("OPTIONS *", HOST).target == "*"


@pytest.mark.parametrize(
    "lines",
    [
        ["Content-Length: 4", "Transfer-Encoding: chunked"],
        ["transfer-encoding: Chunked", "content-length: 0"],
        ["Content-Length: 4", "Content-Length: 5"],
        ["Content-Length: +4"],
        ["Transfer-Encoding: chunked", "Transfer-Encoding: identity"],
        ["Transfer-Encoding: xchunked"],
        ["Transfer-Encoding : chunked"],
        ["X: y\rHost: other.test"],
        ["X: y\nHost: other.test"],
        ["Host: other.test"],
        [" other.test"],
    ],
    ids=repr,
)
def test_a_request_that_an_origin_could_frame_or_address_otherwise_is_refused(lines):
    with pytest.raises((Refused, h11.RemoteProtocolError)):
        prepare("POST /orders", HOST, *lines)


def test_headers_for_this_hop_stay_behind_and_cannot_take_others_with_them():
    lines = ["Connection: Host, Content-Length", "Proxy-Authorization: Basic eDp5", "Proxy-Connection: close"]
    outgoing = prepare("POST /", HOST, "Content-Length: 4", *lines)
    assert outgoing.headers == [(b"Host", NAME.encode()), (b"Content-Length", b"4")]
    assert values(prepare("GET /", HOST, "Connection: Close, Authorization"), "connection") == ["close"]


def test_only_a_websocket_upgrade_is_passed_on():
    outgoing = prepare("GET /", HOST, "Connection: Upgrade", "Upgrade: h2c, websocket")
    assert (values(outgoing, "connection"), values(outgoing, "upgrade")) == (["Upgrade"], ["websocket"])
    outgoing = prepare(
        "GET /", HOST, "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AA"
    )
    assert outgoing.headers == [(b"Host", NAME.encode())]


def test_a_secret_replaces_whatever_the_guest_put_in_its_header():
    outgoing = prepare("PUT /orders/7", HOST, "AUTHORIZATION: one", "Authorization: two")
    assert (values(outgoing, "authorization"), outgoing.rule_ids) == ([f"Bearer {SECRET}"], ("shop",))


def test_a_request_with_a_secret_asks_for_an_unencoded_whole_reply():
    lines = [
        "Accept-Encoding: gzip",
        "Range: bytes=0-3",
        "If-Range: x",
        "Request-Range: bytes=0-3",
        "TE: gzip",
    ]
    outgoing = prepare("GET /orders", HOST, *lines)
    assert {name.lower() for name, _ in outgoing.headers} == {b"host", b"authorization", b"accept-encoding"}
    assert values(outgoing, "accept-encoding") == ["identity"]


def test_a_secret_never_goes_over_plain_http():
    outgoing = prepare("GET /orders", f"{HOST}:443", site=Site(NAME, 443, False))
    assert (values(outgoing, "authorization"), outgoing.rule_ids) == ([], ())


def test_a_missing_secret_or_an_upgrade_refuses_only_the_requests_that_match_the_rule():
    assert refused("GET /orders", HOST, secrets={}) == "credential_material_missing"
    assert refused("GET /orders", HOST, *WEBSOCKET) == "credential_upgrade_unsupported"
    assert prepare("GET /chat", HOST, *WEBSOCKET, secrets={}).rule_ids == ()


@settings(max_examples=80, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    st.sampled_from(["GET", "POST", "TRACE"]),
    st.sampled_from(["", "", f"https://{NAME}", "https://other.test"]),
    st.sampled_from(["/orders", "/orders/7?a", "/orders/../a", "/", "@other.test/orders"]),
    st.lists(
        st.sampled_from(
            [
                *(
                    "Host: other.test",
                    "Content-Length: 1",
                    "Transfer-Encoding: chunked",
                    "Authorization: own",
                ),
                *("Connection: authorization", "Range: bytes=1-", " folded", "X: y", *WEBSOCKET),
            ]
        ),
        max_size=3,
    ),
)
def test_what_goes_on_has_one_host_one_framing_and_a_secret_only_by_its_rule(method, origin, path, lines):
    try:
        outgoing = prepare(f"{method} {origin}{path}", HOST, *lines)
    except (Refused, h11.RemoteProtocolError):
        return
    sent = h11.Connection(h11.CLIENT).send(
        h11.Request(method=method, target=outgoing.target, headers=outgoing.headers)
    )
    assert b"other.test" not in sent and sent.count(b"\r\n\r\n") == 1
    assert values(outgoing, "host") == [NAME]
    assert len(values(outgoing, "content-length") + values(outgoing, "transfer-encoding")) <= 1
    assert sent.count(SECRET.encode()) == (method != "TRACE" and path in ("/orders", "/orders/7?a"))


@pytest.mark.parametrize(
    ("start", "status", "encodings", "passes"),
    [
        ("GET /orders", 200, [], True),
        ("GET /orders", 200, ["Identity"], True),
        ("GET /orders", 200, ["gzip"], False),
        ("GET /orders", 500, ["identity, br"], False),
        ("GET /orders", 200, ["identity", "unheard-of"], False),
        ("GET /orders", 206, [], False),
        ("GET /orders", 304, ["gzip"], True),
        ("HEAD /orders", 200, ["gzip"], True),
        ("GET /other", 206, ["gzip"], True),
    ],
)
def test_an_encoded_or_partial_body_is_refused_if_its_request_had_a_secret(start, status, encodings, passes):
    response = h11.Response(status_code=status, headers=[("Content-Encoding", each) for each in encodings])
    try:
        messages.check_maskable(response, request(start, HOST), prepare(start, HOST))
    except Refused as refusal:
        assert not passes and refusal.verdict == Verdict(Reason.UNMASKABLE_REPLY, "shop")
    else:
        assert passes


def test_every_secret_of_a_site_is_masked_in_the_names_and_values_of_headers():
    login = replace(RULE, bindings=(HeaderBinding("authorization", "login", Scheme.BASIC, "Aladdin"),))
    missing = replace(RULE, bindings=(HeaderBinding("x-key", "missing"),))
    mask = Mask(messages.needles([RULE, login, missing], SECRETS | {"login": "open sesame"}))
    echoes = [
        ("Location", f"/?t={SECRET}"),
        (f"X-{SECRET}", "1"),
        ("X-Got", "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="),
    ]
    assert messages.masked_headers(h11.Response(status_code=302, headers=echoes), mask) == [
        (b"Location", b"/?t=" + b"*" * 12),
        (b"X-" + b"*" * 12, b"1"),
        (b"X-Got", b"Basic " + b"*" * 28),
    ]


@pytest.mark.parametrize(
    ("reason", "status"),
    [
        *((reason, 403) for reason in ("explicit_deny", "authority_mismatch", "invalid_authority")),
        *(("credential_material_missing", 403), ("credential_upgrade_unsupported", 403)),
        *(("invalid_request", 400), ("unmaskable_reply", 502)),
    ],
)
def test_a_refusal_is_a_whole_reply_whose_body_names_the_host_reason_and_rule(reason, status):
    head, body = read_reply(messages.refusal(Verdict(Reason(reason), "règle 7"), NAME))
    assert head.status_code == status and (b"connection", b"close") in head.headers
    assert all(part in body for part in (NAME, reason, "règle 7"))


def test_a_failed_origin_is_a_502_and_a_reply_to_head_has_no_body():
    head, body = read_reply(messages.failure("no answer", NAME))
    assert head.status_code == 502 and "no answer" in body
    assert read_reply(messages.failure("no answer", NAME, with_body=False), "HEAD") == (head, "")
