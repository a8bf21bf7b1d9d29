"""spacebox, through its public API."""

import itertools
import os
import time
from contextlib import suppress
from pathlib import Path

from spacebox.bench.subject import ECHO, EXPECTED
from spacebox.client.api import Client, Json
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model.pools import StartPath
from spacebox.model.shapes import RuntimeName
from spacebox.worker.cgroups import Cgroup
from spacebox.worker.records import Instance

_POOLS = "/admin/api/v1/pools"


def bound_instances(home: Home) -> list[Instance]:
    return [each for each in map(Instance.load, home.instances.iterdir()) if each and each.record.binding]


def roles() -> dict[str, Path]:
    """The folders in /proc of the server's three. The benchmark's network namespace holds no other."""
    found, ours = {}, os.readlink("/proc/self/ns/net")
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            *_, module, role, _ = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
            is_role = module == "spacebox.roles" and role in ("control", "worker", "gateway")
            if is_role and os.readlink(process / "ns/net") == ours:
                found[role] = process
    return found


def cpu_seconds(process: Path) -> float:
    fields = (process / "stat").read_bytes().rpartition(b")")[2].split()
    return sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")


class Ours:
    """Each size of disk is a shape with a pool of its own, by which a create is sent down one path."""

    def __init__(self, client: Client, operator: Client, settings: Settings, runtime: RuntimeName) -> None:
        self.client = client
        self.runtime = runtime
        self._operator = operator
        self._home = Home(settings.home)
        self.disk_mib = settings.default_disk_mib
        self._unseen = itertools.count(self.disk_mib + 2)

    def size_pool(self, slots: int, disk_mib: int, template: str = "seed") -> None:
        """Returns once it has that many."""
        body = {"template": template, "runtime": self.runtime, "disk_mib": disk_mib, "slots": slots}
        wanted = f"{template}:latest", disk_mib
        while True:
            pools = self._operator.call("PUT", _POOLS, body)
            (pool,) = (each for each in pools if (each["template"], each["disk_mib"]) == wanted)
            if pool["ready"] == slots:
                return
            if pool["problem"]:
                raise OSError(f"a pool cannot be filled: {pool['problem']}")
            time.sleep(0.1)

    def create_with(self, disk_mib: int) -> str:
        request = {"template": "seed", "runtime": self.runtime, "resources": {"disk_mib": disk_mib}}
        return self.client.create(request).id

    def create(self) -> str:
        """Cold."""
        return self.create_with(next(self._unseen))

    def start_of(self, name: str, expected: StartPath | None = None) -> Json:
        start: Json = self.client.sandbox(name).info()["start"]
        if expected and start["path"] != expected:
            raise OSError(f"a create took the path {start['path']}, and not {expected}")
        return start

    def echo(self, name: str) -> float:
        moments = []
        result = self.client.sandbox(name).run(ECHO, on_output=lambda _: moments.append(time.perf_counter()))
        if (result.stdout_bytes, result.exit_code) != (EXPECTED, 0):
            raise OSError(f"the command wrote {result.stdout!r} and ended with {result.exit_code}")
        return moments[0]

    def suspend(self, name: str) -> None:
        self.client.sandbox(name).suspend()

    def tidy(self, name: str) -> None:
        """The suspend has freed everything."""

    def wake(self, name: str) -> None:
        self.client.sandbox(name).wake()

    def fork(self, name: str) -> str:
        return self.client.sandbox(name).fork()[0].id

    def delete(self, name: str) -> None:
        self.client.sandbox(name).delete()

    def cgroups(self) -> list[Cgroup]:
        return [instance.cgroup for instance in bound_instances(self._home)]
