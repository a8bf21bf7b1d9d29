"""A stand-in for a machine, in which kubelet or systemd can be root without touching the real one."""

import asyncio
import os
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from harness.facts import FACTS
from harness.waiting import until
from spacebox.host.mounts import mounts
from spacebox.host.packages import SYSTEM_PATH
from spacebox.wire import codec
from spacebox.worker.cgroups import Cgroup

_NAMESPACES = ["--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup"]
_ENVIRONMENT = {"PATH": SYSTEM_PATH, "HOME": "/root", "LC_ALL": "C.UTF-8"}
# No namespace holds these back.
_DROPPED = "--bounding-set=-sys_boot,-sys_module,-sys_rawio,-sys_time"

_BOOT = """
hostname=$1 hierarchies=$2 binds=$3; shift 3
mount --bind . .
cd "$PWD"
mkdir -p dev proc root run sys tmp old
chmod 1777 tmp
for name in bin sbin lib lib64; do ln -sfn usr/$name $name; done
echo "$binds" | while read -r mode source target; do
    [ -e ".$target" ] || mkdir -p ".$target"
    mount --bind -o "$mode" "$source" ".$target"
done

mount -t tmpfs -o mode=755 run run
mount -t tmpfs -o mode=755 dev dev
for name in null zero full random urandom tty; do cp -a /dev/$name dev; done
mknod dev/loop-control c 10 237
for number in $(seq 0 63); do mknod dev/loop$number b 7 $number; done
mkdir dev/pts dev/shm
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s null dev/kmsg
ln -s /proc/self/fd dev/fd

mount -t proc proc proc
mount --bind proc/sys proc/sys
mount --bind proc/sys/net proc/sys/net
mount -o remount,bind,ro proc/sys
# kubelet insists on writing these, which are the real machine's.
for name in vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops \\
        kernel/keys/root_maxkeys kernel/keys/root_maxbytes; do
    copy=run/sysctl-${name##*/}
    cat proc/sys/$name > $copy
    mount --bind $copy proc/sys/$name
done

mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 cgroups sys/fs/cgroup
echo "$hierarchies" | while read -r name kind options; do
    mkdir sys/fs/cgroup/$name
    mount -t $kind -o $options $kind sys/fs/cgroup/$name
done

hostname "$hostname"
ip link set lo up
pivot_root . old
umount -l /old
mount --make-rshared /
: > /run/booted
exec "$@"
"""
_REAP = ["bash", "-c", "while :; do sleep infinity & wait; done"]


def require_cgroup_v1():
    if codec.decode(Cgroup, FACTS["cgroup"]).v2:
        reason = "the stand-in machines are made for hosts with cgroup v1"
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def _hierarchies():
    """Mounted afresh in a cgroup namespace, each shows the machine's own subtree as its root."""
    for mount in mounts():
        if mount.kind.startswith("cgroup") and mount.point.parent == Path("/sys/fs/cgroup"):
            options = [option for option in mount.kind_options if not option.startswith("release_agent")]
            if any(option.startswith("name=") for option in options):
                options.append("none")
            yield f"{mount.point.name} {mount.kind} {','.join(options)}"


def _tree(cgroup):
    """Deepest first."""
    names = {entry.name for path in cgroup.paths for entry in Path(path).glob("*/")}
    return [*(deeper for name in names for deeper in _tree(cgroup.child(name))), cgroup]


class Machine:
    """`root` is a folder that becomes its root. `shown` maps paths there to the host's, read-only."""

    def __init__(self, name, root, shown):
        self.name, self.root, self._shown = name, root, shown
        self.cgroup = codec.decode(Cgroup, FACTS["cgroup"]).child(f"machine-{name}")
        self.log = root.with_suffix(".log")
        self.first = self.pid = None
        self._started = []

    def boot(self, init=_REAP):
        self.cgroup.create()
        binds = "\n".join(f"ro {source} {target}" for target, source in self._shown.items())
        script = ["sh", "-ec", _BOOT, "sh", self.name, "\n".join(_hierarchies()), binds, *init]
        argv = ["unshare", *_NAMESPACES, "--fork", "--kill-child", "setpriv", _DROPPED, *script]
        self.first = self._start(argv, self.log, cwd=self.root)

        def booted():
            assert self.first.poll() is None, self.log.read_text()
            children = Path(f"/proc/{self.first.pid}/task/{self.first.pid}/children").read_text().split()
            return next((int(pid) for pid in children if os.path.exists(f"/proc/{pid}/root/run/booted")), 0)

        self.pid = until(booted)
        return self

    def _start(self, argv, log, **options):
        with log.open("a") as file:
            streams = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            self._started.append(
                subprocess.Popen(self.cgroup.enter(argv), env=_ENVIRONMENT, **streams, **options)
            )
        return self._started[-1]

    def _inside(self, argv):
        return ["nsenter", f"--target={self.pid}", *_NAMESPACES, "setpriv", _DROPPED, *map(str, argv)]

    def spawn(self, *argv):
        return self._start(self._inside(argv), self.root.with_name(f"{self.name}-{Path(argv[0]).name}.log"))

    def try_run(self, *argv, **options):
        options = {"env": _ENVIRONMENT, "text": True, "timeout": 170} | options
        options = options if "input" in options else {"stdin": subprocess.DEVNULL} | options
        return subprocess.run(self.cgroup.enter(self._inside(argv)), capture_output=True, **options)

    def run(self, *argv, **options):
        """The stdout of a command that must succeed."""
        result = self.try_run(*argv, **options)
        assert result.returncode == 0, (argv, result.stdout, result.stderr)
        return result.stdout

    def sandbox_cgroups(self):
        return [path for root in self.cgroup.paths for path in Path(root).glob("spacebox-*/*/")]

    def close(self):
        """As a cut of its power."""
        if self.first and self.first.poll() is None:
            os.kill(self.first.pid, signal.SIGKILL)
        for cgroup in _tree(self.cgroup):
            with suppress(FileNotFoundError):
                cgroup.thaw()  # the namespace cannot end while a process in it is frozen
        for cgroup in _tree(self.cgroup):
            asyncio.run(cgroup.destroy())
        while self._started:
            self._started.pop().wait(60)
