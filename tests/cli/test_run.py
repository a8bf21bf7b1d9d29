"""`spacebox run` and `exec` behave like a local command."""

import hashlib
import json
import os
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.server import processes
from harness.waiting import until


def roles():
    return {pid for pid, (_, argv) in processes().items() if "spacebox.roles" in argv}


def test_with_no_server_it_starts_its_own_and_leaves_nothing_behind(new_server):
    home, before = new_server(), roles()
    result = home.cli("run", "--", "python3", "-c", "print(6*7)")
    assert (result.stdout, result.returncode) == ("42\n", 0)
    assert (roles(), home.leftovers()) == (before, [])
    again = home.cli("run", "echo", "-n", "--keep")
    assert (again.stdout, again.stderr) == ("--keep", "")
    assert home.start().api.get("/v1/sandboxes").json()["data"] == []


@pytest.mark.slow
def test_runs_at_once_share_a_server_and_the_first_to_end_does_not_stop_it(new_server):
    home, before = new_server(), roles()
    with home.spawn("run", "--", "sh", "-c", "echo up; cat", stdin=subprocess.PIPE) as long:
        with ThreadPoolExecutor(3) as threads:
            results = list(threads.map(lambda n: home.cli("run", "--", "echo", str(n)), range(3)))
        assert [result.stdout for result in results] == ["0\n", "1\n", "2\n"]
        assert long.communicate(b"still here")[0] == b"up\nstill here"
    assert (roles(), home.leftovers()) == (before, [])


def test_a_killed_run_leaves_nothing_behind_either(new_server):
    home, before = new_server(), roles()
    with home.spawn("run", "--", "sh", "-c", "echo up; sleep 1000") as run:
        assert run.stdout.readline() == b"up\n"
        run.kill()
    until(lambda: (roles(), home.leftovers()) == (before, []))


def test_it_uses_a_running_server_and_keeps_the_streams_apart(server):
    before = roles()
    with server.spawn(
        "run", "--", "sh", "-c", r"printf 'a\377\n'; echo b >&2; cat; exit 3", stdin=subprocess.PIPE
    ) as run:
        assert run.stdout.readline() == b"a\xff\n"
        assert (roles(), len(server.api.get("/v1/sandboxes").json()["data"])) == (before, 1)
        assert (run.communicate(b""), run.returncode) == ((b"", b"b\n"), 3)
    assert server.api.get("/v1/sandboxes").json()["data"] == []


def test_piped_stdin_arrives_whole(server):
    data = random.Random(0).randbytes(30_000_000)
    result = server.cli("run", "--", "cat", input=data, text=False)
    assert hashlib.sha256(result.stdout).digest() == hashlib.sha256(data).digest()
    assert server.cli("run", "--", "head", "-c", "3", input=data, text=False).stdout == data[:3]


@pytest.mark.slow
def test_stdin_and_stdout_stay_exact_across_a_crash_and_a_suspend(new_server):
    server = new_server().start()
    box, data = server.api.create(), random.Random(1).randbytes(24_000_000)
    with server.spawn("exec", box.id, "cat", stdin=subprocess.PIPE) as run, ThreadPoolExecutor(1) as thread:
        thread.submit(lambda: (run.stdin.write(data), run.stdin.close()))
        received = run.stdout.read(2_000_000)
        server.crash("control")
        received += run.stdout.read(2_000_000)
        box.act("suspend", "wake")
        received += run.stdout.read()
    assert (len(received), received == data, run.returncode) == (len(data), True, 0)


@pytest.mark.parametrize("stdin", [subprocess.DEVNULL, subprocess.PIPE], ids=["sse", "websocket"])
def test_ctrl_c_reaches_the_command(new_server, stdin):
    script = "trap 'echo caught; exit 5' INT; echo up; while :; do sleep 0.05; done"
    with new_server().spawn("run", "--", "sh", "-c", script, stdin=stdin, start_new_session=True) as run:
        assert run.stdout.readline() == b"up\n"
        os.killpg(run.pid, signal.SIGINT)  # to the whole group, as a terminal does
        assert (run.stdout.read(), run.wait()) == (b"caught\n", 5)


