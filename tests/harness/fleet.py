"""A fleet whose every host has a network namespace of its own, on one bridge with no uplink."""

import itertools
import json
import os
import secrets
import signal
import subprocess
import uuid
from contextlib import ExitStack, suppress

from harness.api import Box
from harness.server import Server
from harness.waiting import until

WORKERS = "/admin/api/v1/workers"
NOW = "extract(epoch FROM now()) * 1e6"

_BRIDGE, _NET = "fleet0", "198.18.0"
_numbers = itertools.count(2)


def _ip(script, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input=script, text=True, check=True)


class Host:
    def __init__(self):
        if (number := next(_numbers)) == 2:
            _ip(f"link add {_BRIDGE} type bridge\naddr add {_NET}.1/24 dev {_BRIDGE}\nlink set {_BRIDGE} up")
            _ip(f"link set {_BRIDGE} address 06:00:00:00:00:fe")
        self.address, self._link = f"{_NET}.{number}", f"host{number}"
        self._holder = subprocess.Popen(
            ["unshare", "--net", "sh", "-c", "echo; exec sleep 1d"], stdout=subprocess.PIPE
        )
        with self._holder.stdout as started:
            started.readline()
        self.prefix = ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net"]
        _ip(f"link add {self._link} up master {_BRIDGE} type veth peer name eth0 netns {self._holder.pid}")
        _ip(f"link set lo up\nlink set eth0 up\naddr add {self.address}/24 dev eth0", self.prefix)

    def cut_off(self):
        """Packets vanish, and nobody is told."""
        _ip(f"link set {self._link} nomaster")

    def reconnect(self):
        _ip(f"link set {self._link} master {_BRIDGE}")

    def close(self):
        self._holder.kill()
        self._holder.wait()


class Member(Server):
    def __init__(self, folder, command, **settings):
        self.host, self.command = Host(), command
        super().__init__(folder, set_up=command == "worker", runtimes="gvisor", **settings)

    def start(self):
        return super().start(self.host.prefix)

    def kill(self):
        """All its roles, at once. Sandboxes run on."""
        roles = [
            self.pid(name)
            for name in (["control"] if self.command == "control" else ["relay", "worker", "gateway"])
        ]
        for pid in (self.process.pid, *roles):
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                continue
        self.process.wait()

    def running(self):
        """The ids of the sandboxes that have an instance here."""
        records = []
        for folder in self.home.instances.glob("*"):
            with suppress(FileNotFoundError):
                records.append((folder / "record.json").read_text())
        return {binding["sandbox_id"] for text in records if (binding := json.loads(text)["binding"])}

    def close(self):
        self.host.reconnect()
        self.stop()
        try:
            super().close()
        finally:
            self.host.close()


class Fleet:
    def __init__(self, folder, postgresql, s3, **settings):
        self._folder, self._stack = folder, ExitStack()
        self.postgresql, self.s3 = postgresql, s3
        self.database, self.prefix = postgresql.new_database(), uuid.uuid4().hex
        self.settings = {"database_url": postgresql.url(self.database), "blob_url": s3.url(self.prefix)}
        self.settings |= {"master_key": secrets.token_hex(32), **settings}
        self.controls, self.workers = [], {}

    def member(self, command, **settings):
        """Not yet started."""
        (folder := self._folder / f"{command}-{uuid.uuid4().hex[:6]}").mkdir()
        made = Member(folder, command, **settings)
        self._stack.callback(made.close)
        return made

    def new_control(self, **settings):
        control = self.member("control", **self.settings | settings)
        control.settings |= {
            "listen": f"{control.host.address}:8080",
            "data_plane_listen": f"{control.host.address}:8090",
        }
        return control

    def add_control(self, control=None):
        self.controls.append((control or self.new_control()).start())
        return self.controls[-1]

    def token(self, **body):
        return self.operator.post(f"{WORKERS}:token", json=body).raise_for_status().json()["token"]

    def new_worker(self, name, **settings):
        own = {"control_url": self.controls[0].api_url, "worker_name": name, "join_token": self.token()}
        return self.member("worker", **own | {"base_snapshots_mib": 4096} | settings)

    def add_worker(self, name, **settings):
        self.workers[name] = self.new_worker(name, **settings).start()
        self.await_worker(name, reachable=True)
        return self.workers[name]

    @property
    def api(self):
        return self.controls[0].api

    @property
    def operator(self):
        return self.controls[0].operator

    def query(self, statement):
        return self.postgresql.query(self.database, statement)

    def blobs(self, kind):
        return [key for key in self.s3.keys(self.prefix) if key.startswith(f"{kind}/")]

    def worker(self, name):
        return self.operator.get(f"{WORKERS}/{name}").raise_for_status().json()

    def await_worker(self, name, **fields):
        until(lambda: fields.items() <= self.worker(name).items())

    def bring_back(self, name):
        """Until control has noticed a worker's end, `reachable` says nothing of its next start."""
        self.await_worker(name, reachable=False)
        self.workers[name].start()
        self.await_worker(name, reachable=True)

    def set_mode(self, name, verb):
        self.operator.post(f"{WORKERS}/{name}:{verb}").raise_for_status()

    def create_on(self, name, **fields):
        others = [each for each in self.workers if each != name and self.worker(each)["mode"] == "open"]
        for each in others:
            self.set_mode(each, "cordon")
        box = self.api.create(**fields)
        for each in others:
            self.set_mode(each, "uncordon")
        assert box.read()["worker"] == name
        return box

    def through(self, number, box):
        return Box(self.controls[number].api, box.id)

    def check_empty(self):
        """Once all has been deleted, nothing of it is on a worker, in the bucket, or claimed."""
        self.controls[0].delete_all()
        for worker in self.workers.values():
            if worker.process.poll() is None:
                until(lambda: not worker.running())  # noqa: B023
                until(lambda: not [*worker.home.snapshots.iterdir(), *worker.home.volumes.glob("*")])  # noqa: B023
        until(
            lambda: not self.query(f"SELECT 1 FROM blobs WHERE parcel LIKE 'snapshot/%' OR drop_at < {NOW}")
        )
        until(lambda: not self.query("SELECT 1 FROM claims WHERE name LIKE 'sbx%'"))
        assert not self.query("SELECT id FROM operations WHERE completed_at IS NULL")
        known = {key for (key,) in self.query("SELECT key FROM blobs")}
        assert set(self.blobs("snapshot")) <= known

    def close(self):
        with self._stack:
            if self.controls and self.controls[0].process.poll() is None:
                self.check_empty()
