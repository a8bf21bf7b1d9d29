"""Commands behave."""

import hashlib
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.api import SSE, Result, events, output, read_until
from harness.facts import IN_RIG, PATIENCE
from harness.waiting import until

MIB = 1024 * 1024

# Each way for a child to get away from its parent, its process group and its session.
ESCAPES = """
setsid sleep 9001 &
(sleep 9002 &)
setsid -f bash -c 'trap "" TERM HUP; (setsid sleep 9003 &)'
sudo sleep 9004 &
until [ "$(pgrep -cf '^sleep 900')" = 4 ]; do sleep 0.02; done; echo armed
"""


def random_source(seed, mib):
    loop = f"for _ in range({mib}): sys.stdout.buffer.write(r.randbytes({MIB}))"
    return f"import random, sys\nr = random.Random({seed})\n{loop}"


def random_bytes(seed, mib):
    source = random.Random(seed)
    return b"".join(source.randbytes(MIB) for _ in range(mib))


def digest(data):
    return len(data), hashlib.sha256(data).hexdigest()


def sleepers(box):
    return box.run("pgrep -f '^sleep 900'").stdout.split()


def test_streams_stay_apart_and_the_exit_code_comes_back(box):
    result = box.run(r"printf 'out\0\377'; printf err >&2; exit 7")
    assert (output(result.frames), result.stderr) == (b"out\0\xff", "err")
    assert (result.code, result.exit["status"], result.exit["output_truncated"]) == (7, "exited", False)


def test_death_by_signal_is_128_plus_its_number(box):
    command = box.command("kill -TERM $$")
    assert (box.collect(command).code, box.process(command)["signal"]) == (143, 15)
    assert box.process(command)["exit_status"] == "signaled"


def test_a_slow_reader_slows_the_writer_and_loses_nothing(box):
    command = box.command(["python3", "-c", random_source(1, 80) + "\nopen('/tmp/done', 'w')"])
    with box.attach(command) as frames:
        first = [next(frames) for _ in range(3)]
        pid, readings = first[1]["pid"], []

        def stalled():
            readings.append(box.sh(f"cut -d' ' -f14,15 /proc/{pid}/stat; sleep 0.2"))
            return len(readings) > 3 and len(set(readings[-4:])) == 1

        until(stalled)
        assert box.run("test -e /tmp/done").code == 1
        result = Result(first + list(frames))
    assert digest(output(result.frames)) == digest(random_bytes(1, 80))
    assert (result.code, result.exit["output_truncated"]) == (0, False)


def test_with_no_reader_the_last_16_mib_are_kept_and_the_gap_is_flagged(box):
    wait = "import os, time\nwhile not os.path.exists('/tmp/go'): time.sleep(0.02)\n"
    command = box.start(["python3", "-c", wait + random_source(2, 40)])
    box.sh("touch /tmp/go")
    until(lambda: "state" in box.process(command), 12)  # sooner than a reader's place would be given up
    result = box.collect(command)
    kept = output(result.frames)
    assert 16 * MIB <= len(kept) < 17 * MIB
    assert random_bytes(2, 40).endswith(kept)
    assert (result.frames[2]["type"], result.frames[2]["reason"]) == (
        "resync_required",
        "cursor_out_of_window",
    )
    assert result.exit["output_truncated"] is True


@pytest.mark.slow
def test_the_sandbox_wide_cap_drops_the_oldest_finished_output_first(box):
    commands = [box.command("head -c 15M /dev/zero") for _ in range(6)]
    for command in commands:
        assert len(output(box.collect(command).frames)) == 15 * MIB
    oldest, newest = box.collect(commands[0]), box.collect(commands[-1])
    assert (output(oldest.frames), oldest.code, oldest.exit["output_truncated"]) == (b"", 0, True)
    assert (len(output(newest.frames)), newest.exit["output_truncated"]) == (15 * MIB, False)


