"""Connections that never make a request, and sockets that are left."""

import base64
import json
import socket

import pytest
from harness.api import bearer
from harness.waiting import until
from websockets.sync.client import connect


@pytest.mark.slow
def test_a_head_that_never_ends_is_cut_off_and_long_streams_are_not(server, box):
    host, port = server.data_plane_url.removeprefix("http://").split(":")
    command = box.command("sleep 33; echo done", stdin=True)
    url = f"ws://{host}:{port}{command['attach']['url']}"
    with (
        socket.create_connection((host, int(port)), 30) as silent,
        socket.create_connection((host, int(port)), 30) as halting,
        connect(url, additional_headers=bearer(command["attach"]["token"])) as attached,
    ):
        halting.sendall(b"GET /healthz HTTP/1.1\r\n")
        assert box.sh("sleep 33; echo done") == "done"
        assert (silent.recv(1), halting.recv(1)) == (b"", b"")
        assert "process_exited" in [json.loads(text)["type"] for text in attached]


@pytest.mark.slow
def test_a_websocket_that_hangs_up_with_input_backed_up_frees_its_session(api, box):
    command = box.command(["sleep", "1000"], stdin=True)
    url = "ws" + api.data_plane_url.removeprefix("http") + command["attach"]["url"]
    with connect(url, additional_headers=bearer(command["attach"]["token"]), close_timeout=1) as attached:
        for seq in range(24):
            attached.send(
                json.dumps(
                    {"type": "input", "seq": seq, "data_base64": base64.b64encode(bytes(65536)).decode()}
                )
            )
        assert "heartbeat" in (json.loads(text)["type"] for text in attached)

    def is_free():
        with box.attach_raw(command) as response:
            return response.status_code == 200

    until(is_free)
