"""A baseline's sandboxes: a folder and a cgroup each, which whoever comes next can clear away."""

import asyncio
import secrets
from contextlib import suppress
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.wire import codec
from spacebox.worker import network
from spacebox.worker.cgroups import Cgroup


class Baselines:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._root = settings.home / "bare"

    def folder(self, name: str) -> Path:
        return self._root / name

    def cgroup(self, name: str) -> Cgroup:
        return codec.decode(Cgroup, (self.folder(name) / "cgroup.json").read_bytes())

    def cgroups(self) -> list[Cgroup]:
        return [self.cgroup(folder.name) for folder in self._root.iterdir()]

    def add(self, memory_bytes: int, name: str | None = None) -> str:
        settings, name = self._settings, name or secrets.token_hex(8)
        parent = Cgroup.base(settings.cgroup_parent).child(f"spacebox-{Home(settings.home).id}-bare")
        cgroup = parent.child(name)
        self.folder(name).mkdir(parents=True, exist_ok=True)
        (self.folder(name) / "cgroup.json").write_bytes(codec.encode(cgroup))
        cgroup.create()
        cgroup.limit_memory(memory_bytes)
        cgroup.limit_cpu(settings.default_size.vcpu)
        return name

    def stop(self, name: str) -> None:
        with suppress(FileNotFoundError):
            cgroup = self.cgroup(name)
            asyncio.run(cgroup.destroy())
            cgroup.parent.remove_if_empty()
        network.destroy(self.folder(name) / "netns")

    def remove(self, name: str) -> None:
        self.stop(name)
        files.remove(self.folder(name))

    def clear(self) -> None:
        for folder in self._root.glob("*"):
            self.remove(folder.name)
