"""What a worker's copy of a snapshot keeps when the stored one takes its place."""

import shutil

import pytest

from spacebox.model.errors import SpaceError
from spacebox.model.shapes import RuntimeName, Shape, Size
from spacebox.model.templates import Image
from spacebox.worker.machine import Machine
from spacebox.worker.records import Binding, Build
from spacebox.worker.snapshots import SPENT, Snapshot, Snapshots, read_manifest


@pytest.fixture
def root(tmp_path):
    """With one snapshot, of which `stored` beside it is a copy."""
    (root := tmp_path / "snapshots").mkdir()
    snapshots = Snapshots(root)
    snapshots.partial("snap").mkdir()
    (snapshots.partial("snap") / "memory").write_text("whole")
    shape = Shape(runtime=RuntimeName.FIRECRACKER, size=Size(1, 128, 64))
    build = Build(shape, Image((), "root", {}), {}, "1", "kvm", 1, 1, {})
    snapshots.commit(Snapshot("snap", Binding("sbx", 1), build, Machine.this(), "key", 1, 1))
    shutil.copytree(root / "snap", tmp_path / "stored")
    return root


@pytest.mark.parametrize("spent", [False, True])
def test_a_replaced_copy_is_whole_and_as_spent_as_it_was(root, spent):
    if spent:
        (root / "snap" / SPENT).touch()
    (root / "snap/manifest.json").write_text("damage")
    snapshots, stored = Snapshots(root), root.parent / "stored"
    assert snapshots.is_damaged("snap")
    snapshots.adopt(read_manifest(stored), stored)
    snapshots.verify(snapshots.get("snap"))
    assert (snapshots.is_damaged("snap"), snapshots.is_spent("snap")) == (False, spent)
    assert (snapshots.unreadable, list(root.iterdir())) == (set(), [root / "snap"])


@pytest.mark.parametrize("spent", [False, True])
def test_only_a_spent_copy_stays_when_the_cache_is_full(root, spent):
    if spent:
        (root / "snap" / SPENT).touch()
    snapshots = Snapshots(root)
    snapshots.set_aside("snap")
    snapshots.sweep()
    assert list(root.iterdir()) == [root / "snap"] * spent


def test_damage_is_not_copied_into_a_checkpoint(root):
    (root / "snap/memory").write_text("damage")
    snapshots = Snapshots(root)
    with pytest.raises(SpaceError, match="its file memory is damaged"):
        snapshots.share("snap", "copy")
    assert (snapshots.is_damaged("snap"), list(root.iterdir())) == (True, [root / "snap"])
