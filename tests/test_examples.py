"""The examples run as they are, with the standard library alone."""

import socket
import subprocess
import sys

from harness.server import CHECKOUT


def first_sandbox(server, **variables):
    environment = {
        "SPACE_API_URL": server.api_url,
        "SPACE_DATA_PLANE_URL": server.data_plane_url,
        "SPACE_API_TOKEN": server.home.tenant_key.read_text().strip(),
    }
    argv = [sys.executable, "-I", "-S", CHECKOUT / "examples/first_sandbox.py"]
    result = subprocess.run(argv, env=environment | variables, capture_output=True, text=True, timeout=170)
    assert server.api.get("/v1/sandboxes").json()["data"] == []
    return result


def test_first_sandbox_walks_one_lifecycle(server):
    result = first_sandbox(server)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.splitlines() == [
        "create_sandbox: running",
        "hello 1",
        "hello 2",
        "hello 3",
        "pause_sandbox: paused",
        "wake_sandbox: running",
        "the process survived the pause",
        "suspend_sandbox: suspended",
        "wake_sandbox: running",
        "the process survived the suspend",
        "delete_sandbox: deleted",
    ]


def test_first_sandbox_says_in_one_line_what_is_wrong(server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for variables, words in (
            ({"SPACE_API_TOKEN": ""}, "spacebox env"),
            ({"SPACE_API_TOKEN": "wrong"}, "401 unauthorized"),
            ({"SPACE_TEMPLATE": "absent"}, "'absent' was not found"),
            ({"SPACE_API_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}"}, "spacebox serve"),
        ):
            result = first_sandbox(server, **variables)
            (line,) = result.stderr.splitlines()
            assert result.returncode == 1
            assert words in line
