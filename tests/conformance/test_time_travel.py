"""Checkpoints, forks, rollbacks and stops, on every runtime."""

import asyncio
import os

import pytest
from harness.api import SSE, events, key, read_until
from harness.files import diff, problem, read, write
from harness.waiting import until

# It has a secret in its memory alone, and shows it on request.
KEEPER = """
import os, signal, time
secret = os.urandom(8).hex()
def show(*_):
    with open("/tmp/part", "w") as file:
        print(secret, os.urandom(8).hex(), open("/.spacebox/run/sandbox-id").read(), file=file)
    os.rename("/tmp/part", "/tmp/shown")
signal.signal(signal.SIGUSR1, show)
print("ready", flush=True)
while True:
    signal.pause()
"""


def start_keeper(box):
    command = box.command(["python3", "-c", KEEPER])
    with box.attach(command) as frames:
        read_until(frames, b"ready")
    return command


def ask(box, keeper):
    """Its secret, fresh random bytes, and the id of the sandbox that it is in."""
    box.api.post(
        f"{box.path}/processes/{keeper['process_id']}:signal", json={"signal": 10}
    ).raise_for_status()
    return box.sh("until test -e /tmp/shown; do sleep 0.05; done; cat /tmp/shown; rm /tmp/shown").split()


@pytest.mark.timeout(600)
def test_a_fork_has_its_parents_memory_processes_and_disk_and_an_identity_of_its_own(api, runtime):
    hook = ["sh", "-c", "echo $SPACEBOX_SANDBOX_ID > /tmp/hooked"]
    parent = api.create(runtime=runtime, env={"KEPT": "yes"}, metadata={"job": 1}, restore_hook=hook)
    keeper = start_keeper(parent)
    write(parent, "file", b"before")
    follower = parent.command("echo one; until test -e go; do sleep 0.05; done; echo two")
    with parent.attach(follower) as frames:
        read_until(frames, b"one")
        children = parent.fork(2)
        parent.sh("touch go; echo parent > file; ! test -e /tmp/hooked")
        assert read_until(frames, b"two")
    assert (parent.state, parent.snapshots()) == ("running", [])

    family = [parent, *children]
    secrets, randoms, ids = zip(*(ask(each, keeper) for each in family), strict=True)
    assert (len(set(secrets)), len(set(randoms)), list(ids)) == (1, 3, [each.id for each in family])
    for child in children:
        assert (
            child.sh("cat file /tmp/hooked; echo $KEPT $SPACEBOX_SANDBOX_ID")
            == f"before{child.id}\nyes {child.id}"
        )
        assert [child.read()[name] for name in ("forked_from", "metadata")] == [parent.id, {"job": 1}]
    first, second = children
    first.sh("touch go; echo first > file")
    with api.stream("GET", f"{first.path}/processes/{follower['process_id']}/events", headers=SSE) as stream:
        assert read_until(events(stream), b"one\ntwo")
    assert (read(second, "file"), "exit_code" in second.process(follower)) == (b"before", False)
    for child in children:
        child.act("delete")

    for action, state in (("pause", "paused"), ("suspend", "suspended")):
        parent.act(action)
        (child,) = parent.fork()
        assert (parent.state, child.state, ask(child, keeper)[0]) == (state, "running", secrets[0])
        child.act("delete")
    parent.act("wake")
    assert ask(parent, keeper)[0] == secrets[0]


@pytest.mark.timeout(600)
def test_a_rollback_brings_back_memory_and_disk_and_a_snapshot_makes_new_sandboxes(server, box):
    keeper = start_keeper(box)
    secret = ask(box, keeper)[0]
    write(box, "file", b"good")
    snapshot = box.checkpoint(label="good", keep=True)
    (shown,) = box.snapshots()
    assert [shown[name] for name in ("id", "label", "snapshot_type", "state")] == [
        snapshot,
        "good",
        "full",
        "ready",
    ]
    assert shown["size_bytes"] > 2**20
    box.kill(keeper)
    later = box.start("echo bad > file; echo ran >> count; sleep 1000")
    until(lambda: read(box, "file") == b"bad\n")

    assert box.result("rollback", snapshot_name="good", auto_restart=True)["state"] == "running"
    assert (read(box, "file"), ask(box, keeper)[0]) == (b"good", secret)
    renewed = box.api.post(f"{box.path}/sessions/{later['session_id']}:renew").json()
    assert box.collect(renewed).exit["status"] == "unknown"
    box.sh("! test -e count; echo again > file")  # that command does not run a second time

    asyncio.run(server.instance(box).cgroup.destroy())
    until(lambda: box.state == "failed")
    assert box.result("rollback", snapshot_name=snapshot)["state"] == box.state == "suspended"
    copy = box.api.create(template=snapshot, name="copy")
    assert (read(copy, "file"), ask(copy, keeper)[0], copy.read()["template"]) == (b"good", secret, "seed")
    copy.act("delete")

    assert box.api.delete(f"/v1/snapshots/{snapshot}").status_code == 204
    assert (box.snapshots(), box.submit("rollback", snapshot_name="good").status_code) == ([], 404)
    box.act("wake")  # from the files, which have stayed for it
    assert ask(box, keeper)[0] == secret
    until(lambda: not os.listdir(server.home.snapshots))


