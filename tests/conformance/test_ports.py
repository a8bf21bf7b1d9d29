"""Ports and terminals, on every runtime."""

import json
import os

import httpx
import pytest
from harness.api import bearer, key, read_until
from harness.files import b64, problem
from harness.ports import at, link, serve
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect


def socket_of(api, session, **options):
    attach = session["attach"]
    return connect(
        f"ws{api.data_plane_url[4:]}{attach['url']}", additional_headers=bearer(attach["token"]), **options
    )


def test_http_streams_websockets_and_tcp_reach_a_port_on_the_guests_loopback(box):
    api, body = box.api, os.urandom(3 * 2**20)
    serve(box, 3000)
    token = {"X-Space-Token": link(box, 3000)["token"]}
    with at(box, 3000, token) as browser:
        seen = browser.get("/seen/a%2Fb?x=1&token=theirs").json()
        assert (seen["path"], seen["headers"]["host"]) == ("/seen/a%2Fb?x=1&token=theirs", "localhost:3000")
        assert {"Host", "User-Agent"} <= set(seen["names"])
        assert browser.post("/echo", content=body).content == body
        assert browser.put("/echo", content=iter([body[:10], body[10:]])).content == body
        assert (browser.head("/seen").status_code, browser.get("/status/404").status_code) == (200, 404)
        with browser.stream("GET", "/drip") as response:
            lines = response.iter_lines()
            assert next(lines) == "first"  # while the service still waits
            box.sh("touch /tmp/go")
            assert list(lines) == ["second"]
        with pytest.raises(httpx.RemoteProtocolError):
            browser.get("/cut")

    session = box.session("port", port=3000, protocol="http")
    assert session["attach"]["token_transport"] == ["authorization_header", "sec_websocket_protocol"]
    through = f"{api.data_plane_url}{session['attach']['url']}"
    reply = api.get(f"{through}/seen?q=1", headers=bearer(session["attach"]["token"]))
    assert (reply.json()["path"], reply.headers["content-security-policy"]) == ("/seen?q=1", "sandbox")
    assert "authorization" not in reply.json()["headers"]
    with connect(
        f"ws{through[4:]}/socket", subprotocols=["chat", session["attach"]["token"]], max_size=None
    ) as socket:
        assert (socket.subprotocol, json.loads(socket.recv())["sec-websocket-protocol"]) == ("chat", "chat")
        for message in ("text", body[:500_000]):
            socket.send(message)
            assert socket.recv() == message
        socket.send("close")
        with pytest.raises(ConnectionClosed, match="4001"):
            socket.recv()

    serve(box, 3001, "tcp", host="::1")
    raw = box.session("port", port=3001, protocol="tcp")
    with socket_of(api, raw, max_queue=None) as socket:
        assert json.loads(socket.recv())["type"] == "attached"
        for start in range(0, len(body), 2**19):
            socket.send(body[start : start + 2**19])
        socket.send('{"type":"close_stdin"}')
        replies = list(socket)  # it answers only once its input has ended
        assert b"".join(each for each in replies if isinstance(each, bytes)) == body[::-1]
        assert json.loads(replies[-1]) == {"type": "closed", "reason": "backend_closed"}

    unserved = box.session("port", port=3002, protocol="http")["attach"]
    refused = api.get(api.data_plane_url + unserved["url"], headers=bearer(unserved["token"]))
    assert problem(refused) == (502, "upstream_error", {"reason": "port_closed"})
    agents = api.post(f"{box.path}/port-sessions", json={"port": 49900, "protocol": "tcp"}, headers=key())
    assert agents.status_code == 403


def test_a_terminal_is_left_and_rejoined_across_a_suspend(box):
    def type_in(socket, text):
        socket.send(json.dumps({"type": "input", "seq": 1, "data_base64": b64(text)}))

    session = box.session("terminal", command=["bash", "--norc"], size={"cols": 100, "rows": 30})
    assert (session["id"][:5], session["kind"], session["attach"]["events_url"]) == (
        "term_",
        "terminal",
        None,
    )
    with socket_of(box.api, session) as socket:
        type_in(socket, b"kept=$((6 * 7)); stty size\n")
        read_until(map(json.loads, socket), b"30 100")
    box.act("suspend", "wake")
    renewed = box.api.post(f"{box.path}/sessions/{session['id']}:renew").json()
    with socket_of(box.api, renewed) as socket:
        frames = map(json.loads, socket)
        read_until(frames, b"30 100")  # the screen so far
        socket.send(json.dumps({"type": "resize", "cols": 50, "rows": 20}))
        type_in(socket, b"echo $kept $(stty size); sleep 1000\n")
        read_until(frames, b"42 20 50")
        box.sh("until pgrep -x sleep; do :; done")
        type_in(socket, b"\x03")
        box.sh("while pgrep -x sleep; do :; done")
        type_in(socket, b"exit 3\n")
        assert [each["exit_code"] for each in frames if each["type"] == "process_exited"] == [3]
