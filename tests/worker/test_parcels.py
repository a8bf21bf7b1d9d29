"""A snapshot that another worker has written chooses nothing that this one does as root."""

import pytest

from spacebox.model.errors import SpaceError
from spacebox.model.shapes import RuntimeName, Shape, Size
from spacebox.model.templates import Image
from spacebox.wire import codec
from spacebox.wire.parcels import Take
from spacebox.worker.machine import Machine
from spacebox.worker.parcels import vetted
from spacebox.worker.records import Binding, Build
from spacebox.worker.snapshots import Snapshot

KNOWN, OTHER = (f"sha256:{digit * 64}" for digit in "12")


def offer(folder, program=KNOWN, drive="template", file="memory", name="snap"):
    shape = Shape(runtime=RuntimeName.FIRECRACKER, size=Size(1, 128, 64))
    build = Build(shape, Image((), "root", {}), {"firecracker": program}, "1", "kvm", 1, 1, {drive: OTHER})
    made = Snapshot(name, Binding("sbx", 1), build, Machine.this(), "key", 1, 1, checksums={file: ""})
    (folder / "manifest.json").write_bytes(codec.encode(made))
    return vetted(Take("snapshot/snap", "", (KNOWN,)), folder)


@pytest.mark.parametrize(
    "forged",
    [{"program": OTHER}, {"drive": "/etc/cron.d/x"}, {"file": "../x"}, {"name": "anothers"}],
    ids=str,
)
def test_a_forged_manifest_is_refused(tmp_path, forged):
    assert offer(tmp_path).id == "snap"
    with pytest.raises((ValueError, SpaceError)):
        offer(tmp_path, **forged)