def test_output_and_exit_outlast_the_client_and_a_suspend_and_nothing_runs_twice(box):
    command = box.start("echo ran >> /tmp/runs; echo out; echo err >&2; exit 3")
    until(lambda: "state" in box.process(command))
    box.act("suspend", "wake")
    for _ in range(2):
        result = box.collect(command)
        assert (result.stdout, result.stderr, result.code) == ("out\n", "err\n", 3)
    assert box.sh("cat /tmp/runs") == "ran"


def test_the_management_token_can_fetch_output_beside_an_attached_client(box):
    command = box.command("echo one; until [ -e /tmp/go ]; do sleep 0.02; done; echo two")
    path = f"{box.path}/processes/{command['process_id']}/events"
    assert box.api.get(path).status_code == 404
    with box.attach(command) as frames, box.api.stream("GET", path, headers=SSE) as onlooker:
        box.sh("touch /tmp/go")
        assert Result(list(frames)).stdout == Result(list(events(onlooker))).stdout == "one\ntwo\n"


def test_an_open_stream_carries_on_across_suspends_with_no_byte_lost_or_doubled(box):
    command = box.command(["python3", "-c", random_source(3, 60)])
    seen = []
    with box.attach(command) as frames:
        for _ in range(3):
            seen += [next(frames) for _ in range(100)]
            box.act("suspend", "wake")
        result = Result(seen + list(frames))
    assert digest(output(result.frames)) == digest(random_bytes(3, 60))
    assert "backend_reconnected" in {frame["type"] for frame in result.frames}


def test_kill_ends_children_that_escaped_too(box):
    command = box.command(ESCAPES + "wait")
    with box.attach(command) as frames:
        read_until(frames, b"armed")
        assert len(sleepers(box)) == 4
        box.kill(command)
        result = Result(list(frames))
    assert (result.code, result.exit["status"], sleepers(box)) == (137, "signaled", [])


def test_timeout_ends_children_too(box):
    for seconds in (4, 16, 64):  # on a busy host, the timeout may come before the children
        result = box.run(ESCAPES + "wait", timeout=f"{seconds * PATIENCE}s")
        if result.stdout:
            break
    assert (result.stdout, result.code, result.exit["status"]) == ("armed\n", 124, "timed_out")
    assert sleepers(box) == []


def test_kill_spares_other_commands_and_reaches_the_children_of_one_that_has_exited(box):
    bystander = box.start(["sleep", "9009"])
    command = box.command(ESCAPES)
    assert box.collect(command).code == 0
    box.kill(command)
    assert sleepers(box) == [str(box.process(bystander)["pid"])]


def test_a_background_child_does_not_hold_the_command_and_can_still_write(box):
    child = (
        "until [ -e /tmp/go ]; do sleep 0.02; done; head -c 5M /dev/zero && echo late >&2 && touch /tmp/wrote"
    )
    result = box.run(f"({child}) & echo bye", timeout=f"{3 * PATIENCE}s")
    assert (result.stdout, result.code) == ("bye\n", 0)
    box.sh(f"sleep {3 * PATIENCE}.5; touch /tmp/go")  # past the timeout, which ended with the command
    until(lambda: box.run("test -e /tmp/wrote").code == 0)


def test_stdin_is_at_end_of_file_unless_a_websocket_feeds_it(box):
    assert box.sh("cat; echo done") == box.sh("cat; echo done", stdin=True) == "done"


def test_a_command_gets_its_user_directory_and_variables_and_nothing_of_the_agent(api, runtime):
    box = api.create(runtime=runtime, env={"A": "sandbox", "B": "sandbox"})
    assert (
        box.sh('echo "$(id -un) $PWD $HOME $A $B $(umask)"', env={"B": "it's é"})
        == "user /home/user /home/user sandbox it's é 0022"
    )
    assert box.sh("id -u; id -G; pwd", user="root", cwd="/etc").split() == ["0", "0", "/etc"]
    assert box.sh("pwd", cwd=".local") == "/home/user/.local"
    assert box.sh("echo $SPACEBOX_SANDBOX_ID") == box.id
    assert box.sh(["ls", "/proc/self/fd"]).split() == ["0", "1", "2", "3"]
    assert box.sh("trap -p; yes | head -1; echo ${PIPESTATUS[0]}").split() == ["y", "141"]
    assert (
        box.python("import os; print(os.getresuid(), os.getresgid())").stdout
        == "(1000, 1000, 1000) (1000, 1000, 1000)\n"
    )
    assert box.run("echo a > /dev/stdout; echo b > /dev/stderr").stderr == "b\n"


