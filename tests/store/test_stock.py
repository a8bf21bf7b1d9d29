"""Which stored snapshots a worker may name as a sandbox's, and which one a recovery takes."""

from dataclasses import replace

from spacebox.control import stock
from spacebox.model.parcels import Blob, Kind
from spacebox.store import blobs, sandboxes
from spacebox.wire.worker import Holdings, SnapshotReport


def store(db, now, snapshot_id, sandbox_id):
    blobs.add(db, blob := Blob(snapshot_id, now, Kind.SNAPSHOT.of(snapshot_id), sandbox_id=sandbox_id))
    return blob


def test_a_worker_is_not_believed_about_another_sandboxs_snapshot(db, now):
    own = replace(sandboxes.get(db, "sbx"), worker_id="joined")
    sandboxes.add(db, replace(own, id="other", worker_id=None, snapshot_id="unstored"))
    store(db, now, "theirs", "other")
    store(db, now, "ours", "sbx")
    named = tuple(SnapshotReport(each, 1) for each in ("theirs", "unstored", "ours", "new"))
    believed = stock.with_stored(db, own, Holdings(None, named)).snapshots
    assert [each.id for each in believed] == ["ours", "new"]


def test_a_recovery_takes_the_snapshot_that_the_sandbox_rests_on_else_its_newest(db, now):
    sandbox, (older, newer) = sandboxes.get(db, "sbx"), (store(db, now, each, None) for each in "ab")
    assert stock.last_stored(db, sandbox, "ab") == newer
    assert stock.last_stored(db, replace(sandbox, snapshot_id="a"), "ab") == older
