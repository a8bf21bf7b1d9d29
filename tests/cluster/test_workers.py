"""Who can join, who can call a worker, and what a worker is given."""

import json
import shutil
import socket
import ssl
import time
from contextlib import closing
from pathlib import Path

import pytest
from cryptography import x509
from harness.fleet import NOW, WORKERS, Fleet
from harness.waiting import until

from spacebox.wire import certificates, codec, frames
from spacebox.wire import worker as wire

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


@pytest.fixture(scope="module")
def shared_fleet(postgresql_host, s3_host, tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with closing(Fleet(folder, postgresql_host, s3_host, worker_certificate_seconds=10)) as fleet:
        fleet.add_control()
        fleet.add_worker("one", egress_packages=False, worker_cache_mib=0, max_memory_mib=1024)
        yield fleet


def refusal(member):
    member.process = member.spawn(member.command, text=True, prefix=member.host.prefix)
    words = member.process.communicate(timeout=90)[1]
    assert member.process.returncode == 1, words
    return words


def admission(worker):
    return json.loads(worker.home.admission.read_text())


def test_a_token_is_good_once_for_a_while_and_for_one_installation(fleet):
    worker = fleet.new_worker("late", join_token=fleet.workers["one"].settings["join_token"])
    assert "has expired, or is used up" in refusal(worker)
    worker.settings["join_token"] = brief = fleet.token(expires_in="1s")
    until(
        lambda: (
            not fleet.query(f"SELECT 1 FROM join_tokens WHERE id = '{brief[5:21]}' AND expires_at > {NOW}")
        )
    )
    assert "has expired, or is used up" in refusal(worker)
    name, secret, authority = fleet.token().split(".")
    worker.settings["join_token"] = f"{name}.{'0' * 64}.{authority}"
    assert "no join token of this installation" in refusal(worker)
    worker.settings |= {"join_token": f"{name}.{secret}.{authority}", "worker_name": "one"}
    assert "another worker is named one" in refusal(worker)
    worker.settings |= {"join_token": f"{name}.{secret}.{'0' * 64}", "worker_name": "late"}
    assert "is another installation" in refusal(worker)
    assert fleet.operator.delete(f"{WORKERS}/late").status_code == 204
    assert (
        fleet.api.post(f"{WORKERS}:token", json={}).status_code == fleet.api.get(WORKERS).status_code == 403
    )


def test_a_certificate_renews_itself_and_calls_go_on_past_its_end(fleet):
    box, worker = fleet.api.create(), fleet.workers["one"]
    first = x509.load_pem_x509_certificate(admission(worker)["certificate"].encode())
    until(lambda: box.sh("echo on") == "on" and time.time() > first.not_valid_after_utc.timestamp() + 1)


def test_a_worker_shows_as_ready_only_once_it_has_joined(fleet):
    worker = fleet.new_worker("late", join_token=fleet.workers["one"].settings["join_token"])
    worker.home.run.mkdir(exist_ok=True)
    worker.home.ready.touch()  # as a killed one leaves it
    worker.process = worker.spawn(worker.command, text=True, prefix=worker.host.prefix)
    until(worker.home.server_socket.exists)
    assert (worker.home.ready.exists(), fleet.workers["one"].home.ready.exists()) == (False, True)
    assert "is used up" in worker.process.communicate(timeout=90)[1]


@pytest.mark.parametrize("shows", ["nothing", "a worker's certificate"])
def test_only_control_can_call_a_worker(fleet, shows):
    worker, context = fleet.workers["one"], ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=admission(worker)["authority"])
    if shows != "nothing":
        certificates.load(context, admission(worker)["certificate"] + worker.home.relay_key.read_text())
    request = frames.pack(
        frames.DATA, frames.pack(frames.REQUEST, codec.encode(wire.Request(wire.Describe())))
    )
    with context.wrap_socket(
        socket.create_connection((worker.host.address, 8443)), server_hostname="worker.spacebox.internal"
    ) as sock:
        try:
            sock.sendall(request)
            answer = sock.recv(1)
        except OSError:
            answer = b""
    assert answer == b""


def test_no_role_of_a_worker_has_a_key_of_the_stores_and_the_relay_is_not_root(fleet):
    worker = fleet.workers["one"]
    kept = b"".join(
        path.read_bytes() for path in (*worker.home.relay.iterdir(), worker.home.installed, worker.log)
    )
    assert not [
        each
        for each in ("database-password", fleet.s3.KEY, fleet.settings["master_key"])
        if each.encode() in kept
    ]
    relay = Path(f"/proc/{worker.pid('relay')}")
    assert int((relay / "status").read_text().partition("Uid:")[2].split()[0]) > 0
    assert not (relay / "root" / worker.home.worker.relative_to("/")).exists()
    assert "fleet's worker" in worker.cli("serve").stderr


def test_no_sandbox_and_no_policy_goes_to_a_worker_that_cannot_honour_it(fleet):
    packages = {"egress": {"default_action": "deny", "allow_packages": True}}
    assert (
        "each one lacks the feature packages"
        in fleet.api.try_create(network_policy=packages)["terminal_error"]["message"]
    )
    assert (
        "no sandbox of that size"
        in fleet.api.try_create(resources={"memory_mib": 2048})["terminal_error"]["message"]
    )
    box = fleet.api.create()
    assert "lacks the feature packages; suspend it first" in box.try_policy(packages).json()["message"]
    box.act("suspend")
    fleet.api.finish(box.try_policy(packages))
    able = fleet.add_worker("able")
    box.act("wake")
    assert box.read()["worker"] == "able"

    able.kill()
    fleet.await_worker("able", reachable=False)
    assert fleet.operator.delete(f"{WORKERS}/able", params={"force": True}).status_code == 204
    assert box.read()["failure"]["reason"] == "worker_removed"
    fleet.api.finish(box.try_policy({"egress": {"default_action": "deny"}}))
    box.act("recover")
    assert box.read()["worker"] == "one"
    fleet.workers.pop("able").destroy_instances()
    shutil.rmtree(able.home.snapshots)  # nobody calls a worker that has been removed


def test_a_workers_copies_of_what_is_stored_stay_within_its_budget(fleet):
    box = fleet.api.create()
    box.sh("echo kept > note")
    box.act("suspend")
    until(lambda: not any(fleet.workers["one"].home.snapshots.iterdir()), 100)
    assert (box.state, box.read()["snapshot_stored"]) == ("suspended", True)
    box.act("wake")
    assert box.sh("cat note") == "kept"


def test_a_replica_with_another_key_or_no_blob_store_says_so(fleet):
    assert "master key is not this database's" in refusal(fleet.new_control(master_key="0" * 64))
    assert "set SPACE_BLOB_URL" in refusal(fleet.new_control(blob_url=None))


def test_a_worker_stays_out_of_a_database_that_does_not_know_it_and_keeps_its_sandboxes(fleet, new_fleet):
    box, worker = fleet.api.create(), fleet.workers["one"]
    (other := new_fleet(master_key=fleet.settings["master_key"])).add_control()
    worker.stop()
    usual = dict(worker.settings)
    worker.settings |= {"control_url": other.controls[0].api_url, "join_token": other.token()}
    try:
        worker.start()
        until(lambda: "this worker is not in the fleet" in worker.log.read_text())
    finally:
        worker.stop()
        worker.settings = usual
        fleet.bring_back("one")
    assert other.operator.get(WORKERS).json() == []
    assert box.run("true").code == 0
