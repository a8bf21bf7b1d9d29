"""The rig: an emulated machine with KVM, for the tests that need Firecracker on a host without it."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import rig_parts

from spacebox.host.progress import say
from spacebox.model.limits import MIB
from spacebox.wire import codec
from spacebox.worker import linux
from spacebox.worker.cgroups import Cgroup

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent

MEMORY_MIB = 6144
TRANSLATIONS_MIB = 1024
MEMORY_CAP = (MEMORY_MIB + TRANSLATIONS_MIB + 1024) * MIB
TASK_CAP = 256
DISK_BYTES = 65536 * MIB
LEAST_TESTS = 4

BOOT_SECONDS = 240
TEST_SECONDS = 1200
FROZEN_SECONDS = 300
SILENT_SECONDS = 3600
INTERRUPTED_SECONDS = 20
FAILED = 125

# Without the features that are slow to emulate, everything takes a quarter less time. A second CPU
# helps on an idle host, and slows the rig to a crawl on a busy one.
PROCESSOR = ["-smp", "1", "-cpu", "max,-la57,-erms,-fsrm,-fzrm,-fsrs,-fsrc,-pku,-pks,-mpx,-smap"]
# With a one-shot timer the rig freezes for minutes while a guest of its own runs.
KERNEL_ARGUMENTS = "console=ttyS0 quiet panic=-1 mitigations=off nohz=off highres=off"

_FILL_DISK = """
mount -o loop disk.img mounted
cp -a "$@" mounted
cp -a disk mounted/rig
umount mounted
"""
# Read-only twice over. The bind mounts also keep the host's /proc, /sys and /dev out of sight.
_SERVE_AND_BOOT = """
mount --bind -o ro / mounted
while [ "$1" != -- ]; do mount --bind -o ro "$1" "mounted$1"; shift; done; shift
load="lib/ld-linux-x86-64.so.2 --library-path lib"
$load ./virtiofsd --socket-path files.sock --shared-dir mounted --readonly --sandbox chroot \\
    --cache always --no-announce-submounts --log-level error &
until [ -S files.sock ]; do kill -0 $!; sleep 0.02; done
# The emulator looks its translations up all over its heap, which is quicker on huge pages.
export GLIBC_TUNABLES=glibc.malloc.hugetlb=1
exec $load ./qemu "$@"
"""


def rigs_for(tests):
    """One for each core, as far as memory goes and as each has enough tests to be worth its boot."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return max(1, min(len(os.sched_getaffinity(0)), memory // MEMORY_CAP, tests // LEAST_TESTS))


