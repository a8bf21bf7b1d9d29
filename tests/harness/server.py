"""A real `spacebox serve` with a home of its own, and the check for what it leaves behind."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from harness.api import Api, Box
from harness.facts import FACTS, PATIENCE
from harness.waiting import eventually, until
from spacebox.host.home import Home
from spacebox.host.mounts import mounts
from spacebox.host.settings import Settings
from spacebox.provision.uninstall import destroy_instances
from spacebox.worker.records import Instance

CHECKOUT = Path(__file__).parent.parent.parent
SPACEBOX = [sys.executable, "-m", "spacebox"]
PASSWORD = "correct horse battery"


def processes():
    """Pid to (parent, command line), without zombies."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            state, parent = (entry / "stat").read_bytes().rpartition(b")")[2].split()[:2]
            if state != b"Z":
                found[int(entry.name)] = (
                    int(parent),
                    os.fsdecode((entry / "cmdline").read_bytes()).split("\0")[:-1],
                )
    return found


class Server:
    """Keyword arguments are settings; None leaves one unset. `config` is the text of config.toml.

    `set_up` may name another home of the seal's to copy.
    """

    command = "serve"

    def __init__(self, folder, set_up=True, variables=(), config=None, **settings):
        self.home = Home(folder / "home")
        self.log = folder / "serve.log"
        self.process = self.api = self.operator = None
        self.settings = {
            "listen": "127.0.0.1:0",
            "data_plane_listen": "127.0.0.1:0",
            "console_password": PASSWORD,
            "base_snapshots_mib": 0,
            "pool_slots": 0,
        }
        self.settings |= {"home": self.home.root, "cache": FACTS["cache"], **settings}
        self.variables = dict(variables)
        if config:
            self.home.root.mkdir(parents=True, exist_ok=True)
            (self.home.root / "config.toml").write_text(config)
        if set_up:
            self.home.worker.mkdir(0o700, parents=True, exist_ok=True)
            base = Home(Path(FACTS["scratch"]) / ("base" if set_up is True else set_up))
            same_disk = base.root.stat().st_dev == self.home.worker.stat().st_dev
            subprocess.run(
                [
                    "cp",
                    "-al" if same_disk else "-a",
                    base.layers,
                    base.programs,
                    base.drives,
                    self.home.worker,
                ],
                check=True,
            )
            subprocess.run(["cp", base.installed, self.home.worker], check=True)

    @property
    def environment(self):
        ours = {
            f"SPACE_{name.upper()}": str(value) for name, value in self.settings.items() if value is not None
        }
        return {
            "PATH": os.environ["PATH"],
            "HOME": os.environ["HOME"],
            "PLANTED": "planted-secret",  # which no guest may see
            **FACTS["settings"],
            **ours,
            **self.variables,
        }

    def cli(self, *arguments, **options):
        options = {"stdin": subprocess.DEVNULL} | options if "input" not in options else options
        options = {"env": self.environment, "text": True, "timeout": 170 * PATIENCE} | options
        return subprocess.run([*SPACEBOX, *arguments], capture_output=True, **options)

    def spawn(self, *arguments, prefix=(), **options):
        options = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        } | options
        return subprocess.Popen([*prefix, *SPACEBOX, *arguments], env=self.environment, **options)

    def start(self, prefix=()):
        """A later start gets the same ports, so clients carry on."""
        with self.log.open("a") as log:
            argv = [*prefix, *SPACEBOX, self.command, "--json"]
            self.process = subprocess.Popen(
                argv, env=self.environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
            )
        with self.process.stdout as lines:
            line = lines.readline()
        assert line, self.log.read_text()
        if "api_url" not in (ready := json.loads(line)):  # a worker has none
            return self
        self.api_url, self.data_plane_url = ready["api_url"], ready["data_plane_url"]
        self.settings |= {
            "listen": self.api_url.partition("//")[2],
            "data_plane_listen": self.data_plane_url.partition("//")[2],
        }
        self.api = self.api or self.client(self.home.tenant_key.read_text().strip())
        self.operator = self.operator or self.client(self.home.operator_key.read_text().strip())
        return self

    def client(self, token):
        return Api(self.api_url, self.data_plane_url, token)

    def stop(self):
        if self.process and self.process.poll() is None:
            self.process.terminate()
            assert self.process.wait(60 * PATIENCE) == 0, self.log.read_text()

    def pid(self, role):
        if role == "supervisor":
            return self.process.pid
        return until(
            lambda: [
                pid
                for pid, (parent, argv) in processes().items()
                if parent == self.process.pid and argv[-2:] == ["spacebox.roles", role]
            ]
        )[0]

    def crash(self, role):
        """kill -9, and back up again."""
        victims = [
            self.pid(name)
            for name in (("supervisor", "control", "worker", "gateway") if role == "supervisor" else [role])
        ]
        os.kill(victims[0], signal.SIGKILL)
        until(lambda: not set(victims) & set(processes()))
        if role == "supervisor":
            self.process.wait()
            self.start()
        eventually(self.is_ready)

    def is_ready(self):
        with suppress(httpx.TransportError):
            return self.api.get("/readyz").status_code == 200

    def instance(self, box):
        found = filter(None, map(Instance.load, self.home.instances.iterdir()))
        return next(
            each for each in found if each.record.binding and each.record.binding.sandbox_id == box.id
        )

    def leftovers(self):
        """Every file, mount, cgroup and process that sandboxes of this home have on the host."""
        home = self.home
        found = [
            str(path)
            for root in (home.instances, home.snapshots, home.volumes, home.trials)
            for path in root.glob("*")
        ]
        found += [
            f"mount {m.point}" for m in mounts() if m.point.is_relative_to(home.root) and m.point != home.root
        ]
        for root in dict.fromkeys(json.loads(FACTS["cgroup"])["folders"].values()):
            # Unlike glob, walk passes over a cgroup that is removed meanwhile.
            found += [path for path, _, _ in os.walk(root) if f"/spacebox-{home.id}-" in path]
        return found + [
            f"process {pid}"
            for pid, (_, argv) in processes().items()
            if str(home.instances) in " ".join(argv)
        ]

    def delete_all(self, api=None):
        api = api or self.api
        while found := api.get("/v1/sandboxes").json()["data"]:
            for accepted in [Box(api, sandbox["id"]).submit("delete") for sandbox in found]:
                if accepted.status_code != 404:
                    assert api.finish(accepted)["state"] == "succeeded"
        for kind in ("snapshots", "volumes"):
            for each in api.get(f"/v1/{kind}").json()["data"]:
                assert api.delete(f"/v1/{kind}/{each['id']}").status_code == 204
        for each in api.get("/v1/templates").json()["data"]:
            if not each["system"]:
                assert api.delete(f"/v1/templates/{each['name']}").status_code == 204

    def await_collection(self):
        until(lambda: not any(self.home.snapshots.glob("*")), 5)

    def pools(self):
        return self.operator.get("/admin/api/v1/pools").json()

    def size_pool(self, template, slots, **shape):
        return self.operator.put("/admin/api/v1/pools", json={"template": template, "slots": slots, **shape})

    def await_pool(self, ready, **fields):
        """One with those fields, that many slots, and a base snapshot."""
        wanted = (fields | {"ready": ready, "wanted": ready}).items()
        return eventually(
            lambda: [p for p in self.pools() if wanted <= p.items() and p["base_snapshot_bytes"]]
        )[0]

    def slots(self):
        found = filter(None, map(Instance.load, self.home.instances.iterdir()))
        return [each for each in found if each.record.binding is None]

    def await_bases(self):
        """For a server that has no slots, and room for every base snapshot."""

        def all_bound():
            return all(
                each and each.record.binding for each in map(Instance.load, self.home.instances.iterdir())
            )

        if self.settings["base_snapshots_mib"] != 0:
            eventually(lambda: not self._lacks_a_base() and all_bound())

    def _lacks_a_base(self):
        return any(p["misses"] > 1 and not (p["base_snapshot_bytes"] or p["problem"]) for p in self.pools())

    def check_clean(self, last=False):
        if self.process and self.process.poll() is None:
            with suppress(AssertionError):
                self.await_collection()
            if last and self.settings["base_snapshots_mib"] != 0:
                self.stop()  # which ends its slots, and any base snapshot in the making
            else:
                self.await_bases()
        assert self.leftovers() == []
        assert "Traceback" not in (log := self.log.read_text() if self.log.exists() else ""), log

    def close(self):
        try:
            if self.process and self.process.poll() is None:
                self.delete_all()
            self.check_clean(last=True)
        finally:
            self.stop()
            for client in filter(None, (self.api, self.operator)):
                client.close()
            self.destroy_instances()

    def destroy_instances(self):
        destroy_instances(Settings(home=self.home.root))
