"""A real PostgreSQL and a real S3 server. `prefix` is a command that enters their host."""

import json
import os
import signal
import subprocess
import uuid
from pathlib import Path

import psycopg
import pytest
from obstore.exceptions import BaseError
from obstore.store import S3Store

from harness.facts import FACTS
from harness.server import processes
from harness.waiting import until

NOBODY = 65534
_READING = [f"--{kind}=-all,+dac_read_search" for kind in ("inh-caps", "ambient-caps")]
_READING += ["--securebits=+no_setuid_fixup"]  # or access() would go without it
_AS_NOBODY = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *_READING]


def programs(name):
    if not FACTS.get(name):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"{name} comes by micromamba")
    return Path(FACTS[name]) / "bin"


class _Service:
    process = None

    def _launch(self, argv):
        with (self.folder / "log").open("a") as log:
            options = {"cwd": self.folder, "stdout": log, "stderr": log, "stdin": subprocess.DEVNULL}
            self.process = subprocess.Popen([*self._prefix, *argv], **options)

    def _await(self, condition):
        def holds():
            assert self.process.poll() is None, (self.folder / "log").read_text()
            return condition()

        until(holds)
        return self

    def kill(self):
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGSTOP)
            children = {pid for pid, (parent, _) in processes().items() if parent == self.process.pid}
            for pid in (*children, self.process.pid):
                os.kill(pid, signal.SIGKILL)
            self.process.wait()
            until(lambda: not children & set(processes()))

    close = kill


class Postgresql(_Service):
    def __init__(self, folder, host="127.0.0.1", prefix=()):
        self.folder, self.host, self._prefix = folder, host, prefix
        os.chown(folder, NOBODY, NOBODY)
        initdb = [
            programs("postgresql") / "initdb",
            "-N",
            "-Uspacebox",
            "-Atrust",
            "-EUTF8",
            "--no-locale",
            "data",
        ]
        subprocess.run([*_AS_NOBODY, *initdb], cwd=folder, check=True, capture_output=True)
        (folder / "data/pg_hba.conf").write_text("host all all all trust\n")

    def url(self, name):
        return f"postgresql://spacebox:database-password@{self.host}:5432/{name}"

    def query(self, name, statement):
        with psycopg.connect(self.url(name), autocommit=True, connect_timeout=2) as connection:
            found = connection.execute(statement)
            return found.fetchall() if found.description else None

    def _answers(self):
        try:
            return self.query("postgres", "SELECT 1")
        except psycopg.OperationalError:
            return False

    def start(self):
        """No power cut is tested, so nothing is synced."""
        options = ["-Ddata", "-k", "", "-h", self.host, "-F", "-N200"]
        self._launch([*_AS_NOBODY, programs("postgresql") / "postgres", *options])
        return self._await(self._answers)

    def new_database(self):
        self.query("postgres", f"CREATE DATABASE {(name := f'test_{uuid.uuid4().hex}')}")
        return name


class S3(_Service):
    KEY, SECRET = "test-key", "bucket/secret"

    def __init__(self, folder, host="127.0.0.1", prefix=()):
        self.folder, self.host, self._prefix = folder, host, prefix
        self.endpoint = f"http://{host}:8333"
        identity = {"name": "test", "credentials": [{"accessKey": self.KEY, "secretKey": self.SECRET}]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity | {"actions": ["Admin"]}]}))

    def url(self, prefix):
        return f"s3://{self.KEY}:{self.SECRET.replace('/', '%2F')}@boxes/{prefix}?endpoint={self.endpoint}"

    def _bucket(self, prefix=None):
        login = {"access_key_id": self.KEY, "secret_access_key": self.SECRET, "endpoint": self.endpoint}
        options = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
        return S3Store("boxes", prefix=prefix, config=login, **options)

    def _takes_objects(self):
        """An admin's first object makes the bucket."""
        try:
            return self._bucket().put("ready", b"yes")
        except (BaseError, OSError):
            return False

    def keys(self, prefix):
        return [each["path"] for each in self._bucket(prefix).list().collect()]

    def start(self):
        volumes = ["-master.volumeSizeLimitMB=256", "-volume.max=200", "-volume.minFreeSpace=0"]
        alone = ["-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"]
        server = [
            programs("seaweedfs") / "weed",
            "server",
            "-dir=.",
            f"-ip={self.host}",
            "-s3",
            "-s3.config=s3.json",
        ]
        self._launch(["env", f"TMPDIR={self.folder}", *server, *volumes, *alone])
        return self._await(self._takes_objects)
