"""Who gets through to a port, and what the guest learns of them."""

import socket

import httpx
import pytest
from harness.api import Box, bearer, key
from harness.ports import at, host_of, link, serve
from harness.waiting import until
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from spacebox.dataplane.proxy_headers import Front, to_client, to_guest


@pytest.fixture
def box(api):
    serve(box := api.create(), 3000)
    return box


def status(box, headers=None, port=3000, path="/seen"):
    """The body is not read: it is cut off if the right to the port ends meanwhile."""
    with at(box, port, headers) as browser, browser.stream("GET", path) as response:
        return response.status_code


def change(box, action, **body):
    return box.api.post(f"{box.path}/ports/3000/{action}", json=body, headers=key()).json()["exposure"]


def open_socket(box, headers):
    sock = socket.create_connection(("127.0.0.1", box.api.base_url.port))
    return connect(f"ws://{host_of(box, 3000)}/socket", sock=sock, additional_headers=headers)


def test_a_port_is_private_until_it_is_opened_and_a_close_ends_everything(box, tenant):
    ours, made = {"Authorization": box.api.headers["authorization"]}, link(box, 3000)
    by_link = {"X-Space-Token": made["token"]}
    nobodys = Box(box.api, "sbx_00000000-0000-7000-8000-000000000000")
    assert [
        status(box),
        status(nobodys),
        status(box, path="/v1/sandboxes"),
        status(box, path="/healthz"),
    ] == [401] * 4
    assert status(box, {"Authorization": tenant.api.headers["authorization"]}) == 401
    assert [status(box, ours), status(box, by_link), status(box, ours, 49900)] == [200, 200, 403]
    link(box, 3001)
    later = made["token"].replace("spl_1", "spl_2")
    assert [
        status(box, by_link, 3001),
        status(box, {"X-Space-Token": later}),
        status(box.fork()[0], by_link),
    ] == [401] * 3
    assert box.api.get("/v1/sandboxes", headers=bearer(made["token"])).status_code == 401

    shown = change(box, "open", visibility="public")
    assert (shown["url"], shown["desired_state"], status(box)) == (
        f"http://{host_of(box, 3000)}/",
        "open",
        200,
    )
    with open_socket(box, {}) as stranger, open_socket(box, by_link) as invited:
        change(box, "open", visibility="private")
        with pytest.raises(ConnectionClosed):
            list(stranger)
        invited.recv()
        invited.send("still here")
        assert invited.recv() == "still here"
        change(box, "close")
        with pytest.raises(ConnectionClosed):
            list(invited)
    assert [status(box), status(box, by_link), status(box, ours)] == [401, 401, 403]
    change(box, "open")
    assert [status(box, by_link), status(box, ours)] == [401, 200]
    assert [each["port"] for each in box.api.get(f"{box.path}/ports").json()["exposures"]] == [3000, 3001]


def test_a_link_becomes_a_cookie_that_no_other_page_can_use_and_the_guest_never_sees(box):
    made, origin = link(box, 3000, expires_in="3s"), f"http://{host_of(box, 3000)}"
    assert made["url"] == f"{origin}/?spacebox_link={made['token']}"
    with at(box, 3000) as browser:
        moved = browser.get(f"/x/seen?a=1&spacebox_link={link(box, 3000)['token']}")
        assert (moved.status_code, moved.headers["location"]) == (307, f"{origin}/x/seen?a=1")
        cookie, *attributes = moved.headers["set-cookie"].lower().split("; ")
        assert ("httponly" in attributes, any("domain" in each for each in attributes)) == (True, False)
        headers = {"Cookie": f"a=1; {cookie}; b=2", "Origin": origin, "Authorization": "Basic theirs"}
        seen = browser.get("/seen", headers=headers).json()["headers"]
        assert [seen[name] for name in ("cookie", "origin", "authorization")] == [
            "a=1; b=2",
            "http://localhost:3000",
            "Basic theirs",
        ]
        mistaken = {
            "Cookie": cookie,
            "Authorization": box.api.headers["authorization"],
            "X-Space-Token": "spl_x",
        }
        assert browser.get("/seen", headers=mistaken).status_code == 401
        del mistaken["X-Space-Token"]
        assert (
            not {"cookie", "authorization"} & browser.get("/seen", headers=mistaken).json()["headers"].keys()
        )
        assert browser.get("/status/302", headers=headers).headers["location"] == f"{origin}/next"
    for foreign in (
        {"Origin": "http://3000-other.localhost"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "script"},
    ):
        assert status(box, {"Cookie": cookie, **foreign}) == 401
    with (
        pytest.raises(InvalidStatus, match="401"),
        open_socket(box, {"Cookie": cookie, "Origin": "http://other.test"}),
    ):
        pass
    until(lambda: status(box, {"X-Space-Token": made["token"]}) == 401)
    assert box.api.post(f"{box.path}/ports/3000/links", json={"expires_in": "8d"}).status_code == 400


