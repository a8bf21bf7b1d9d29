"""The commands for working in a sandbox."""

import fcntl
import os
import pty
import re
import select
import socket
import struct
import subprocess
import termios
from contextlib import contextmanager

import pytest
from harness.ports import serve
from harness.server import SPACEBOX

pytestmark = pytest.mark.slow


def ok(server, *arguments, **options):
    result = server.cli(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


@contextmanager
def on_terminal(server, *arguments):
    """Gives the process, the terminal, and a function that reads until some text has come."""
    master, slave = pty.openpty()
    fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 31, 111, 0, 0))
    argv = ["setsid", "--ctty", "--wait", *SPACEBOX, *arguments]
    with subprocess.Popen(argv, env=server.environment, stdin=slave, stdout=slave, stderr=slave) as process:

        def expect(text):
            seen = b""
            while text not in seen:
                assert select.select([master], [], [], 60)[0], seen
                seen += os.read(master, 4096)
            return seen.decode()

        try:
            yield process, master, expect
        finally:
            os.close(master)
            os.close(slave)


def test_run_copies_in_and_out(server, tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/in").write_text("21")
    script = "mkdir out; echo $(($(cat in) * 2)) > out/answer; exit 3"
    result = server.cli(
        "run",
        "--in",
        "project",
        "--out",
        "absent",
        "--out",
        "out",
        "--out",
        "in:copy",
        "--out=in:folder/",
        "bash",
        "-c",
        script,
        cwd=tmp_path,
    )
    assert (result.returncode, "--out absent" in result.stderr) == (3, True)
    assert [(tmp_path / name).read_text() for name in ("out/answer", "copy", "folder/in")] == [
        "42\n",
        "21",
        "21",
    ]
    assert server.cli("run", "--out", ".", "true").returncode == 2


def test_cp_diff_ps_logs_snapshot_rollback_fork_and_volume(server, api, tmp_path):
    box = api.create(name="work")
    (tmp_path / "dir").mkdir()
    (tmp_path / "dir/a\x1b").write_text("a")
    with on_terminal(server, "cp", tmp_path / "dir", "work:") as (process, _, expect):
        assert ("[####################]" in expect(b"100%"), process.wait()) == (True, 0)
    ok(server, "cp", f"{tmp_path}/dir/.", "work:/tmp")
    assert ok(server, "diff", "work") == "A /home/user/dir/\nA /home/user/dir/a\\x1b\nA /tmp/a\\x1b\n"
    ok(server, "cp", "work:dir", tmp_path / "back")
    assert os.listdir(tmp_path / "back") == ["a\x1b"]
    assert "No such file" in server.cli("cp", "work:absent", tmp_path).stderr

    waiter = box.start("echo first; until test -e go; do sleep 0.05; done; echo second; exit 4")
    assert waiter["process_id"] in ok(server, "ps", "work")
    assert ok(server, "logs", "work") == "first\n"
    snapshot = ok(server, "snapshot", "work", "--label", "waiting").strip()
    box.sh("touch go")
    followed = server.cli("logs", "-f", "work", waiter["process_id"])
    assert (followed.stdout, followed.returncode) == ("first\nsecond\n", 4)
    assert ok(server, "rollback", "work").strip() == snapshot
    (child,) = ok(server, "fork", "work").split()
    assert ok(server, "logs", child, waiter["process_id"]) == ok(server, "logs", child) == "first\n"
    assert snapshot in ok(server, "snapshot", "ls")
    assert (ok(server, "snapshot", "rm", "waiting").strip(), box.snapshots()) == (snapshot, [])
    ok(server, "stop", "work")
    assert "spacebox start" in server.cli("exec", "work", "true").stderr

    ok(server, "volume", "create", "data", "--size", "16M")
    ok(server, "run", "-v", "data:/data", "sh", "-c", "echo kept > /data/file")
    assert ok(server, "run", "-v", "data:ro", "cat", "/volumes/data/file") == "kept\n"
    assert ok(server, "volume", "ls").splitlines()[1].split()[:2] == ["data", "16.0"]
    assert "must be a directory" in server.cli("run", "-v", "data:/etc/passwd", "true").stderr
    ok(server, "volume", "rm", "data")


def test_shell_is_left_with_its_key_and_rejoined(server, api):
    api.create(name="work")
    with on_terminal(server, "shell", "work") as (process, master, expect):
        expect(b"$ ")
        os.write(master, b"status=5; stty size\r")
        expect(b"31 111")
        os.write(master, b"\x1d")
        assert ("--rejoin term_" in expect(b"term_"), process.wait()) == (True, 0)
    with on_terminal(server, "shell", "work", "--rejoin") as (process, master, expect):
        expect(b"31 111")
        os.write(master, b"exit $status\r")
        assert process.wait() == 5
    assert "needs a terminal" in server.cli("shell", "work").stderr


def test_forward_carries_tcp_both_ways(server, api):
    serve(box := api.create(), 7000, "tcp")
    data = os.urandom(2**20)
    with server.spawn("forward", box.id, "0:7000") as process:
        try:
            port = int(re.search(rb":(\d+) ", process.stdout.readline())[1])
            for _ in range(2):
                with socket.create_connection(("127.0.0.1", port)) as sock:
                    sock.sendall(data)
                    sock.shutdown(socket.SHUT_WR)
                    assert sock.makefile("rb").read() == data[::-1]
        finally:
            process.terminate()