def test_a_second_ctrl_c_kills_a_command_that_ignores_the_first(server):
    with server.spawn(
        "run", "--", "sh", "-c", "trap 'echo no' INT; echo up; while :; do sleep 0.05; done"
    ) as run:
        for line in (b"up\n", b"no\n"):
            assert run.stdout.readline() == line
            run.send_signal(signal.SIGINT)
        assert run.wait() == 137


def test_a_closed_stdout_ends_the_command(server):
    with server.spawn("run", "yes") as run:
        run.stdout.readline()
        run.stdout.close()
        assert (run.wait(), run.stderr.read()) == (141, b"")


def test_the_options_reach_the_sandbox(server):
    script = "id -un; pwd; echo $A $HOME_TOO; awk '/MemTotal/ {print $2}' /proc/meminfo; "
    script += "df -m --output=size / | tail -1"
    options = [
        "--memory",
        "0.25G",
        "--cpus=2",
        "--disk",
        "100",
        "--env",
        "A=x=y",
        "-e",
        "HOME_TOO",
        "--user",
        "root",
        "-w",
        "/etc",
    ]
    environment = server.environment | {"HOME_TOO": "passed"}
    result = server.cli(
        "run", *options, "--template", "seed:latest", "--keep", "sh", "-c", script, env=environment
    )
    assert result.stdout.split() == ["root", "/etc", "x=y", "passed", "262144", "100"]
    (kept,) = server.api.get("/v1/sandboxes").json()["data"]
    assert (kept["id"] in result.stderr, kept["resources"]["vcpu"], kept["idle_action"]) == (
        True,
        2,
        "suspend",
    )


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--timeout", "0.5", "--", "sleep", "100"], 124, "timed out after 0.5s"),
        (["--", "no-such-program"], 127, "'no-such-program' was not found"),
        (["--", "/etc/passwd"], 126, "Permission denied"),
        (["--cwd", "/nowhere", "--", "true"], 125, "directory '/nowhere'"),
        (["--template", "nothing", "--", "true"], 125, "template 'nothing' was not found"),
        (["--memory", "1", "--", "true"], 125, "between 128 and 8192"),
        (["--memory", "lots", "--", "true"], 2, "512M or 2G"),
        (["--memory", "128", "--", "python3", "-c", "b'x' * 2**32"], 137, "ran out of memory"),
        (["--", "echo", os.fsdecode(b"\xff")], 125, "valid UTF-8"),
    ],
)
@pytest.mark.parametrize("stdin", [{}, {"input": "x"}], ids=["sse", "websocket"])
def test_a_failure_has_its_exit_code_and_names_its_cause(server, arguments, code, words, stdin):
    result = server.cli("run", *arguments, **stdin)
    assert (result.returncode, result.stdout, words in result.stderr) == (code, "", True), result.stderr
    assert server.api.get("/v1/sandboxes").json()["data"] == []


def test_json_gives_the_whole_result(server):
    result = server.cli("run", "--json", "--", "sh", "-c", "echo a; echo b >&2; exit 2")
    report = json.loads(result.stdout)
    assert (report["stdout"], report["stderr"], report["exit_code"], result.returncode) == (
        "a\n",
        "b\n",
        2,
        2,
    )


def test_a_closed_stdin_is_end_of_file(server):
    result = server.cli("run", "--", "sh", "-c", "cat; echo done", preexec_fn=lambda: os.close(0))
    assert result.stdout == "done\n"


def test_output_that_cannot_be_written_is_our_failure_not_the_commands(server):
    with open("/dev/full", "w") as full, server.spawn("run", "yes", stdout=full) as run:
        assert (b"cannot write the command's output" in run.stderr.read(), run.wait()) == (True, 125)


def test_a_signal_that_a_paused_sandbox_cannot_take_is_reported(server):
    box = server.api.create()
    with server.spawn("exec", box.id, "sh", "-c", "echo up; sleep 1000") as run:
        run.stdout.readline()
        box.act("pause")
        run.send_signal(signal.SIGINT)
        assert b"lives on: the sandbox is paused" in run.stderr.readline()
        box.act("delete")
        assert (b"the sandbox is delet" in run.stderr.read(), run.wait()) == (True, 125)