def test_all_that_a_scoped_token_has_opened_ends_with_it(server, box):
    token = box.api.post(f"{box.path}/tokens", json={"abilities": ["ports"]}).json()
    with server.client(token["token"]) as scoped:
        by_link = {"X-Space-Token": link(Box(scoped, box.id), 3000)["token"]}
        attach = Box(scoped, box.id).session("port", port=3000, protocol="http")["attach"]

    def statuses():
        by_session = box.api.get(f"{attach['url']}/seen", headers=bearer(attach["token"]))
        return [status(box, by_link), by_session.status_code]

    assert statuses() == [200, 200]
    with open_socket(box, bearer(token["token"])) as held:
        box.api.delete(f"{box.path}/tokens/{token['id']}").raise_for_status()
        with pytest.raises(ConnectionClosed):
            list(held)
    assert statuses() == [401, 401]


def test_a_key_for_another_surface_does_not_reach_the_guest(server, tenant, box):
    fields = {"name": "other", "allowed_surfaces": ["ecw"], "user_id": tenant.admin["id"]}
    secret = server.operator.post(f"{tenant.path}/api-keys", json=fields).json()["secret"]
    change(box, "open", visibility="public")
    for token, passed in ((secret, False), ("0" * 64, True)):
        with at(box, 3000, bearer(token)) as browser:
            assert ("authorization" in browser.get("/seen").json()["headers"]) is passed


@pytest.mark.slow
def test_a_visit_wakes_a_sandbox_that_wakes_on_access_and_a_revoked_session_is_cut(api):
    serve(box := api.create(idle_timeout="1h"), 3000)
    token = {"X-Space-Token": link(box, 3000)["token"]}
    box.act("suspend")
    assert (status(box), box.state, status(box, token), box.state) == (401, "suspended", 200, "running")
    session = box.session("port", port=3000, protocol="http")
    url, headers = f"{session['attach']['url']}/drip", bearer(session["attach"]["token"])
    with api.stream("GET", url, headers=headers) as response, pytest.raises(httpx.RemoteProtocolError):
        api.delete(f"{box.path}/sessions/{session['id']}")
        response.read()
    assert api.get(url, headers=headers).status_code == 401


OWN, SHARED = (
    Front("https://3000-a.boxes.test", 3000),
    Front("https://api.test", 3000, "/v1/sessions/s/proxy", True),
)


@pytest.mark.parametrize(
    "header",
    [
        *(b"cookie: __Host-spacebox_preview=x", b"cookie:  spacebox_session=x", b"x-space-token: x"),
        *(b"authorization: Bearer sst_x", b"authorization: bearer dpt_x", b"proxy-authorization: x"),
        *(b"referer: https://elsewhere.test/?spacebox_link=spl_1", b"x-forwarded-for: 10.0.0.1", b"host: x"),
    ],
)
def test_a_header_with_something_of_ours_stays_out_of_the_guest(header):
    assert to_guest([tuple(header.split(b": ", 1))], OWN) == []


@pytest.mark.parametrize(
    ("front", "header", "passed"),
    [
        (OWN, b"set-cookie: a=1; Domain=boxes.test; Path=/;dOmAiN = x", b"a=1; Path=/"),
        (OWN, b"set-cookie: __Host-spacebox_preview=x", None),
        (OWN, b"set-cookie: =spacebox_preview=x", None),
        (OWN, b"x-accel-redirect: /internal", None),
        (OWN, b'clear-site-data: "*"', None),
        (OWN, b"location: http://localhost:30001/", b"http://localhost:30001/"),
        (SHARED, b"set-cookie: a=1", None),
        (SHARED, b"location: /next", b"/v1/sessions/s/proxy/next"),
    ],
)
def test_a_reply_reaches_no_further_than_its_own_host(front, header, passed):
    name, value = header.split(b": ", 1)
    assert dict(to_client([(name, value)], front)).get(name) == passed


def test_a_length_stays_whatever_connection_says_and_goes_where_the_body_is_chunked():
    assert to_guest(
        [(b"connection", b"content-length, x"), (b"x", b"1"), (b"content-length", b"5")], OWN
    ) == [(b"content-length", b"5")]
    assert to_guest([(b"transfer-encoding", b"chunked"), (b"content-length", b"5")], OWN) == []
