"""A microVM's drives: what they cost the host, and when their writes are safe."""

import asyncio
import filecmp
import subprocess
import time
from pathlib import Path

import pytest
from harness.facts import FACTS, NEEDS_FIRECRACKER
from harness.microvms import shared_bytes
from harness.waiting import until

from spacebox.host import settings
from spacebox.host.home import Home
from spacebox.model.limits import MIB
from spacebox.model.shapes import RuntimeName, Shape, Size
from spacebox.model.templates import Image
from spacebox.worker import disks
from spacebox.worker.installed import Installed
from spacebox.worker.instances import Instances
from spacebox.worker.records import DISK, Binding
from spacebox.worker.snapshots import Snapshots

pytestmark = NEEDS_FIRECRACKER


def dirty_bytes(cgroup):
    words = Path(cgroup.memory_limit_file).with_name("memory.stat").read_text().split()
    return int(words[words.index("file_dirty" if cgroup.v2 else "dirty") + 1])


def test_the_disk_is_sparse_and_a_guests_fsync_reaches_the_hosts_disk(server, box):
    instance = server.instance(box)
    disk = instance.folder / DISK
    assert (disk.stat().st_size > 4096 * MIB, disks.used_bytes(disk) < 8 * MIB) == (True, True)
    subprocess.run(["sync", "-f", disk], check=True)
    box.sh("dd if=/dev/zero of=data bs=1M count=32 conv=fsync")
    assert (disks.used_bytes(disk) > 32 * MIB, dirty_bytes(instance.cgroup) < 4 * MIB) == (True, True)


def test_the_root_drive_has_the_releases_owners_modes_and_times(server, box):
    (layer,) = server.home.layers.iterdir()
    listing = ["find", "usr/bin", "usr/lib/python3", "home", "-type", "f", "-printf", "%p %U %G %m %Ts %s\n"]
    expected = subprocess.check_output(listing, cwd=layer, text=True).splitlines()
    assert any(" 4755 " in line for line in expected)
    assert sorted(box.sh(listing, cwd="/", user="root").splitlines()) == sorted(expected)


def test_rates_are_limited_and_a_wake_takes_the_settings_of_its_day(new_server):
    def seconds_for(command):
        began = time.monotonic()
        box.sh(command)
        return time.monotonic() - began

    server = new_server(runtimes="firecracker", disk_mib_per_second=0, network_mib_per_second=1).start()
    box = server.api.create()
    # A second's worth may pass at once, and each limit lies far below what even emulation reaches.
    assert seconds_for("head -c 21M /dev/zero") > 19
    box.act("suspend")
    server.stop()
    server.settings |= {"disk_mib_per_second": 1, "network_mib_per_second": 0}
    server.start()
    box.act("wake")
    assert seconds_for("dd if=/dev/zero of=data bs=64k count=336 oflag=direct") > 19


@pytest.fixture
def home_on(sealed, tmp_path):
    """A home with the programs and no template, on a filesystem of its own."""
    image, home, base = tmp_path / "image", Home(tmp_path / "home"), Home(Path(FACTS["scratch"]) / "base")

    def make(kind):
        with image.open("wb") as file:
            file.truncate(4096 * MIB)
        home.root.mkdir()
        subprocess.run([f"mkfs.{kind}", "-q", image], check=True)
        subprocess.run(["mount", "-o", "loop", image, home.root], check=True)
        for folder in (home.programs, home.drives, home.instances, home.snapshots):
            folder.mkdir(parents=True)
        installed = Installed.load(base)
        for digest in installed.digests("firecracker", "kernel", "interpreter", "agent").values():
            subprocess.run(["cp", "-a", base.programs / digest[7:], home.programs], check=True)
        return home, installed

    yield make
    subprocess.run(["umount", "-l", home.root], check=True)
    image.unlink()


@pytest.mark.parametrize(("kind", "reflinks"), [("btrfs", True), ("xfs", True), ("ext4", False)])
def test_disks_are_copied_by_reflink_where_the_filesystem_can_and_else_without_holes(home_on, kind, reflinks):
    home, installed = home_on(kind)
    chosen = settings.load(FACTS["settings"] | {"SPACE_HOME": str(home.root)})

    async def lifecycle():
        instances, snapshots = Instances(chosen, home.instances, installed), Snapshots(home.snapshots)
        shape, saved = Shape(RuntimeName.FIRECRACKER, Size(1, 128, 256)), snapshots.folder("snap") / DISK
        try:
            first = await instances.boot(await instances.new_build(shape, Image((), "root", {})))
            await instances.bind(first, Binding("one", 1), {})
            await instances.save(first, snapshots, "snap")
            assert filecmp.cmp(first.folder / DISK, saved, shallow=False)
            assert 0 < disks.used_bytes(saved) < 16 * MIB
            assert bool(shared_bytes(saved)) == (disks.cost_of_copy(saved) == 0) == reflinks
            await instances.destroy(first)
            until(lambda: not shared_bytes(saved))  # XFS frees a deleted file's blocks later
            second = await instances.restore(snapshots.known["snap"], snapshots.folder("snap"))
            await instances.bind(second, Binding("one", 2), {})
            assert bool(shared_bytes(second.folder / DISK)) == reflinks
            assert disks.used_bytes(second.folder / DISK) < 16 * MIB
        finally:
            for instance in await instances.find_all():
                await instances.destroy(instance)

    asyncio.run(lifecycle())
