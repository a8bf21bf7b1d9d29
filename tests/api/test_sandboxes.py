"""Creating, reading and listing sandboxes."""

from datetime import timedelta

import pytest
from harness.api import Box, key
from harness.contract import failed_box, is_id, moment, pages, post_sandbox, refused


def conditions(box):
    return {each["condition_type"]: (each["status"], each["reason"]) for each in box.read()["conditions"]}


def listed(api, **params):
    return [sandbox["id"] for page in pages(api, "/v1/sandboxes", **params) for sandbox in page]


def test_a_sandbox_repeats_what_was_asked_for_but_never_its_env(api):
    metadata = {"job": 2**63 - 1, "live": True, "owner": "zoë"}
    fields = {"name": "etl", "metadata": metadata, "resources": {"vcpu": 2}, "env": {"KEY": "hunter2"}}
    accepted = post_sandbox(api, template="seed:latest", **fields)
    assert set(accepted.json()) == {"operation_id", "sandbox_id"}
    assert is_id("op_", accepted.json()["operation_id"])
    box = Box(api, api.finish(accepted)["target_id"])
    assert is_id("sbx_", box.id)
    sandbox = box.read()
    assert listed(api) == [box.id] == [sandbox.pop("id")]
    assert "hunter2" not in str(sandbox)
    created, updated, expires = (moment(sandbox.pop(f"{n}_at")) for n in ("created", "updated", "expires"))
    assert created <= updated <= expires - timedelta(hours=6)
    assert sandbox.pop("auto_lifecycle")
    assert sandbox.pop("start")["path"] in ("cold", "snapshot")
    assert sandbox.pop("template_digest").startswith("sha256:")
    assert all(set(c) == {"condition_type", "status", "reason", "message"} for c in sandbox.pop("conditions"))
    assert sandbox == {
        "name": "etl",
        "state": "running",
        "failure_code": None,
        "failure": None,
        "template": "seed:latest",
        "image": None,
        "runtime": "gvisor",
        "resources": {"vcpu": 2, "memory_mib": None, "disk_mib": None},
        "metadata": metadata,
        "egress_profiles": [],
        "idle_timeout": "21600s",
        "idle_action": "suspend",
        "max_lifetime": None,
        "suspended_retention": None,
        "checkpoint_every": None,
        "deadline": None,
        "deadline_action": None,
        "ports_public": False,
        "volume_mounts": [],
        "forked_from": None,
        "worker": "local",
        "unreachable": False,
        "snapshot_stored": False,
    }
    assert sandbox["metadata"]["live"] is True
    assert box.sh("echo $KEY") == "hunter2"


def test_conditions_follow_the_state_and_a_deleted_sandbox_is_gone(box):
    assert conditions(box) == {"ready": ("true", "running"), "network_ready": ("true", "placed")}
    box.act("pause")
    assert conditions(box) == {"ready": ("false", "paused"), "network_ready": ("true", "placed")}
    box.act("suspend")
    assert conditions(box) == {"ready": ("false", "suspended"), "network_ready": ("unknown", "unplaced")}
    box.act("delete")
    refused(box.api.get(box.path), 404, "not_found")
    assert listed(box.api) == []


def test_a_failed_sandbox_says_why(api):
    sandbox = failed_box(api).read()
    assert (sandbox["state"], sandbox["failure_code"]) == ("failed", "runtime_failure")
    assert "no-such-template" in sandbox["failure"]["message"]
    assert (sandbox["name"], sandbox["template_digest"], sandbox["metadata"]) == (None, None, {})


def test_a_breached_limit_is_400_with_its_field_and_makes_nothing(api):
    breaches = {
        "name": ["é" * 129, "a\0"],
        "env": [
            {f"K{n}": "" for n in range(257)},
            {"K" * 129: ""},
            {"K": "v" * 8193},
            {f"K{n}": "v" * 8192 for n in range(8)},
            {"K": "\0"},
        ],
        "metadata": [
            {f"k{n}": n for n in range(65)},
            {"k" * 129: 1},
            {"k": "v" * 1025},
            {f"k{n}": "v" * 1024 for n in range(16)},
            {"k\0": 1},
            {"k": 2**63},
        ],
    }
    for field, values in breaches.items():
        for value in values:
            assert refused(post_sandbox(api, **{field: value}), 400) == {"field": field}
    for name, values in {"vcpu": (0, 33), "memory_mib": (127, 8193), "disk_mib": (0, 131073)}.items():
        for value in values:
            assert refused(post_sandbox(api, resources={name: value}), 400) == {"field": f"resources.{name}"}
    assert listed(api) == []


def test_a_value_at_its_limit_is_accepted(api):
    failed_box(api, name="é" * 128, env={f"K{n}": "" for n in range(255)} | {"K" * 128: "v" * 8192})
    failed_box(api, metadata={f"k{n}": -(2**63) for n in range(63)} | {"k" * 128: "v" * 1024})
    failed_box(api, resources={"vcpu": 32, "memory_mib": 8192, "disk_mib": 131072})
    failed_box(api, name=None, runtime=None, resources=None, auto_lifecycle=None, network_policy=None)


def test_an_idle_timeout_is_a_duration_of_whole_seconds_and_is_reported_in_seconds(api):
    for text, shown in (("45s", "45s"), ("2.5m", "150s"), ("0.5h", "1800s"), ("49710d", "4294944000s")):
        sandbox = failed_box(api, idle_timeout=text).read()
        assert (sandbox["idle_timeout"], sandbox["idle_action"]) == (shown, "suspend")
    for text in ("0s", "45", "5ms", "1h30m", "-1s", "0.5s", "1e3s", " 1s", "1S", "1000000000s", "49711d"):
        refused(post_sandbox(api, idle_timeout=text), 400)