class Rig:
    """It sees the host's files, and has a disk of its own in place of the scratch folder.

    The rigs of a run share `claimed`, the tests that one of them has taken.
    """

    def __init__(self, task, scratch, cgroup, number, claimed):
        self._claimed = claimed
        self._task, self._scratch, self._cgroup = task, scratch, cgroup.child(str(number))
        self._folder = scratch / f"rig-{number}"
        self._status = self._claim = b""
        self._deadline = None

    def _shell(self, script, *arguments):
        return ["sh", "-ec", script, "sh", *map(str, arguments)]

    def _write_job(self, argv, environment, facts):
        cgroup = Cgroup({"unified": "/sys/fs/cgroup/tests"})
        settings = facts["settings"] | {
            "SPACE_CGROUP_PARENT": cgroup.oci_path,
            "SPACE_FIRECRACKER": str(self._scratch / "rig/bin/firecracker"),
            "SPACE_KVM_TRIAL_SECONDS": str(BOOT_SECONDS),
            "SPACE_GVISOR_PLATFORM": "ptrace",  # systrap's threads spin while they wait, on the one CPU
        }
        facts = facts | {
            "rig": True,
            "firecracker": True,
            "cgroup": codec.encode(cgroup).decode(),
            "settings": settings,
        }
        environment = environment | {"PYTEST_TIMEOUT": str(TEST_SECONDS)}
        # What the host could not compile is then compiled once, into the rig's memory.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        job = {"argv": argv, "environment": environment, "facts": facts, "folder": os.getcwd()}
        (self._folder / "disk/job.json").write_text(json.dumps(job))

    def _make_disk(self, facts):
        with (self._folder / "disk.img").open("wb") as disk:
            disk.truncate(DISK_BYTES)
        (self._folder / "mounted").mkdir()
        subprocess.run(["mkfs.xfs", "-q", "-m", "reflink=1", "disk.img"], cwd=self._folder, check=True)
        fill = self._shell(_FILL_DISK, self._scratch / "base", *filter(None, [facts.get("new_sdk")]))
        subprocess.run(["unshare", "--mount", *fill], cwd=self._folder, check=True)

    def _make_initramfs(self):
        folder = self._folder / "initramfs"
        shutil.copy(HERE / "rig_init.sh", folder / "init")
        (folder / "init").chmod(0o755)
        argv = [sys.executable, str(HERE / "rig_inside.py"), str(self._scratch / "rig/job.json")]
        (folder / "job").write_text(f"SCRATCH={shlex.quote(str(self._scratch))}\nset -- {shlex.join(argv)}\n")
        pack = "./busybox find . | ./busybox cpio -o -H newc > ../initramfs.cpio"
        subprocess.run(self._shell(pack), cwd=folder, check=True, capture_output=True)

    def _shared_folders(self):
        """Any of them may be a filesystem of its own."""
        folders = ["/usr", CHECKOUT, sys.prefix, sys.base_prefix, self._task.settings.cache, self._scratch]
        return sorted({Path(folder).resolve() for folder in folders})

    def _machine(self, control, claims):
        return [
            *("-M", "q35,memory-backend=memory,sata=off,smbus=off,i8042=off", "-L", "firmware"),
            *("-accel", f"tcg,tb-size={TRANSLATIONS_MIB}", *PROCESSOR),
            *("-object", f"memory-backend-memfd,id=memory,size={MEMORY_MIB}M,share=on"),
            *("-nodefaults", "-no-user-config", "-display", "none", "-nic", "none", "-no-reboot"),
            *("-kernel", "vmlinuz", "-initrd", "initramfs.cpio", "-append", KERNEL_ARGUMENTS),
            *("-serial", "stdio", "-drive", "file=disk.img,format=raw,if=virtio,cache=unsafe,discard=unmap"),
            *("-chardev", "socket,id=files,path=files.sock"),
            *("-device", "vhost-user-fs-pci,chardev=files,tag=host"),
            *("-device", "virtio-rng-pci", "-device", "virtio-serial-pci"),
            *("-chardev", f"socket,id=control,fd={control}", "-chardev", "file,id=output,path=output"),
            *("-chardev", f"socket,id=claims,fd={claims}"),
            *("-device", "virtserialport,chardev=control,name=control"),
            *("-device", "virtserialport,chardev=claims,name=claims"),
            *("-device", "virtserialport,chardev=output,name=output"),
        ]

    def prepare(self, argv, environment, facts):
        rig_parts.unpack(self._task, self._folder)
        self._write_job(argv, environment, facts)
        self._make_disk(facts)
        self._make_initramfs()

    def start(self):
        """It ends with its cgroup, or with this process."""
        self._cgroup.create()
        self._cgroup.limit_memory(MEMORY_CAP)
        self._cgroup.limit_tasks(TASK_CAP)
        self._output = (self._folder / "output").open("w+b", buffering=0)
        (self._control, control), (self._claims, claims) = socket.socketpair(), socket.socketpair()
        self._control.setblocking(False)
        self._claims.setblocking(False)
        fds = [control.fileno(), claims.fileno()]
        seal = ["unshare", "--net", "--mount", "--pid", "--ipc", "--fork", "--mount-proc", "--kill-child"]
        boot = self._shell(_SERVE_AND_BOOT, *self._shared_folders(), "--", *self._machine(*fds))
        parent = os.getpid()
        with control, claims, (self._folder / "console").open("wb") as console:
            self._process = subprocess.Popen(
                self._cgroup.enter([*seal, *boot]),
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
                pass_fds=fds,
                start_new_session=True,
                preexec_fn=lambda: linux.end_with(parent),
            )
        self._heard = self._printed = time.monotonic()
        self._size = 0
        self.exit_code = self._fault = None

    def interrupt(self):
        """Passes Ctrl-C on, so that pytest reports what has failed so far."""
        self._deadline = time.monotonic() + (0 if self._deadline else INTERRUPTED_SECONDS)
        with suppress(OSError):
            self._control.send(b"!")

    def _find_fault(self):
        now = time.monotonic()
        if self._process.poll() is not None:
            return "stopped before pytest had ended"
        if self._deadline and now > self._deadline:
            return "was interrupted"
        if now - self._heard > FROZEN_SECONDS:
            return f"is frozen: it has shown no sign of life for {FROZEN_SECONDS} s"
        if now - self._printed > SILENT_SECONDS:
            return f"is stuck: pytest has printed nothing for {SILENT_SECONDS} s"
        return None

    def _answer_claim(self):
        with suppress(BlockingIOError, ConnectionError):
            self._claim += self._claims.recv(64)
            if self._claim.endswith(b"\n"):
                place, self._claim = int(self._claim), b""
                self._claims.send(b"-" if place in self._claimed else b"+")
                self._claimed.add(place)

    def poll(self):
        if self.exit_code is not None:
            return self.exit_code
        self._answer_claim()
        with suppress(BlockingIOError, ConnectionError):
            self._status += self._control.recv(1 << 16).replace(b".", b"")
            self._heard = time.monotonic()
        if (size := os.fstat(self._output.fileno()).st_size) != self._size:
            self._size, self._printed = size, time.monotonic()
        if self._status.endswith(b"\n"):
            self.exit_code = int(self._status)
        elif fault := self._find_fault():
            self.exit_code, self._fault = FAILED, fault
        else:
            return None
        self._process.kill()
        self._process.wait()
        return self.exit_code

    def show(self):
        """Prints what is new."""
        sys.stdout.buffer.write(self._output.read())
        sys.stdout.buffer.flush()
        if fault := self._fault:
            self._fault = None
            lines = (self._folder / "console").read_text(errors="replace").splitlines()[-40:]
            print()
            say("\n".join([f"the rig {fault}", *(["Its console ends with:", *lines] if lines else [])]))
