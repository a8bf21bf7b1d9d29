"""The baseline: the same runsc, platform, root filesystem, variables and limits, and nothing else."""

import asyncio
import json
import os
import subprocess
import threading
import time
from contextlib import suppress

from spacebox.bench.baselines import Baselines
from spacebox.bench.subject import ECHO, EXPECTED
from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model.limits import MIB
from spacebox.worker import subprocesses
from spacebox.worker.cgroups import Cgroup
from spacebox.worker.installed import Installed, folder_of

_SECONDS = 300


def _reap(pid: int) -> None:
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)


class BareGvisor:
    """Its process must be a subreaper: `runsc delete` waits for a sandbox until someone has reaped it."""

    def __init__(self, settings: Settings) -> None:
        home = Home(settings.home)
        installed = Installed.load(home)
        self._settings = settings
        self._all = Baselines(settings)
        image = installed.templates["seed"].release.image
        self._layer = folder_of(home.layers, image.layers[0])
        # A program's start depends on its variables: with LANG, even `echo` loads a locale.
        self._env = [f"{name}={value}" for name, value in image.env.items()]
        self._binary = folder_of(home.programs, installed.parts["runsc"].digest) / "runsc"
        self.facts = {"runsc": installed.parts["runsc"].version, "platform": settings.gvisor_platform}

    def _runsc(self, name: str, *arguments: str) -> list[str]:
        options = [
            "--root=/proc/self/cwd/state",
            "--network=none",
            "--cpu-num-from-quota",
            f"--platform={self._settings.gvisor_platform}",
        ]
        return [
            str(self._binary),
            *options,
            f"--overlay2=root:dir={self._all.folder(name) / 'disk'}",
            *arguments,
        ]

    def _start(self, name: str, *arguments: str) -> None:
        argv = self._all.cgroup(name).enter(self._runsc(name, *arguments, "--detach", name))
        subprocesses.run(
            argv, _SECONDS, name="runsc", cwd=self._all.folder(name), log=self._all.folder(name) / "log"
        )

    def _call(self, name: str, *arguments: str) -> None:
        for pid in self._all.cgroup(name).pids():
            threading.Thread(target=_reap, args=(pid,), daemon=True).start()
        subprocesses.run(self._runsc(name, *arguments, name), _SECONDS, cwd=self._all.folder(name))

    def _prepare(self) -> str:
        name = self._all.add(self._settings.default_size.memory_mib * MIB)
        folder, cgroup = self._all.folder(name), self._all.cgroup(name)
        for part in ("disk", "image"):
            (folder / part).mkdir()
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
        return name

    def create(self) -> str:
        self._start(name := self._prepare(), "run")
        return name

    def fork(self, name: str) -> str:
        image = self._all.folder(child := self._prepare()) / "image"
        checkpoint = ("checkpoint", "--leave-running", "--compression=none", f"--image-path={image}", name)
        subprocesses.run(self._runsc(name, *checkpoint), _SECONDS, cwd=self._all.folder(name))
        self._start(child, "restore", "--image-path=image")
        return child

    def echo(self, name: str) -> float:
        argv = self._runsc(name, "exec", name, *ECHO)
        with subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, cwd=self._all.folder(name)
        ) as child:
            output = child.stdout.readline() if child.stdout else b""
            first = time.perf_counter()
        if (output, child.returncode) != (EXPECTED, 0):
            raise OSError(f"runsc exec wrote {output!r} and ended with {child.returncode}")
        return first

    def suspend(self, name: str) -> None:
        self._call(name, "checkpoint", "--compression=none", "--image-path=image")
        for path in (*(self._all.folder(name) / "image").iterdir(), self._all.folder(name) / "image"):
            files.sync(path)

    def tidy(self, name: str) -> None:
        self._call(name, "delete", "--force")

    def copy(self, name: str) -> str:
        self._start(child := self._prepare(), "restore", f"--image-path={self._all.folder(name) / 'image'}")
        asyncio.run(self._all.cgroup(child).freeze())
        return child

    def wake(self, name: str) -> None:
        self._start(name, "restore", "--image-path=image")

    def delete(self, name: str) -> None:
        self._all.cgroup(name).thaw()
        self._call(name, "delete", "--force")
        self._all.remove(name)

    def cgroups(self) -> list[Cgroup]:
        return self._all.cgroups()
