"""An instance's cgroup, on v1 and on v2."""

import asyncio
import errno
import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from spacebox.host.mounts import Mount, mounts

_MOUNT = Path("/sys/fs/cgroup")
_V2 = "unified"
_V1_NEEDS = ("memory", "cpu", "cpuacct", "pids", "freezer")
_CPUSET = ("cpuset.cpus", "cpuset.mems")
_V2_NEEDS = ("memory", "cpu", "pids")
_CPU_PERIOD = 100_000
_WAIT_SECONDS = 30


@dataclass(frozen=True)
class Memory:
    """What cannot be reclaimed."""

    private: int
    shared: int

    @property
    def total(self) -> int:
        return self.private + self.shared


def _number(error: OSError) -> int | None:
    """A file of a cgroup that is removed at that very moment gives ENODEV."""
    return errno.ENOENT if error.errno == errno.ENODEV else error.errno


def _read(path: str) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return b"".join(iter(lambda: file.read(65536), b"")).decode()
    except OSError as error:
        raise OSError(_number(error), error.strerror, path) from None


def _write(path: str, value: object) -> None:
    try:
        with open(path, "r+b", buffering=0) as file:
            file.write(str(value).encode())
    except OSError as error:
        raise OSError(_number(error), f"cannot write {value} to {path}: {error.strerror}") from None


def _counters(path: str) -> dict[str, str]:
    words = _read(path).split()
    return dict(zip(words[::2], words[1::2], strict=False))


def _v1_folders(table: list[Mount], parent: str | None) -> dict[str, str]:
    """In every hierarchy, so that whatever clears out the server's own cgroup in one does not find us."""
    folders: dict[str, str] = {}
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, own = line.split(":", 2)
        for mount in table:
            if set(names.split(",")) <= mount.kind_options if names else mount.kind == "cgroup2":
                inside = parent or (own.removeprefix(mount.root) if mount.root != "/" else own)
                folders |= dict.fromkeys(names.split(","), f"{mount.point}/{inside.strip('/')}".rstrip("/"))
    return folders


