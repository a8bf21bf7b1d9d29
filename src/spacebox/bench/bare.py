"""The baseline: the same runsc, platform, root filesystem, variables and limits, and nothing else."""

import asyncio
import json
import os
import secrets
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

from spacebox.bench.subject import ECHO, EXPECTED
from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model.limits import MIB
from spacebox.wire import codec
from spacebox.worker import subprocesses
from spacebox.worker.cgroups import Cgroup
from spacebox.worker.installed import Installed, folder_of

_SECONDS = 300


def _reap(pid: int) -> None:
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)


def _cgroup_of(folder: Path) -> Cgroup:
    return codec.decode(Cgroup, (folder / "cgroup.json").read_bytes())


def _destroy(folder: Path) -> None:
    with suppress(FileNotFoundError):
        cgroup = _cgroup_of(folder)
        asyncio.run(cgroup.destroy())
        cgroup.parent.remove_if_empty()
    files.remove(folder)


def clear(settings: Settings) -> None:
    for folder in (settings.home / "bare").glob("*"):
        _destroy(folder)


class Bare:
    """Its process must be a subreaper: `runsc delete` waits for a sandbox until someone has reaped it."""

    def __init__(self, settings: Settings) -> None:
        home = Home(settings.home)
        installed = Installed.load(home)
        self._settings = settings
        self._root = settings.home / "bare"
        image = installed.templates["seed"].release.image
        self._layer = folder_of(home.layers, image.layers[0])
        # A program's start depends on its variables: with LANG, even `echo` loads a locale.
        self._env = [f"{name}={value}" for name, value in image.env.items()]
        self._parent = Cgroup.base(settings.cgroup_parent).child(f"spacebox-{home.id}-bare")
        self._binary = folder_of(home.programs, installed.programs.runsc) / "runsc"
        self.version = installed.runsc_version
        self.platform = settings.gvisor_platform

    def _runsc(self, name: str, *arguments: str) -> list[str]:
        options = [
            "--root=/proc/self/cwd/state",
            "--network=none",
            "--cpu-num-from-quota",
            f"--platform={self.platform}",
        ]
        return [str(self._binary), *options, f"--overlay2=root:dir={self._root / name / 'disk'}", *arguments]

    def _start(self, name: str, *arguments: str) -> None:
        argv = _cgroup_of(self._root / name).enter(self._runsc(name, *arguments, "--detach", name))
        subprocesses.run(argv, _SECONDS, name="runsc", cwd=self._root / name, log=self._root / name / "log")

    def _call(self, name: str, *arguments: str) -> None:
        for pid in _cgroup_of(self._root / name).pids():
            threading.Thread(target=_reap, args=(pid,), daemon=True).start()
        subprocesses.run(self._runsc(name, *arguments, name), _SECONDS, cwd=self._root / name)

    def create(self) -> str:
        name = secrets.token_hex(8)
        folder, cgroup, size = self._root / name, self._parent.child(name), self._settings.default_size
        for part in ("disk", "image"):
            (folder / part).mkdir(parents=True)
        (folder / "cgroup.json").write_bytes(codec.encode(cgroup))
        cgroup.create()
        cgroup.limit_memory(size.memory_mib * MIB)
        cgroup.limit_cpu(size.vcpu)
        config = {
            "ociVersion": "1.0.0",
            "root": {"path": str(self._layer)},
            "process": {
                "args": ["/bin/sleep", "infinity"],
                "env": self._env,
                "cwd": "/",
                "user": {"uid": 1000, "gid": 1000},
            },
            "linux": {
                "namespaces": [{"type": kind} for kind in ("pid", "ipc", "uts", "mount", "network")],
                "cgroupsPath": cgroup.oci_path,
            },
        }
        (folder / "config.json").write_text(json.dumps(config))
        self._start(name, "run")
        return name

    def echo(self, name: str) -> float:
        argv = self._runsc(name, "exec", name, *ECHO)
        with subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, cwd=self._root / name
        ) as child:
            output = child.stdout.readline() if child.stdout else b""
            first = time.perf_counter()
        if (output, child.returncode) != (EXPECTED, 0):
            raise OSError(f"runsc exec wrote {output!r} and ended with {child.returncode}")
        return first

    def suspend(self, name: str) -> None:
        self._call(name, "checkpoint", "--compression=none", "--image-path=image")
        for path in (*(self._root / name / "image").iterdir(), self._root / name / "image"):
            files.sync(path)
        self._call(name, "delete", "--force")

    def wake(self, name: str) -> None:
        self._start(name, "restore", "--image-path=image")

    def delete(self, name: str) -> None:
        self._call(name, "delete", "--force")
        _destroy(self._root / name)

    def cgroups(self) -> list[Cgroup]:
        return [_cgroup_of(folder) for folder in self._root.iterdir()]
