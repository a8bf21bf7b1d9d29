"""Writes OCI layouts by hand, and serves them from a real registry in the world."""

import gzip
import hashlib
import io
import json
import re
import socket
import subprocess
import tarfile
from contextlib import suppress
from pathlib import Path

import zstandard

from harness.facts import FACTS
from harness.waiting import until

USER, PASSWORD = "reader", "open sesame"
_HASH = "$2b$04$QIYMyu70e7vNpFOoGpT1JO053N9ipJHU.W9SO4W/tH.gSF1DY7DsC"
OPEN, GUARDED, PLAIN = "images.test:5000", "images.test:5001", "images.corp.test:5002"

_TYPE = "application/vnd.oci.image."
_PACKERS = {"": bytes, "+gzip": lambda data: gzip.compress(data, mtime=0), "+zstd": zstandard.compress}


def member(name, data=b"", **attributes):
    info = tarfile.TarInfo(name)
    info.size, info.mode = len(data), 0o755
    if name.endswith("/"):
        info.type = tarfile.DIRTYPE
    for key, value in attributes.items():
        setattr(info, key, value)
    return info, data


def layer(*members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for info, data in members:
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def with_shell():
    """A layer with the host's sh, and the libraries that it needs."""
    paths = re.findall(r"/\S+", subprocess.check_output(["ldd", "/bin/sh"], text=True))
    return layer(*(member(path[1:], Path(path).read_bytes()) for path in ("/bin/sh", *paths)))


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Layout:
    def __init__(self, folder):
        self.folder = folder
        (folder / "blobs/sha256").mkdir(parents=True)
        (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def path(self, descriptor):
        return self.folder / "blobs" / descriptor["digest"].replace(":", "/")

    def blob(self, kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.path(
            descriptor := {"mediaType": _TYPE + kind, "digest": digest(data), "size": len(data)}
        ).write_bytes(data)
        return descriptor

    def manifest(self, layers, packing="+gzip", arch="amd64", diff_ids=None, **config):
        rootfs = {"type": "layers", "diff_ids": diff_ids or list(map(digest, layers))}
        whole = {"architecture": arch, "os": "linux", "config": config, "rootfs": rootfs}
        self.layers = [self.blob(f"layer.v1.tar{packing}", _PACKERS[packing](each)) for each in layers]
        content = {"config": self.blob("config.v1+json", whole), "layers": self.layers}
        entry = self.blob(
            "manifest.v1+json", {"schemaVersion": 2, "mediaType": f"{_TYPE}manifest.v1+json", **content}
        )
        return entry | {"platform": {"architecture": arch, "os": "linux"}}

    def index(self, *entries):
        content = {"schemaVersion": 2, "mediaType": f"{_TYPE}index.v1+json", "manifests": entries}
        return self.blob("index.v1+json", content)

    def finish(self, entry):
        (self.folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": [entry]}))
        self.digest = entry["digest"]
        return self


class Registry:
    """One store behind three doors: with TLS, with a login too, and plain on a private address."""

    def __init__(self, world, folder):
        self._world, self._folder = world, folder
        self.storage, self.log = folder / "storage", folder / "log"
        world.authority.write_leaf("images.test", pem := folder / "leaf.pem")
        (folder / "users").write_text(f"{USER}:{_HASH}\n")
        tls = {"tls": {"certificate": str(pem), "key": str(pem)}}
        login = {"auth": {"htpasswd": {"realm": "images", "path": str(folder / "users")}}}
        self._processes = [
            self._start(5000, tls, {}),
            self._start(5001, tls, login),
            self._start(5002, {}, {}),
        ]

    def _start(self, port, http, rest):
        storage = {"filesystem": {"rootdirectory": str(self.storage)}}
        config = {"version": "0.1", "storage": storage, "http": {"addr": f":{port}", **http}, **rest}
        (file := self._folder / f"{port}.json").write_text(json.dumps(config))

        def listens():
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        with self._world.entered(), self.log.open("a") as log:
            process = subprocess.Popen(
                [FACTS["registry"], "serve", file], stdout=log, stderr=subprocess.DEVNULL
            )
            until(listens)
        return process

    def push(self, layout, name, *options):
        argv = ["skopeo", "--insecure-policy", "copy", "-q", "--all", "--dest-tls-verify=false"]
        argv += [
            *(options or ["--preserve-digests"]),
            f"oci:{layout.folder}",
            f"docker://127.0.0.1:5002/{name}",
        ]
        with self._world.entered():
            subprocess.run(argv, check=True)

    def fetches_of(self, descriptor):
        return len(re.findall(rf'"GET \S+/blobs/{descriptor["digest"]} ', self.log.read_text()))

    def file_of(self, descriptor):
        name = descriptor["digest"].removeprefix("sha256:")
        return self.storage / "docker/registry/v2/blobs/sha256" / name[:2] / name / "data"

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
