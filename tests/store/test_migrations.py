"""A database that an earlier version filled opens whole."""

import json
from datetime import UTC, datetime

import pytest
from alembic import command
from sqlalchemy import text

from spacebox.model.egress.documents import read_policy
from spacebox.model.egress.events import Event, EventKind, Reason, Recorded
from spacebox.model.egress.policy import Egress, Policy
from spacebox.model.idle import short_form
from spacebox.store import egress_logs, operations, sandboxes, templates, upgrade, workers

TIMES = {"created_at": 1_000_000, "updated_at": 2_000_000}
RESOURCES = {"vcpu": None, "memory_mib": None, "disk_mib": None}
SPEC = {"template": "seed", "runtime": None, "name": "etl", "env": {}, "metadata": {"job": 17}, "idle": None}
SANDBOX = {"spec": json.dumps(SPEC | {"resources": RESOURCES}), "generation": 3} | TIMES
OPERATION = {"action": "pause", "sandbox_id": "a", "state": "queued", "progress": "asked", "last_event": 1}
ROWS_AT_0001 = [
    *(("organizations", {"id": name, "name": name, "created_at": 0}) for name in ("org", "other")),
    ("sandboxes", {"id": "a", "org_id": "org", "state": "running"} | SANDBOX),
    ("sandboxes", {"id": "b", "org_id": "other", "state": "suspended", "snapshot_id": "snap"} | SANDBOX),
    ("labels", {"sandbox_id": "a", "key": "job", "value": "17"}),
    ("templates", {"id": "seed", "scope": "", "name": "seed", "description": "The first."} | TIMES),
    ("tags", {"template_id": "seed", "tag": "latest", "digest": "sha256:0"}),
    ("operations", {"id": "op", "org_id": "org"} | OPERATION | TIMES),
    (
        "operation_events",
        {"operation_id": "op", "sequence": 1, "type": "created", "message": "", "created_at": 0},
    ),
]


@pytest.fixture
def upgraded(empty):
    command.upgrade(upgrade.alembic_config(empty), "0001")
    for table, row in ROWS_AT_0001:
        marks = ", ".join(f":{name}" for name in row)
        empty.execute(text(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({marks})"), row)
    idle = {"idle": {"seconds": 60, "action": "suspend", "wakes": True}, "resources": RESOURCES}
    shape = {"runtime": "gvisor", "size": {"vcpu": 1, "memory_mib": 256, "disk_mib": 1}}
    insert = (
        "INSERT INTO sandboxes (id, org_id, state, generation, spec, shape, idle_deadline,"
        " created_at, updated_at) VALUES ('idle', 'org', 'running', 1, :spec, :shape, 90000000, 0, 0)"
    )
    empty.execute(text(insert), {"spec": json.dumps(SPEC | idle), "shape": json.dumps(shape)})
    upgrade.to_latest(empty)
    return empty


def test_every_row_keeps_its_values_and_can_be_read(upgraded):
    for table, row in ROWS_AT_0001:
        assert tuple(row.values()) in upgraded.exec_driver_sql(f"SELECT {', '.join(row)} FROM {table}").all()
    if upgraded.dialect.name == "sqlite":
        assert upgraded.exec_driver_sql("PRAGMA foreign_key_check").all() == []
    sandbox = sandboxes.get(upgraded, "a")
    assert (sandbox.spec.name, sandbox.created_at) == ("etl", datetime.fromtimestamp(1, UTC))
    assert templates.whole(upgraded, templates.find(upgraded, "org", "seed")).tags == {"latest": "sha256:0"}
    operation = operations.oldest_open(upgraded, "a")
    assert (operation.id, operation.found_state) == ("op", None)


def test_an_earlier_sandbox_denies_all_until_it_is_given_a_policy(upgraded):
    assert templates.find(upgraded, "org", "seed").network_policy is None
    policy = read_policy(
        {"egress": {"default_action": "deny", "allow": [{"domain": "a.test", "ports": [22]}]}}
    )
    egress = Egress(policy, ("logs",), version=2)
    sandboxes.update(upgraded, sandboxes.get(upgraded, "a"), egress=egress)
    assert [sandboxes.get(upgraded, name).egress for name in "ab"] == [egress, Egress(Policy(False, (), ()))]


def test_an_earlier_sandbox_gets_an_empty_record_in_its_organization(upgraded, now):
    logs = [egress_logs.get(upgraded, name) for name in "ab"]
    assert logs == [egress_logs.Log("a", "org"), egress_logs.Log("b", "other")]
    event = Event(now, EventKind.LOOKUP, Reason.DEFAULT_DENY)
    egress_logs.append(upgraded, "a", "first", [event], 0)
    assert egress_logs.events(upgraded, "a", None, 0, 10) == [Recorded(1, event)]


def test_an_earlier_idle_policy_keeps_its_meaning_and_its_deadline(upgraded):
    sandbox, deadline = sandboxes.get(upgraded, "idle"), datetime.fromtimestamp(90, UTC)
    assert (sandbox.spec.idle, sandbox.memory_mib) == (short_form("60s", None), 256)
    assert sandbox.idle_deadline == sandbox.due_at == deadline


def test_all_that_there_was_lies_with_the_local_worker(upgraded):
    assert [each.id for each in workers.everyone(upgraded)] == ["local"]
    assert [each.id for each in sandboxes.depending_on(upgraded, "local")] == ["a", "b", "idle"]
