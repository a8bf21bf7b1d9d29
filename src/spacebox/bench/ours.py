"""spacebox, through its public API."""

import time

from spacebox.bench.subject import ECHO, EXPECTED
from spacebox.client.api import Client
from spacebox.host.home import Home
from spacebox.model.shapes import RuntimeName
from spacebox.worker.cgroups import Cgroup
from spacebox.worker.records import Instance


class Ours:
    def __init__(self, client: Client, home: Home, runtime: RuntimeName) -> None:
        self._runtime = runtime
        self._client = client
        self._home = home

    def create(self) -> str:
        return self._client.create({"template": "seed", "runtime": self._runtime}).id

    def echo(self, name: str) -> float:
        moments = []
        result = self._client.sandbox(name).run(ECHO, on_output=lambda _: moments.append(time.perf_counter()))
        if (result.stdout_bytes, result.exit_code) != (EXPECTED, 0):
            raise OSError(f"the command wrote {result.stdout!r} and ended with {result.exit_code}")
        return moments[0]

    def suspend(self, name: str) -> None:
        self._client.sandbox(name).suspend()

    def wake(self, name: str) -> None:
        self._client.sandbox(name).wake()

    def fork(self, name: str) -> str:
        return self._client.sandbox(name).fork()[0].id

    def delete(self, name: str) -> None:
        self._client.sandbox(name).delete()

    def cgroups(self) -> list[Cgroup]:
        return [
            instance.cgroup for instance in map(Instance.load, self._home.instances.iterdir()) if instance
        ]
