"""The WebSocket attach."""

import base64
import hashlib
import json
import random
from contextlib import ExitStack, contextmanager

import pytest
from harness.api import Result, bearer, output, read_until
from harness.contract import unknown
from harness.facts import only_on
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

PTY = {"cols": 80, "rows": 24}


class Socket:
    """Iterating gives the server's frames until it closes."""

    def __init__(self, connection):
        self.connection = connection

    def send(self, kind, **fields):
        self.connection.send(json.dumps({"type": kind, **fields}))

    def type(self, data, seq=1, **fields):
        self.send("input", seq=seq, data_base64=base64.b64encode(data).decode(), **fields)

    def __iter__(self):
        return self

    def __next__(self):
        try:
            return json.loads(self.connection.recv(60))
        except ConnectionClosed:
            raise StopIteration from None

    def error(self):
        frame = next(self)
        assert frame["type"] == "error", frame
        assert frame["message"] and isinstance(frame["retryable"], bool)
        return frame["code"]

    def refusal(self):
        """The code of an error that ends the connection."""
        code = self.error()
        assert (list(self), self.connection.close_code) == ([], 1008)
        return code


@contextmanager
def opened(box, command, query="", **options):
    url = box.api.data_plane_url.replace("http", "ws", 1) + command["attach"]["url"] + query
    with connect(url, proxy=None, **options) as connection:
        yield Socket(connection)


@contextmanager
def attached(box, command, query=""):
    with opened(box, command, query, additional_headers=bearer(command["attach"]["token"])) as socket:
        assert [next(socket)["type"], next(socket)["type"]] == ["attached", "process_started"]
        yield socket


def kinds(frames):
    return [frame["type"] for frame in frames]


@pytest.mark.parametrize("transport", ["first_frame", "sec_websocket_protocol", "authorization_header"])
@only_on("gvisor")
def test_each_token_transport_starts_the_command(box, transport):
    command = box.command("echo hello")
    token = command["attach"]["token"]
    options = {
        "sec_websocket_protocol": {"subprotocols": [token]},
        "authorization_header": {"additional_headers": bearer(token)},
    }
    with opened(box, command, **options.get(transport, {})) as socket:
        if transport == "first_frame":
            socket.send("attach", token=token)
        frames = list(socket)
    assert kinds(frames) == ["attached", "process_started", "stdout", "process_exited", "closed"]
    assert (output(frames), frames[-1]["reason"]) == (b"hello\n", "backend_closed")
    assert socket.connection.close_code == 1000


def test_stdin_arrives_exactly_and_every_frame_is_acknowledged(box):
    chunks = [random.Random(size).randbytes(size) for size in (1, 0, 700_000, 65_537, 3)]
    with attached(box, box.command(["sha256sum"], stdin=True)) as socket:
        for seq, chunk in enumerate(chunks, 10):
            socket.type(chunk, seq)
        socket.send("close_stdin", seq=99)
        frames = list(socket)
    assert output(frames).split()[0].decode() == hashlib.sha256(b"".join(chunks)).hexdigest()
    assert [frame for frame in frames if frame["type"].endswith("_accepted")] == [
        *({"type": "input_accepted", "seq": seq} for seq in range(10, 15)),
        {"type": "control_accepted", "seq": 99},
    ]


def test_the_frame_that_ends_a_command_is_acknowledged_before_the_exit(box):
    for argv, kind, fields, answer in (
        (["cat"], "close_stdin", {}, "control_accepted"),
        (["cat"], "signal", {"signal": 9}, "control_accepted"),
        (["sh", "-c", "read line"], "input", {"data_base64": "Cg=="}, "input_accepted"),
    ) * 8:
        with attached(box, box.command(argv, stdin=True)) as socket:
            socket.send(kind, seq=1, **fields)
            assert kinds(socket) == [answer, "process_exited", "closed"]


def test_a_signal_passes_input_that_the_command_does_not_read(box):
    with attached(box, box.command(["sleep", "600"], stdin=True)) as socket:
        socket.send("heartbeat", seq=4)
        assert next(socket) == {"type": "control_accepted", "seq": 4}
        for seq in range(4):
            socket.type(bytes(700_000), seq)
        socket.send("signal", seq=5, signal=2)
        frames = list(socket)
    assert {"type": "control_accepted", "seq": 5} in frames
    assert Result(frames).code == 130


def test_a_pty_has_its_size_and_follows_a_resize(box):
    command = box.command("stty size; read; stty size >&2; exec sleep 601", pty=PTY)
    with attached(box, command) as socket:
        read_until(socket, b"24 80\r\n")
        socket.send("resize", cols=0, rows=43)
        assert socket.error() == "invalid_resize"
        socket.send("close_stdin", seq=1)
        assert socket.error() == "input_not_supported"
        socket.send("resize", cols=132, rows=43)
        socket.type(b"\n")
        assert set(kinds(read_until(socket, b"43 132\r\n"))) <= {"stdout", "input_accepted"}
        # A shell drops a Ctrl-C that comes as its child, here stty, is ending by itself.
        box.sh("until pgrep -fx 'sleep 601'; do :; done")
        socket.type(b"\x03")
        assert Result(list(socket)).code == 130


