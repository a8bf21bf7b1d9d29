"""The examples run as they are; the first with the standard library alone."""

import socket
import subprocess
import sys

import pytest
from harness.api import Box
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


def example(server, name, *arguments):
    argv = [sys.executable, CHECKOUT / "examples" / name, *arguments]
    result = subprocess.run(argv, env=server.environment, capture_output=True, text=True, timeout=170)
    assert result.stderr == ""
    return result.stdout.splitlines()


@pytest.mark.slow
def test_grade_tells_right_from_slow_and_greedy(server, tmp_path):
    (submission := tmp_path / "submission.py").write_text(
        "import os\nos.mkdir('ran')\nn = int(input())\nhoard = []\n"
        "while n < 0: pass\nwhile n > 1000: hoard.append(b'x' * 2**20)\nprint(n * n)\n"
    )
    assert example(server, "grade.py", submission) == ["3: passed", "-12: too slow", "100000: out of memory"]


@pytest.mark.slow
def test_best_of_four_keeps_the_fork_that_passes(server):
    *scores, last = example(server, "best_of_four.py")
    assert scores == ["sort: 2 of 4", "mean: 3 of 4", "sort and average: 4 of 4", "typo: 0 of 4"]
    (kept,) = server.api.get("/v1/sandboxes").json()["data"]
    assert (last, Box(server.api, kept["id"]).sh("python3 score.py")) == (f"kept {kept['id']}", "4")


@pytest.mark.slow
def test_approval_suspends_a_job_and_lets_it_finish(server):
    change, sandbox_id = example(server, "approval.py", "start")
    assert (change, Box(server.api, sandbox_id).state) == ("added '/home/user/plan.txt'", "suspended")
    assert example(server, "approval.py", "approve", sandbox_id) == [
        "planned",
        "published report-2025.txt report-2026.txt",
    ]
