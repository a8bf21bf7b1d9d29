"""The state that follows from what a worker holds."""

from datetime import UTC, datetime

import pytest

from spacebox.control.transitions import observe
from spacebox.model.sandboxes import Sandbox, SandboxSpec
from spacebox.model.shapes import Resources
from spacebox.model.states import Failure, State
from spacebox.wire.worker import Holdings, InstanceReport, Phase, SnapshotReport

NOW = datetime(2027, 1, 5, tzinfo=UTC)
SPEC = SandboxSpec("seed", None, None, {}, {}, Resources(), None)
CRASH, REFUSED = Failure("out_of_memory", "it crashed"), Failure("internal", "the call failed")
OLD, CURRENT = SnapshotReport("snap_old", 1), SnapshotReport("snap_current", 2)


def sandbox(state, **changes):
    return Sandbox("sbx_1", "org", SPEC, state, NOW, NOW, generation=2, **changes)


def instance(phase, generation=2, failure=None):
    return InstanceReport(generation, phase, failure)


@pytest.mark.parametrize(
    "state", sorted(set(State) - {State.CREATING, State.FAILED, State.DELETING, State.DELETED})
)
@pytest.mark.parametrize(("phase", "seen"), [(Phase.RUNNING, State.RUNNING), (Phase.PAUSED, State.PAUSED)])
def test_a_live_instance_decides_whatever_snapshots_there_are(state, phase, seen):
    holdings = Holdings(instance(phase), (OLD, CURRENT))
    assert observe(sandbox(state, snapshot_id=OLD.id), holdings, REFUSED) == (seen, None, None)


@pytest.mark.parametrize("left", [None, instance(Phase.ENDED, failure=CRASH)])
def test_a_suspend_that_saved_before_a_crash_counts(left):
    holdings = Holdings(left, (OLD, CURRENT))
    assert observe(sandbox(State.SUSPENDING), holdings, REFUSED) == (State.SUSPENDED, CURRENT.id, None)


@pytest.mark.parametrize("left", [None, instance(Phase.ENDED, failure=CRASH)])
def test_a_wake_that_failed_leaves_the_sandbox_suspended(left):
    waking = sandbox(State.RESTORING, snapshot_id=OLD.id)
    assert observe(waking, Holdings(left, (OLD,)), REFUSED) == (State.SUSPENDED, OLD.id, None)


@pytest.mark.parametrize(
    "holdings",
    [
        pytest.param(Holdings(), id="nothing"),
        pytest.param(Holdings(None, (OLD,)), id="a snapshot from before its last wake"),
        pytest.param(Holdings(instance(Phase.RUNNING, generation=1)), id="an earlier instance"),
        pytest.param(Holdings(instance(Phase.ENDED, 1, CRASH)), id="an earlier instance's crash"),
        pytest.param(Holdings(instance(Phase.RUNNING, generation=3)), id="a later instance"),
    ],
)
def test_a_running_sandbox_is_lost_if_the_worker_holds_only(holdings):
    state, snapshot_id, failure = observe(sandbox(State.RUNNING), holdings)
    assert (state, snapshot_id, failure.reason) == (State.FAILED, None, "instance_lost")


def test_a_suspended_sandbox_fails_with_the_cause_when_its_snapshot_is_gone():
    suspended = sandbox(State.SUSPENDED, snapshot_id=CURRENT.id)
    state, snapshot_id, failure = observe(suspended, Holdings(None, (OLD,)))
    assert (state, snapshot_id, failure.reason) == (State.FAILED, CURRENT.id, "snapshot_lost")


@pytest.mark.parametrize(("own", "named"), [(CRASH, CRASH), (None, REFUSED)])
def test_the_instances_own_failure_comes_before_the_operations(own, named):
    holdings = Holdings(instance(Phase.ENDED, failure=own))
    assert observe(sandbox(State.STARTING), holdings, REFUSED) == (State.FAILED, None, named)


@pytest.mark.parametrize(
    "holdings", [Holdings(), Holdings(instance(Phase.RUNNING)), Holdings(None, (CURRENT,))]
)
def test_a_failed_sandbox_stays_failed_with_its_first_cause(holdings):
    assert observe(sandbox(State.FAILED, failure=CRASH), holdings, REFUSED) == (State.FAILED, None, CRASH)