@dataclass(frozen=True)
class Cgroup:
    folders: dict[str, str]
    """By controller on v1."""

    @classmethod
    def base(cls, parent: str | None) -> "Cgroup":
        """On v1 the default is the caller's own cgroup, whose limits then hold for sandboxes too.

        v2 lets no cgroup have both processes and limited children, so there it is the root.
        """
        table = [m for m in mounts() if m.kind.startswith("cgroup") and m.point.is_relative_to(_MOUNT)]
        if any(mount.point == _MOUNT and mount.kind == "cgroup2" for mount in table):
            return cls({_V2: f"{_MOUNT}{parent or ''}".rstrip("/")})
        folders = _v1_folders([mount for mount in table if "rw" in mount.options], parent)
        if lacking := [name for name in _V1_NEEDS if name not in folders]:
            raise OSError(f"the cgroup controllers {', '.join(lacking)} are not mounted writable")
        return cls(folders)

    @property
    def v2(self) -> bool:
        return _V2 in self.folders

    @property
    def _main(self) -> str:
        """Where processes are looked for: it is joined first and removed last."""
        return self.folders[_V2 if self.v2 else "pids"]

    @property
    def paths(self) -> list[str]:
        return list(dict.fromkeys([self._main, *self.folders.values()]))

    @property
    def parent(self) -> "Cgroup":
        return Cgroup({name: os.path.dirname(folder) for name, folder in self.folders.items()})

    @property
    def oci_path(self) -> str:
        """How a process in this cgroup names it in a config.json."""
        return self.folders[_V2].removeprefix(str(_MOUNT)) if self.v2 else "."

    @property
    def memory_limit_file(self) -> str:
        return self._file("memory.limit_in_bytes", "memory.max")

    def child(self, name: str) -> "Cgroup":
        return Cgroup({key: f"{folder}/{name}" for key, folder in self.folders.items()})

    def _file(self, on_v1: str, on_v2: str | None = None) -> str:
        if self.v2:
            return f"{self.folders[_V2]}/{on_v2 or on_v1}"
        return f"{self.folders[on_v1.partition('.')[0]]}/{on_v1}"

    def exists(self) -> bool:
        return all(map(os.path.isdir, self.paths))

    def _hand_down_controllers(self) -> None:
        """On v2 a cgroup can give its children only those that every ancestor has given its own."""
        switch = self._file("cgroup.subtree_control")
        if lacking := [name for name in _V2_NEEDS if name not in _read(switch).split()]:
            if Path(self._main) != _MOUNT:
                self.parent._hand_down_controllers()
            _write(switch, " ".join(f"+{name}" for name in lacking))

    def _is_whole(self) -> bool:
        """On v1 it takes no process until its cpuset is filled, which another thread may be about to do."""
        names = _CPUSET if "cpuset" in self.folders else ()
        return self.exists() and all(_read(self._file(name)).strip() for name in names)

    def create(self) -> None:
        if not self.parent._is_whole():
            self.parent.create()
        if self.v2:
            self.parent._hand_down_controllers()
        for folder in self.paths:
            with suppress(FileExistsError):
                os.mkdir(folder)
        if "cpuset" in self.folders:
            for name in _CPUSET:
                _write(self._file(name), _read(self.parent._file(name)))

    def limit_memory(self, size: int) -> None:
        _write(self.memory_limit_file, size)
        with suppress(FileNotFoundError):  # a kernel without swap accounting
            _write(self._file("memory.swappiness", "memory.swap.max"), 0)

    def limit_cpu(self, cpus: int) -> None:
        if self.v2:
            _write(self._file("cpu.max"), f"{cpus * _CPU_PERIOD} {_CPU_PERIOD}")
            return
        try:
            _write(self._file("cpu.cfs_quota_us"), cpus * int(_read(self._file("cpu.cfs_period_us"))))
        except OSError as error:
            # v1 refuses a quota above an ancestor's, which then is the tighter limit.
            if error.errno != errno.EINVAL:
                raise

    def set_priority(self, *, low: bool) -> None:
        """Among its siblings, when the CPUs are all busy."""
        weights = (100, 5) if self.v2 else (1024, 50)
        _write(self._file("cpu.shares", "cpu.weight"), weights[low])

    def limit_tasks(self, count: int) -> None:
        _write(self._file("pids.max"), count)

    def memory_limit(self) -> int:
        return int(_read(self.memory_limit_file))

    def memory_with_caches(self) -> int:
        """Cheaper to read than `memory`, and never below it."""
        return int(_read(self._file("memory.usage_in_bytes", "memory.current")))

    def memory(self) -> Memory:
        stat = _counters(self._file("memory.stat"))
        if self.v2:
            return Memory(int(stat["anon"]), int(stat["shmem"]))
        return Memory(int(stat["total_rss"]), int(stat["total_shmem"]))

    def cpu_seconds(self) -> float:
        if self.v2:
            return int(_counters(self._file("cpu.stat"))["usage_usec"]) / 1e6
        return int(_read(self._file("cpuacct.usage"))) / 1e9

    def oom_kills(self) -> int:
        return int(_counters(self._file("memory.oom_control", "memory.events"))["oom_kill"])

    def refused_forks(self) -> int:
        return int(_counters(self._file("pids.events"))["max"])

    def pids(self) -> set[int]:
        try:
            # Another pid namespace's process shows as 0.
            return set(map(int, _read(f"{self._main}/cgroup.procs").split())) - {0}
        except FileNotFoundError:
            return set()

    def enter(self, argv: list[str]) -> list[str]:
        """A command line that joins this cgroup and then becomes `argv`."""
        # A shell has one thread, and moving a thread spares v1 a host-wide lock.
        files = [f"{p}/tasks" if os.path.exists(f"{p}/tasks") else f"{p}/cgroup.procs" for p in self.paths]
        script = 'while [ "$1" != -- ]; do echo 0 > "$1" || exit; shift; done; shift; exec "$@"'
        # Should the host itself run out of memory, sandboxes go before the roles and its other programs.
        script = f"echo 500 > /proc/self/oom_score_adj; {script}"
        return ["/bin/sh", "-c", script, "sh", *files, "--", *argv]

    def take_in(self, pid: int) -> None:
        for folder in self.paths:
            _write(f"{folder}/cgroup.procs", pid)

    def _frozen(self) -> bool:
        if self.v2:
            return _counters(self._file("cgroup.events"))["frozen"] == "1"
        return _read(self._file("freezer.state")).strip() == "FROZEN"

    async def freeze(self) -> None:
        try:
            async with asyncio.timeout(_WAIT_SECONDS):
                while True:
                    # v1 can miss a task that was forking, and tries again at each write.
                    _write(self._file("freezer.state", "cgroup.freeze"), 1 if self.v2 else "FROZEN")
                    if self._frozen():
                        return
                    await asyncio.sleep(0.002)
        except TimeoutError:
            self.thaw()
            raise OSError(f"the cgroup did not freeze within {_WAIT_SECONDS} s") from None

    def thaw(self) -> None:
        _write(self._file("freezer.state", "cgroup.freeze"), 0 if self.v2 else "THAWED")

    def _remove(self) -> bool:
        for folder in self.paths[::-1]:
            try:
                os.rmdir(folder)
            except FileNotFoundError:
                continue
            except OSError as error:
                if error.errno != errno.EBUSY:
                    raise
                return False
        return True

    async def destroy(self) -> None:
        """Kill every process in it and remove it."""
        deadline = asyncio.get_running_loop().time() + 4 * _WAIT_SECONDS
        while True:
            pids = self.pids()
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            with suppress(FileNotFoundError):
                self.thaw()  # on v1 a frozen process does not die
            if not pids and self._remove():
                return
            if asyncio.get_running_loop().time() > deadline:
                raise OSError(f"processes in {self.paths[0]} did not end when killed")
            await asyncio.sleep(0.002)

    def remove_if_empty(self) -> None:
        with suppress(FileNotFoundError):
            if any(entry.is_dir() for folder in self.paths for entry in os.scandir(folder)):
                return
        self._remove()
