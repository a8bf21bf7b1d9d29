"""A microVM's first files. Its /init gives the agent what runsc gives it on gVisor."""

import shlex
import stat

from spacebox.model.limits import MIB
from spacebox.wire.frames import GUEST_ADDRESS, HOST_ADDRESS
from spacebox.worker.guest_root import AGENT, AGENT_VARIABLES, BASE
from spacebox.worker.records import Build

_KERNEL_TASKS = 4096

# Commands are applets of the kernel program's busybox, which finds itself through /proc.
MOUNT_ROOT = f"""#!/busybox sh
set -e
/busybox mkdir -p /proc /dev /root /programs
/busybox mount -t proc proc /proc
mount -t devtmpfs -o nosuid,size=1m dev /dev
for module in /modules/*; do insmod $module; done
mount -t erofs -o ro /dev/vda /root
ip link set lo up
ip address add {GUEST_ADDRESS}/30 dev eth0
ip link set eth0 up
ip route add default via {HOST_ADDRESS}
"""


def init(build: Build) -> str:
    shared_bytes = build.shape.size.memory_mib * MIB // 2
    return f"""{MOUNT_ROOT}
mount -t erofs -o ro /dev/vdb /programs
mount --bind /programs/interpreter /root{BASE}/interpreter
mount --bind /programs/agent /root{BASE}/agent
# The file is sparse, so the inode tables read as zeros without being written.
mount -t ext4 -o noinit_itable /dev/vdc /root{BASE}/disk
mount -t tmpfs -o mode=700,size=64k boot /root{BASE}/boot
cp /boot.json /root{BASE}/boot
mount -t tmpfs -o mode=755,size=4k,nr_inodes=64 volumes /root/volumes
mount -t sysfs -o nosuid,nodev,noexec sysfs /root/sys
mkdir /dev/pts /dev/shm
mount -t devpts -o nosuid,noexec,gid=5,mode=620,ptmxmode=666 devpts /dev/pts
mount -t tmpfs -o nosuid,nodev,mode=1777,size={shared_bytes} shm /dev/shm
ln -s /proc/self/fd /proc/self/fd/0 /proc/self/fd/1 /proc/self/fd/2 /dev
mv /dev/0 /dev/stdin; mv /dev/1 /dev/stdout; mv /dev/2 /dev/stderr
# A program that asks for too much is then ended with the cause, as on gVisor.
echo 1 > /proc/sys/vm/overcommit_memory
echo {build.max_processes + _KERNEL_TASKS} > /proc/sys/kernel/threads-max
echo {max(32768, 2 * build.max_processes + _KERNEL_TASKS)} > /proc/sys/kernel/pid_max
ulimit -n {build.max_open_files}
ulimit -u {build.max_processes}
ulimit -c 0
/busybox mount --move /dev /root/dev
/busybox mount --move /proc /root/proc
export {shlex.join(AGENT_VARIABLES)}
exec /busybox switch_root /root {shlex.join(AGENT)}
"""


def archive(entries: dict[str, bytes | None]) -> bytes:
    """In cpio's `newc` format; None is a folder. The kernel unpacks several that follow each other."""
    content = bytearray()
    for number, (name, data) in enumerate([*entries.items(), ("TRAILER!!!", b"")]):
        mode = (stat.S_IFDIR if data is None else stat.S_IFREG) | 0o700
        fields = (number, mode, 0, 0, 1, 0, len(data or b""), 0, 0, 0, 0, len(name) + 1, 0)
        for part in (b"070701" + b"%08x" * 13 % fields + name.encode() + b"\0", data or b""):
            content += part + bytes(-len(part) % 4)
    return bytes(content)
