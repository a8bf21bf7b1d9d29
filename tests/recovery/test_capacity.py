"""A host that is full, or fills up."""

import subprocess

import pytest
from harness.api import key
from harness.scarcity import overcommit_for
from harness.waiting import until


def test_a_full_host_refuses_a_create_and_a_wake_until_there_is_room(new_server):
    server = new_server(memory_overcommit=overcommit_for(1100)).start()
    first, second = server.api.create(), server.api.create()
    second.act("pause")
    refused = server.api.try_create()
    assert refused["terminal_error_code"] == "capacity_unavailable"
    assert "SPACE_MEMORY_OVERCOMMIT" in refused["terminal_error"]["message"]
    first.act("suspend")
    third = server.api.create()
    assert (first.attempt("wake")["terminal_error_code"], first.state) == (
        "capacity_unavailable",
        "suspended",
    )
    third.act("delete")
    first.act("wake")


@pytest.mark.parametrize("floor", ["min_free_memory_mib", "min_free_disk_mib"])
def test_a_create_is_refused_below_the_floor(new_server, floor):
    refused = new_server(**{floor: 2_000_000_000}).start().api.try_create()
    assert refused["terminal_error_code"] == "capacity_unavailable"
    assert floor.upper() in refused["terminal_error"]["message"]


@pytest.mark.parametrize("before", [[], ["pause"]], ids=["running", "paused"])
@pytest.mark.slow
def test_a_suspend_that_runs_out_of_disk_leaves_the_sandbox_as_it_was(own, snapshot_disk, before):
    snapshot_disk.leave_free(48)
    box = own.api.create()
    box.sh("head -c 60M /dev/urandom > data")
    sleeper = box.start(["sleep", "1000"])
    box.act(*before)
    state, failed = box.state, box.attempt("suspend")
    assert "no space left" in failed["terminal_error"]["message"].lower()
    assert (box.state, list(own.home.snapshots.iterdir())) == (state, [])
    box.act("wake")
    snapshot_disk.leave_free(1024)
    box.sh("sha256sum data > sum")
    box.act("suspend", "wake")
    assert "state" not in box.process(sleeper)
    box.sh("sha256sum -c sum")


@pytest.mark.slow
def test_a_sandbox_that_would_fill_the_hosts_disk_is_paused(new_server, runtime):
    server = new_server(runtimes=runtime)
    free_mib = int(subprocess.check_output(["df", "-m", "--output=avail", server.home.root]).split()[1])
    server.settings["min_free_disk_mib"] = 1
    server.start()
    filler, quiet = server.api.create(runtime=runtime), server.api.create(runtime=runtime)
    server.api.post("/v1/volumes", json={"name": "data", "size_mib": 512}, headers=key()).raise_for_status()
    writer = server.api.create(runtime=runtime, volume_mounts=[{"volume": "data"}])
    server.stop()
    server.settings["min_free_disk_mib"] = 4 * free_mib  # the same as a disk that has become nearly full
    server.start()
    filler.start("while :; do head -c 4M /dev/urandom >> data; sync; sleep 0.1; done")
    writer.start("while :; do head -c 4M /dev/urandom >> /volumes/data/file; sync; sleep 0.1; done")
    until(lambda: (filler.state, writer.state) == ("paused", "paused"))
    assert quiet.sh("echo fine") == "fine"
    assert filler.attempt("wake")["terminal_error_code"] == "capacity_unavailable"


@pytest.mark.slow
def test_two_homes_do_not_disturb_each_other(new_server, server):
    theirs = server.api.create()
    other = new_server().start()
    ours = other.api.create()
    assert other.api.get(theirs.path).status_code == 404
    other.crash("supervisor")
    assert other.cli("down").returncode == 0
    assert (theirs.sh("echo fine"), other.process.wait(30)) == ("fine", 0)
    other.start()
    assert ours.state == "suspended"
