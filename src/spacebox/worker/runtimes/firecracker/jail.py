"""One Firecracker process in its jail: its files, its start, and how it ended."""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path

from spacebox.host import files
from spacebox.worker import disks, subprocesses
from spacebox.worker.cgroups import Cgroup
from spacebox.worker.runtimes.firecracker import api
from spacebox.worker.runtimes.firecracker.calls import Call
from spacebox.worker.subprocesses import in_own_thread

SECONDS = 60
CONSOLE_BYTES = 16384

_UIDS = 2**24
_OPEN_FILES = 1024
# A guest can switch its console on, so the output always goes where only its end is kept. The jailer's own
# --daemonize would lose that, and the exit status too, which no later worker could wait for.
_WRAPPER = f'{{ "$@"; echo $? > status; }} 2>&1 | exec tail -c {CONSOLE_BYTES} > console &'


class Jail:
    def __init__(self, folder: Path, cgroup: Cgroup) -> None:
        self._folder = folder
        self._cgroup = cgroup
        self._netns = folder / "netns"
        self.root = folder / "firecracker" / folder.name / "root"
        self._socket = self.root / "api.sock"

    def uid(self, first: int) -> int:
        """No two living namespaces have one number, whichever homes they belong to."""
        return first + self._netns.stat().st_ino % _UIDS

    def make(self) -> None:
        self.root.mkdir(parents=True)

    def share(self, source: Path, name: str) -> None:
        """A file of root's that everyone may read."""
        disks.link(source, self.root / name)

    def offer(self, name: str) -> None:
        """Lets the running process write to a file that is in the jail."""
        owner = self._socket.lstat().st_uid
        os.chown(self.root / name, owner, owner)

    async def start(self, programs: Path, uid: int, largest_file: int) -> None:
        argv = [
            *(programs / "jailer", "--id", self._folder.name, "--exec-file", programs / "firecracker"),
            *("--uid", uid, "--gid", uid, "--chroot-base-dir", self._folder, "--netns", self._netns),
            *("--resource-limit", f"no-file={_OPEN_FILES}", "--resource-limit", f"fsize={largest_file}"),
            *("--", "--api-sock", f"/{self._socket.name}", "--level", "Warning"),
        ]
        # It enters the cgroup before the jailer, whose own options know one version of cgroups at a time.
        wrapped = self._cgroup.enter(["/bin/sh", "-c", _WRAPPER, "sh", *map(str, argv)])
        await in_own_thread(lambda: subprocesses.run(wrapped, SECONDS, name="the jailer", cwd=self._folder))
        await self._until_listening()
        # The jailer gives the process its folders. With them, it could fill the disk with files or put a
        # link where root looks for the socket.
        for name in ("", "dev", "dev/net", "run", "firecracker"):
            os.chown(self.root / name, 0, 0)
            (self.root / name).chmod(0o755)

    async def _until_listening(self) -> None:
        loop = asyncio.get_running_loop()
        began = loop.time()
        while not api.is_listening(self._socket):
            if not self._cgroup.pids() or loop.time() - began > SECONDS:
                raise OSError(f"Firecracker did not start: {self.console()}")
            await asyncio.sleep(0.001 + (loop.time() - began) / 20)

    async def send(self, *calls: Call, seconds: float = SECONDS) -> None:
        for call in calls:
            await api.send(self._socket, call, seconds)

    def take_in_timer(self) -> None:
        """KVM runs a guest's timer chip on a kernel thread, whose time would otherwise count for nobody."""
        name = f"kvm-pit/{(self.root / 'firecracker.pid').read_text()}\n"
        with suppress(FileNotFoundError):  # in a container, no kernel thread can be seen
            for pid in reversed(Path("/proc/2/task/2/children").read_text().split()):
                with suppress(FileNotFoundError, ProcessLookupError):
                    if Path(f"/proc/{pid}/comm").read_bytes() == name.encode():
                        self._cgroup.take_in(int(pid))
                        return

    def last_pid(self) -> int | None:
        """The process that ends last, once the status and the console are in their files."""
        for pid in self._cgroup.pids():
            with suppress(FileNotFoundError, ProcessLookupError):
                if Path(f"/proc/{pid}/cmdline").read_bytes().startswith(b"tail\0"):
                    return pid
        return None

    def kill(self, status: str) -> None:
        files.replace(self._folder / "verdict", status.encode(), durable=False)
        with suppress(ProcessLookupError):
            if (pid := int((self.root / "firecracker.pid").read_text())) in self._cgroup.pids():
                os.kill(pid, signal.SIGKILL)

    def status(self) -> str:
        """As a shell gives it, or what `kill` was told. Empty if the wrapper was killed too."""
        for name in ("verdict", "status"):
            with suppress(FileNotFoundError):
                return (self._folder / name).read_text().strip()
        return ""

    def console(self) -> str:
        with suppress(FileNotFoundError):
            return (self._folder / "console").read_text(errors="replace").strip()
        return ""
