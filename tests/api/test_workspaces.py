"""Updates, stats, sessions, and the limits of the file routes."""

import os

import pytest
from harness.api import SSE, events, key
from harness.files import b64, done, problem, verb
from harness.waiting import until

MIB = 2**20


def test_a_patch_changes_metadata_cpus_and_policies(server, api):
    box = api.create(metadata={"old": 1})
    lifecycle = {
        "wake": {"on": ["command"]},
        "condition_sets": {"command_idle": {"kind": "inactivity", "activity_source": "command"}},
        "stages": [
            {"condition_set": "command_idle", "at": f"{at}s", "action": act}
            for at, act in ((600, "pause"), (7200, "stop"))
        ],
        "running_commands_count": True,
    }
    change = {"metadata": {"new": True}, "resources": {"vcpu": 2}, "max_lifetime": "2h"}
    assert (
        api.finish(box.patch(**change, auto_lifecycle={"mode": "set", "policy": lifecycle}))["state"]
        == "succeeded"
    )
    shown = box.read()
    assert [shown[name] for name in ("metadata", "auto_lifecycle", "idle_timeout", "max_lifetime")] == [
        {"new": True},
        lifecycle,
        None,
        "7200s",
    ]
    assert [
        len(api.get(f"/v1/sandboxes?metadata={pair}").json()["data"]) for pair in ("old=1", "new=true")
    ] == [0, 1]
    assert box.submit("set_timeout", timeout="1m").status_code == 412

    box.act("suspend")
    assert problem(verb(box, "stat", path="/"))[0] == 409  # a file call is no command
    box.sh("head -c 20M /dev/zero > file; curl -s http://192.0.2.1; true")
    cgroup = server.instance(box).cgroup
    with open(cgroup._file("cpu.cfs_quota_us", "cpu.max")) as quota:
        assert quota.read().split()[0] == "200000"
    stats = until(lambda: (found := api.get(f"{box.path}/stats").json())["tcp_denied_connections"] and found)
    assert (stats["cpu_max"], stats["memory_max"], stats["net_gateway_reachable"]) == (
        "200000 100000",
        512 * MIB,
        True,
    )
    assert 20 * MIB <= stats["disk_max"] - stats["disk_free"] < 30 * MIB
    assert all(
        stats[name] > 0
        for name in ("cpu_usage_usec", "memory_current", "network_tx_bytes", "network_rx_bytes")
    )

    api.finish(box.patch(auto_lifecycle={"mode": "inherit_template_default"}, max_lifetime=None))
    assert (
        box.submit("set_timeout", timeout="20m").json()["idle_timeout"]
        == box.read()["idle_timeout"]
        == "1200s"
    )
    for bad in (
        {},
        {"resources": {"disk_mib": 5}},
        {"resources": {"vcpu": 0}},
        {"auto_lifecycle": {"mode": "set"}},
    ):
        assert box.patch(**bad).status_code == 400

    with api.stream("GET", f"{box.path}/lifecycle-events", headers=SSE) as lifecycle_events:
        with api.stream("GET", f"{box.path}/metrics-stream") as metrics:
            assert next(metrics.iter_lines()) == "event: metrics"
        box.act("pause", "resume", "enable_snapshots", "delete")
        assert [each["event_type"] for each in events(lifecycle_events)].count("operation.completed") == 4


def test_sessions_are_listed_by_kind_and_a_revoked_one_ends_while_its_process_lives(box):
    process, terminal = box.session("process", command=["sleep", "1000"]), box.session("terminal")
    listed = box.api.get(f"{box.path}/sessions", params={"limit": 1}).json()
    assert [(each["id"], each["attach"], each["scopes"]) for each in listed["data"]] == [
        (terminal["id"], None, ["terminal:connect"])
    ]
    for query in ({"cursor": listed["next_cursor"]}, {"kind": "process"}):
        assert [each["id"] for each in box.api.get(f"{box.path}/sessions", params=query).json()["data"]] == [
            process["id"]
        ]
    with box.attach(process) as frames:
        box.api.delete(f"{box.path}/sessions/{process['id']}").raise_for_status()
        assert list(frames)[-1] == {"type": "closed", "reason": "revoked"}
    renewal = box.api.post(f"{box.path}/sessions/{process['id']}:renew")
    assert problem(renewal) == (409, "conflict", {"reason": "session_ended"})
    assert "state" not in box.process({"process_id": process["id"]})