DISK = r"""
cd /home/user; rm /etc/issue; rm -r /etc/skel; mkdir /etc/skel; : > /etc/skel/only
head -c 3000000 /dev/urandom > random; ln random twin; chown 1234:5 random; chmod 4750 random
echo start > sparse; truncate -s 300M sparse; echo end >> sparse; truncate -s 100K zeros
ln -s nowhere link; mkfifo pipe; touch -d '2001-02-03 04:05:06.123456789' "$(printf 'odd\n\377')"
python3 -c 'import os; os.setxattr("sparse", "user.note", b"\xff\0")'
"""
SURVEY = r"""
cd /home/user; stat -c '%N %F %a %u:%g %h %s %y' [!l]*; readlink link; cksum random sparse zeros
ls -A /etc/skel; ls /etc/issue*; python3 -c 'import os; print(os.getxattr("sparse", "user.note"))'
"""


@pytest.mark.timeout(900)
def test_a_stop_keeps_the_disk_exactly_and_ends_the_processes_in_good_order(api, runtime):
    box = api.create(runtime=runtime, resources={"disk_mib": 400}, idle_timeout="1h")
    box.sh(DISK, user="root")
    before, changed = box.sh(SURVEY, user="root"), diff(box)
    polite = box.command("trap 'echo bye > /tmp/farewell; exit' TERM; echo ready; sleep 1000 & wait")
    with box.attach(polite) as frames:
        read_until(frames, b"ready")
    assert box.result("stop")["controller_response"] == {"ok": True, "disk_kept": True}
    assert box.state == "stopped"
    wake = {"reason": "sandbox_not_running", "state": "stopped", "wake": f"POST {box.path}:start"}
    assert problem(box.post_command("true")) == (409, "conflict", wake)
    assert box.attempt("wake")["terminal_error_code"] == "conflict"
    assert api.finish(box.patch(resources={"vcpu": 2}))["state"] == "succeeded"

    box.act("start")
    assert (box.sh(SURVEY, user="root"), read(box, "/tmp/farewell")) == (before, b"bye\n")
    assert diff(box) == changed | {"/tmp/farewell": "added"}
    assert api.get(f"{box.path}/processes").json()["data"] == []
    assert api.get(f"{box.path}/stats").json()["cpu_max"] == "200000 100000"

    box.start("trap 'echo asked > /tmp/farewell' TERM; echo more > /tmp/more; while :; do sleep 1; done")
    until(lambda: box.run("test -s /tmp/more").code == 0)
    box.act("suspend", "kill")
    snapshot = box.checkpoint()
    assert [each["snapshot_type"] for each in box.snapshots()] == ["disk"]
    copy = api.create(template=snapshot)
    assert copy.sh("cat /tmp/farewell /tmp/more") == "bye\nmore"


def volume(api, name, runtime):
    response = api.post("/v1/volumes", json={"name": name, "size_mib": 32, "runtime": runtime}, headers=key())
    assert response.status_code == 201, response.text


@pytest.mark.timeout(900)
def test_a_volume_outlives_its_one_writer_and_serves_many_readers(api, runtime):
    volume(api, "data", runtime)
    volume(api, "spare", runtime)
    writing, reading = (
        {"volume": "data", "mount": "/srv/data"},
        {"volume": "data", "permissions": "read_only"},
    )
    writer = api.create(volume_mounts=[writing, {"volume": "spare"}])
    assert writer.read()["runtime"] == runtime
    writer.sh("echo one > /srv/data/file; echo x > /volumes/spare/x")
    assert "No space left" in writer.run("head -c 64M /dev/zero > /volumes/spare/full").stderr
    for wanted in (writing, reading):
        refused = api.post(
            "/v1/sandboxes", json={"template": "seed", "volume_mounts": [wanted]}, headers=key()
        )
        assert problem(refused) == (409, "conflict", {"reason": "volume_in_use"})
    assert api.delete("/v1/volumes/data").status_code == 409
    for action, body in (("fork", {}), ("checkpoint", {}), ("rollback", {"snapshot_name": "any"})):
        assert problem(writer.submit(action, **body)) == (
            412,
            "failed_precondition",
            {"reason": "writable_volume"},
        )
    writer.act("suspend", "wake")
    writer.sh("echo two >> /srv/data/file")
    assert "/srv/data/file" not in diff(writer)
    writer.act("delete")

    reader = api.create(volume_mounts=[reading])
    (second,) = reader.fork()
    assert sorted(api.get("/v1/volumes/data").json()["readers"]) == [reader.id, second.id]
    for each in (reader, second):
        assert each.sh("cat /volumes/data/file; ls -A /volumes/data") == "one\ntwo\nfile"
    assert reader.run("mount -o remount,rw /volumes/data; : > /volumes/data/file", user="root").code != 0
    assert reader.run("test -b /dev/vdd && echo x > /dev/vdd && sync /dev/vdd", user="root").code != 0