def test_the_two_forms_of_idle_policy_do_not_mix(api):
    refused(post_sandbox(api, idle_action="delete"), 400)
    refused(post_sandbox(api, idle_timeout="1h", auto_lifecycle={}), 400)
    sandbox = api.create(auto_lifecycle={}).read()
    assert (sandbox["idle_timeout"], sandbox["idle_action"], sandbox["expires_at"]) == (None, None, None)


def test_a_policy_that_would_not_be_enforced_is_refused(api):
    for field, value in (("volume_mounts", [{"type": "ebs"}]),):
        assert refused(post_sandbox(api, **{field: value}), 400) == {"field": field}


def test_a_list_is_newest_first_and_pages_survive_changes(api):
    ids = [failed_box(api).id for _ in range(5)][::-1]
    assert [len(page) for page in pages(api, "/v1/sandboxes", limit=2)] == [2, 2, 1]
    assert [len(page) for page in pages(api, "/v1/sandboxes", limit=5)] == [5]
    assert listed(api, limit=2) == listed(api, limit=65535) == ids
    cursor = api.get("/v1/sandboxes?limit=2").json()["next_cursor"]
    Box(api, ids[1]).act("delete")
    failed_box(api)
    assert listed(api, cursor=cursor) == ids[2:]


def test_a_page_has_100_unless_told(api):
    for _ in range(101):
        post_sandbox(api, template="no-such-template").raise_for_status()
    for params in ({}, {"limit": 0}):
        assert [len(page) for page in pages(api, "/v1/sandboxes", **params)] == [100, 1]


@pytest.mark.slow
def test_a_page_has_at_most_1000(api):
    for _ in range(1001):
        post_sandbox(api, template="no-such-template").raise_for_status()
    assert [len(page) for page in pages(api, "/v1/sandboxes", limit=65535)] == [1000, 1]


@pytest.mark.slow
def test_a_page_stops_at_8_mib(api):
    metadata = {f"k{n}": "\x01" * 1024 for n in range(15)}  # six bytes of JSON each
    for _ in range(95):
        post_sandbox(api, template="no-such-template", metadata=metadata).raise_for_status()
    assert len(api.get("/v1/sandboxes").content) <= 8 * 1024 * 1024
    assert len(set(listed(api))) == 95


def test_a_bad_limit_or_cursor_is_400(api):
    failed_box(api)
    operation = failed_box(api).attempt("pause")
    for limit in ("-1", "65536", "ten", "1.5"):
        refused(api.get("/v1/sandboxes", params={"limit": limit}), 400)
    ours = api.get("/v1/sandboxes?limit=1").json()["next_cursor"]
    foreign = api.get(f"/v1/operations/{operation['id']}/events?limit=1").json()["next_cursor"]
    for cursor in ("x", "pc1_a.b", ours.replace("pc1_", "pc1_AAAA"), foreign, "pc1_" + "a" * 5000 + ".b"):
        refused(api.get("/v1/sandboxes", params={"cursor": cursor}), 400)


def test_a_list_can_be_filtered_by_state_and_metadata(api):
    first = api.create(metadata={"team": "a", "job": 17}).id
    second = failed_box(api, metadata={"team": "a", "live": True, "sum": "1+1=2"}).id
    third = failed_box(api, metadata={"team": "b"}).id
    assert listed(api, state="running") == [first]
    assert listed(api, state="stopped") == []
    for both in ("running,failed", ["running", "failed"]):
        assert listed(api, state=both) == [third, second, first]
    assert listed(api, metadata="team=a", limit=1) == [second, first]
    assert listed(api, metadata=["team=a", "job=17"]) == [first]
    assert listed(api, metadata=["live=true", "sum=1+1=2"], state="failed") == [second]
    assert refused(api.get("/v1/sandboxes?state=asleep"), 400) == {"field": "state"}
    assert refused(api.get("/v1/sandboxes?metadata=team"), 400) == {"field": "metadata"}


def test_prefer_wait_puts_the_ended_operation_into_the_reply(api):
    accepted = post_sandbox(api, headers=key() | {"Prefer": "wait=60"})
    assert accepted.json()["operation"] == api.finish(accepted)


def test_fc_runs_on_gvisor_where_the_operator_accepts_that_and_says_so(api):
    assert api.create(runtime="fc").read()["runtime"] == "gvisor"


def test_fc_fails_without_the_fallback_and_names_the_setting(new_server):
    api = new_server().start().api
    for runtime in ("fc", "firecracker", "ch", "cloud-hypervisor"):
        operation = api.try_create(runtime=runtime)
        assert (operation["state"], operation["terminal_error_code"]) == ("failed", "failed_precondition")
        assert "SPACE_RUNTIME_FALLBACK=gvisor" in operation["terminal_error"]["message"]
    assert api.create(runtime="gv").read()["runtime"] == "gvisor"


def test_a_sandbox_with_no_disk_of_its_own_cannot_be_booted_and_stays_as_it_was(api):
    box = api.create()
    box.act("boot", "suspend")  # a running one is left alone
    assert (box.attempt("boot")["terminal_error"]["reason"], box.state) == ("no_disk", "suspended")
    box.act("wake")