@pytest.mark.slow
def test_each_limit_of_the_file_verbs_holds_to_the_byte(box):
    data = os.urandom(16 * MIB)
    assert done(box, "write", path="big", data_base64=b64(data)) == {"bytes_written": 16 * MIB}
    assert verb(box, "read", path="big", length=16 * MIB).content == data
    one = {"path": "f", "data_base64": ""}
    assert done(box, "write_batch", entries=[one] * 256) == {"files_written": 256}
    assert done(box, "write_batch", entries=[one | {"data_base64": b64(data[: 3 * MIB - 1])}])
    box.python("import os; os.mkdir('many'); [open(f'many/{n}', 'w').close() for n in range(10_000)]")
    assert len(done(box, "list", path="many")["entries"]) == 10_000
    for name, body in (
        ("write", {"path": "big", "data_base64": b64(data + b"x")}),
        ("write", {"path": "big", "data_base64": "not base64"}),
        ("write_batch", {"entries": [one] * 257}),
        ("write_batch", {"entries": [one | {"data_base64": b64(data[: 3 * MIB])}]}),
        ("write_batch", {"entries": [one | {"append": True}], "parents": True}),
        *(("read", {"path": "big", "length": length}) for length in (0, 16 * MIB + 1)),
        ("read", {"path": "big", "length": 1, "offset": -1}),
        ("list", {"path": ".", "depth": 0}),
        ("list", {"path": ".", "depth": 2}),
        *(("stat", {"path": path}) for path in ("", "a\0", "a" * 4097, "C:\\Users")),
        ("modified", {"window_seconds": 1, "cursor": "x"}),
        ("changes_enable", {"enabled": False}),
    ):
        assert verb(box, name, **body).status_code == 400, (name, str(body)[:100])


def test_a_foreign_host_or_origin_is_refused(anonymous, api):
    own = f"http://{api.base_url.netloc.decode()}"
    for headers, expected in (
        ({"Host": "rebound.test"}, 403),
        ({"Host": "localhost.rebound.test"}, 403),
        ({"Host": "a b"}, 400),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": own.replace("127.0.0.1", f"1-{'0' * 32}.localhost")}, 403),
        ({"Origin": own}, 200),
        ({"Host": "localhost:1"}, 200),
    ):
        assert api.get("/v1/sandboxes", headers=headers).status_code == expected, headers
    assert anonymous.get("/readyz", headers={"Host": "pod.cluster.test"}).status_code == 200


@pytest.mark.slow
def test_a_templates_hook_runs_after_each_restore_and_a_fork_whose_hook_fails_is_not_handed_out(new_server):
    server, hook = new_server().start(), {"command": ["sh", "-c", "echo >> count; ! test -e fail"]}
    assert server.api.put("/v1/templates/seed/restore-hook", json=hook).status_code == 403
    server.operator.put("/v1/templates/seed/restore-hook", json=hook).raise_for_status()
    box = server.api.create()
    box.sh("! test -e count; touch fail")
    box.act("suspend", "wake", "pause", "wake")
    assert box.sh("wc -l < count") == "1"
    (result,) = box.result("fork")["results"]
    assert result["error"]["reason"] == "restore_hook_failed"
    until(lambda: len(server.api.get("/v1/sandboxes").json()["data"]) == 1)


@pytest.mark.slow
def test_a_snapshot_needs_the_very_volume_that_it_had(api):
    def create(**fields):
        return api.post("/v1/sandboxes", json={"template": "seed", **fields}, headers=key())

    api.post("/v1/volumes", json={"name": "data", "size_mib": 16}, headers=key()).raise_for_status()
    for mount in ("/", "/proc/x", "relative", "/a/../b", "/volumes/other"):
        assert create(volume_mounts=[{"volume": "data", "mount": mount}]).status_code == 400
    reader = api.create(volume_mounts=[{"volume": "data", "permissions": "read_only"}])
    snapshot = reader.checkpoint(keep=True)
    reader.act("delete")
    api.create(template=snapshot).act("delete")
    api.create(volume_mounts=[{"volume": "data"}]).act("delete")
    assert problem(create(template=snapshot))[2] == {"reason": "volume_changed"}
    assert api.delete("/v1/volumes/data").status_code == 204
    assert problem(create(template=snapshot))[2] == {"reason": "volume_lost"}