def test_a_command_that_cannot_start_is_a_clear_error_every_time(box):
    for command, fields, status, words in (
        (["no-such-program"], {}, 404, "'no-such-program' was not found"),
        (["./absent"], {}, 404, "No such file"),
        (["/etc/passwd"], {}, 403, "Permission denied"),
        (["true"], {"cwd": "/no/such/place"}, 404, "directory '/no/such/place'"),
        (["true"], {"cwd": "/etc/passwd"}, 400, "Not a directory"),
        (["true"], {"cwd": "/root"}, 403, "directory '/root'"),
        (["true"], {"user": "nobody-here"}, 400, "no user 'nobody-here'"),
    ):
        created = box.command(command, **fields)
        for _ in range(2):
            with box.attach_raw(created) as response:
                assert (response.status_code, command, fields) == (status, command, fields)
                assert words in response.json()["error"]["message"]


@pytest.mark.slow
def test_many_commands_at_once_each_get_their_own_output(box):
    with ThreadPoolExecutor(30) as threads:
        results = list(threads.map(lambda n: box.run(f"echo {n}; exit {n}"), range(120)))
    assert [(result.stdout, result.code) for result in results] == [(f"{n}\n", n) for n in range(120)]


@pytest.mark.slow
def test_the_agent_does_not_grow_with_the_number_of_commands_and_the_store_keeps_their_exits(box):
    def footprint():
        return [
            int(word)
            for word in box.sh("ls /proc/1/fd | wc -l; ls /proc/1/task | wc -l", user="root").split()
        ]

    first = box.command("echo gone; exit 5")
    box.collect(first)
    before = footprint()
    for _ in range(100 if IN_RIG else 1100):
        assert box.run(["true"]).code == 0
    assert all(now <= then + 4 for now, then in zip(footprint(), before, strict=True))
    result = box.collect(first)
    assert (result.stdout, result.code, result.exit["output_truncated"]) == (
        ("gone\n", 5, False) if IN_RIG else ("", 5, True)
    )


def test_a_long_command_is_remembered_from_its_end_not_its_start(box):
    long = box.start("until [ -e go ]; do sleep 0.05; done; echo result; exit 7")
    bulky = ["true", "x" * 120_000, "y" * 120_000]  # twenty of these pass the cap on remembered commands
    for _ in range(20):
        box.run(bulky)
    box.sh("touch go; sleep 2.5")
    box.run(bulky)
    result = box.collect(long)
    assert (result.stdout, result.code) == ("result\n", 7)


@pytest.mark.slow
def test_a_reader_that_stalls_through_wakes_loses_nothing(box):
    with box.attach(box.command("head -c 60M /dev/zero")) as frames:
        seen = [next(frames) for _ in range(4)]
        box.sh("sleep 3")  # the buffers on the way fill up
        box.act("suspend", "wake")
        box.sh("sleep 20")  # longer than the agent holds a place unasked
        box.act("suspend")
        time.sleep(20)
        box.act("wake")
        box.sh("sleep 3")
        seen += frames
    assert len(output(seen)) == 60 * MIB


def test_a_sandbox_does_not_doze_off_with_output_still_on_its_way(box):
    command = box.command("head -c 14M /dev/zero")
    with box.attach(command) as frames:
        seen = []
        while "state" not in box.process(command):
            seen += itertools.islice(frames, 4)
        time.sleep(4)  # in which it would doze off
        seen += frames
    assert (len(output(seen)), {frame["type"] for frame in seen[2:-2]}) == (14 * MIB, {"stdout"})