def test_close_leaves_the_command_running_and_a_new_connection_carries_on(box):
    command = box.command(["cat"], stdin=True)
    with attached(box, command) as socket:
        socket.type(b"one ", offset=0)
        last = read_until(socket, b"one ")[-1]["id"]
        socket.send("close")
        assert list(socket)[-1] == {"type": "closed", "reason": "client_closed"}
    with attached(box, command, f"?last_event_id={last}") as socket:
        socket.type(b"one two", offset=0)
        socket.send("close_stdin", seq=2)
        assert output(socket) == b"two"


def test_nothing_follows_closed_however_busy_the_command_is(box):
    command = box.command(["sh", "-c", "while :; do echo y; done"])
    for _ in range(5):
        with attached(box, command) as socket:
            socket.send("close")
            assert list(socket)[-1] == {"type": "closed", "reason": "client_closed"}


def test_a_connection_outlasts_a_suspend(box):
    with attached(box, box.command(["cat"], stdin=True)) as socket:
        box.act("suspend")
        socket.type(b"meanwhile")
        socket.send("close_stdin", seq=2)
        box.act("wake")
        frames = list(socket)
    assert [kind for kind in kinds(frames) if kind.startswith("backend")] == [
        "backend_reconnecting",
        "backend_reconnected",
    ]
    assert (output(frames), Result(frames).code) == (b"meanwhile", 0)


@only_on("gvisor")
def test_a_bad_frame_gets_an_error_and_the_connection_goes_on(box):
    command = box.command(["sleep", "600"])
    with attached(box, command) as socket:
        socket.send("attach", token=command["attach"]["token"])
        assert socket.error() == "already_attached"
        socket.type(b"x")
        assert socket.error() == "input_not_supported"
        socket.send("resize", **PTY)
        assert socket.error() == "resize_not_supported"
        socket.connection.send(b"{}")
        assert socket.error() == "binary_client_frames_not_supported"
        odd = ('{"type":"signal","seq":1,"signal":65}', '{"type":"heartbeat","seq":' + "9" * 5000 + "}")
        for text in (
            "",
            "{",
            "null",
            "[" * 5000,
            '{"type":"dance"}',
            '{"type":[]}',
            '{"type":"input"}',
            *odd,
        ):
            socket.connection.send(text)
            assert socket.error() == "attach_frame_invalid"
        socket.send("heartbeat", seq=7)
        assert next(socket) == {"type": "control_accepted", "seq": 7}


@only_on("gvisor")
def test_input_must_be_base64_and_come_before_close_stdin(box):
    with attached(box, box.command(["sleep", "600"], stdin=True)) as socket:
        for text in ("-_8K", "YQ", "é"):
            socket.send("input", seq=1, data_base64=text)
            assert socket.error() == "attach_frame_invalid"
        socket.send("close_stdin", seq=2)
        assert next(socket)["type"] == "control_accepted"
        socket.type(b"late")
        assert socket.error() == "input_not_supported"


@only_on("gvisor")
def test_a_wrong_first_frame_ends_the_connection_and_starts_nothing(box):
    command, other = box.command("touch /tmp/ran"), box.command("true")
    nowhere = {"attach": {"url": f"/v1/sessions/{unknown('proc_')}/attach"}}
    for target, kind, token, code in (
        (command, "heartbeat", None, "attach_required"),
        (command, "attach", None, "attach_frame_invalid"),
        (command, "attach", "not a token", "invalid_token"),
        (command, "attach", other["attach"]["token"], "unauthenticated"),
        (nowhere, "attach", other["attach"]["token"], "session_not_found"),
    ):
        with opened(box, target) as socket:
            socket.send(kind, token=token)
            assert socket.refusal() == code
    assert box.run("test -e /tmp/ran").code == 1


@only_on("gvisor")
def test_sockets_without_a_token_are_few_and_short_lived(box):
    command = box.command("true")
    with ExitStack() as stack:
        sockets = [stack.enter_context(opened(box, command)) for _ in range(65)]
        codes = [socket.refusal() for socket in sockets]
    assert sorted(codes) == ["attach_deadline_exceeded"] * 64 + ["too_many_unauthenticated_sockets"]


@only_on("gvisor")
def test_a_wrong_handshake_is_an_http_error(box):
    command = box.command("true")
    for options, status, code in (
        ({"additional_headers": bearer("dpt_" + "0" * 64)}, 401, "unauthorized"),
        ({"additional_headers": {"Authorization": box.api.headers["authorization"]}}, 400, "invalid_request"),
        ({"query": f"?token={command['attach']['token']}"}, 400, "invalid_request"),
    ):
        with pytest.raises(InvalidStatus) as raised, opened(box, command, **options):
            pass
        response = raised.value.response
        assert (response.status_code, json.loads(response.body)["error"]["code"]) == (status, code)


@only_on("gvisor")
def test_an_attach_that_cannot_be_served_says_why(box):
    def refusal(command):
        with opened(box, command, additional_headers=bearer(command["attach"]["token"])) as socket:
            return socket.refusal()

    assert refusal(box.command(["no-such-program"])) == "backend_stream_error"
    command = box.command(["sleep", "600"])
    with attached(box, command):
        assert refusal(command) == "session_already_attached"
    box.act("pause")
    assert refusal(command) == "route_state_invalid"


@pytest.mark.slow
def test_a_server_that_stops_closes_with_1012(new_server):
    server = new_server().start()
    box = server.api.create()
    command = box.command(["cat"], stdin=True)
    with attached(box, command) as socket:
        server.stop()
        assert "process_exited" not in kinds(socket)
    assert socket.connection.close_code == 1012
    server.start()
    with attached(box, command) as socket:
        socket.type(b"still here")
        read_until(socket, b"still here")
