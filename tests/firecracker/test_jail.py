"""What holds a Firecracker that its guest has taken over."""

import os
import re
import resource
import subprocess
from pathlib import Path

from harness.facts import IN_RIG, NEEDS_FIRECRACKER
from harness.microvms import jail_of, status_of, vmm_of

from spacebox.worker import network

pytestmark = NEEDS_FIRECRACKER

FORGE_ARP = """
import socket
link, mac = socket.socket(socket.AF_PACKET, socket.SOCK_RAW), bytes.fromhex("06000ac80002")
for n in range(20):
    request = bytes.fromhex("0806 0001 0800 0604 0001") + mac + bytes([192, 0, 2, n, *[0] * 6, 10, 200, 0, 1])
    link.sendto(bytes([255] * 6) + mac + request, ("eth0", 0))
"""


def assert_is_jailed(instance):
    """Returns its uid."""
    pid, root = vmm_of(instance), jail_of(instance).root
    proc = Path(f"/proc/{pid}")
    threads = [status_of(task) for task in proc.glob("task/*")]
    ours = [status for status in threads if status["Name"].startswith(("firecracker", "fc_"))]
    assert len(ours) >= 3
    (uid,) = {int(word) for status in ours for word in f"{status['Uid']} {status['Gid']}".split()}
    assert uid >= 0x70000000
    for status in ours:
        assert (status["Seccomp"], int(status["CapPrm"], 16), status["Groups"].strip()) == ("2", 0, "")
    assert (proc / "root").samefile(root)
    assert len((proc / "mounts").read_text().splitlines()) == 1
    assert (proc / "ns/net").samefile(instance.netns)
    assert pid in instance.cgroup.pids()
    assert resource.prlimit(pid, resource.RLIMIT_FSIZE) == ((root / "disk").stat().st_size,) * 2
    assert resource.prlimit(pid, resource.RLIMIT_NOFILE) == (1024, 1024)
    inside = {str(path.relative_to(root)): path.lstat() for path in (root, *root.rglob("*"))}
    writable = {name for name, facts in inside.items() if facts.st_uid != 0 or facts.st_mode & 0o022}
    assert {name for name in writable if not name.startswith("dev/")} == {"api.sock", "disk", "volume"}
    assert not any((root / name).is_dir() for name in writable)
    return uid


def test_each_microvm_has_its_own_uid_root_network_and_cgroup_also_after_a_wake(server, api, box):
    other = api.create()
    assert other.read()["runtime"] == "firecracker"
    other.act("suspend", "wake")
    first, second = instances = [server.instance(each) for each in (box, other)]
    assert len({assert_is_jailed(instance) for instance in instances}) == 2
    assert (jail_of(first).root / "template").samefile(jail_of(second).root / "template")
    if IN_RIG:  # elsewhere, the seal's pid namespace hides kernel threads
        for instance in instances:
            names = [Path(f"/proc/{pid}/comm").read_text() for pid in instance.cgroup.pids()]
            assert f"kvm-pit/{vmm_of(instance)}\n" in names


def test_root_in_the_guest_can_neither_write_to_shared_drives_nor_halt_nor_misuse_its_link(server, box):
    for drive in ("vda", "vdb"):
        script = f"blockdev --setrw /dev/{drive}; dd if=/dev/zero of=/dev/{drive} count=8 conv=fsync"
        assert re.search("dd: .*(not permitted|Read-only|Input/output)", box.run(script, user="root").stderr)
    halt = "import ctypes; print(ctypes.CDLL(None).reboot(0x4321FEDC))"
    assert box.python(halt, user="root").stdout == "-1\n"
    assert box.python(FORGE_ARP, user="root").code == 0
    with network.inside(server.instance(box).netns):
        assert len(subprocess.check_output(["ip", "-4", "neighbour"]).splitlines()) == 1
        assert Path("/proc/sys/net/ipv6/conf/gw0/disable_ipv6").read_text() == "1\n"
        assert sorted(os.listdir("/proc/sys/net/ipv4/conf")) == ["all", "default", "gw0", "lo"]
