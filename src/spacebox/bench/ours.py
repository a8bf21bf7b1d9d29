"""spacebox, through its public API."""

import base64
import time

from spacebox.bench.subject import ECHO, EXPECTED
from spacebox.client.api import Client
from spacebox.client.commands import Command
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
        return self._client.create({"template": "seed", "runtime": self._runtime})

    def echo(self, name: str) -> float:
        output, first, code = b"", 0.0, None
        for frame in Command(self._client, name, {"command": ECHO}).frames():
            if frame["type"] == "stdout":
                first = first or time.perf_counter()
                output += base64.b64decode(frame["data_base64"])
            code = frame.get("exit_code")
        if (output, code) != (EXPECTED, 0):
            raise OSError(f"the command wrote {output!r} and ended with {code}")
        return first

    def suspend(self, name: str) -> None:
        self._client.act(name, "suspend")

    def wake(self, name: str) -> None:
        self._client.act(name, "wake")

    def delete(self, name: str) -> None:
        self._client.delete(name)

    def cgroups(self) -> list[Cgroup]:
        return [
            instance.cgroup for instance in map(Instance.load, self._home.instances.iterdir()) if instance
        ]
