"""What real clients fetch from the world: a pip index, an apt repository, an npm registry, git repositories.

Each package is called `greeting`. git, and npm's scope @corp, demand the world's token.
"""

import base64
import gzip
import hashlib
import io
import json
import os
import subprocess
import tarfile
import zipfile
from email.utils import formatdate
from urllib.parse import unquote, urlsplit

from spacebox.provision.debian import SUITE

FILES_HOST = "files.test"
"""Where the pip index says that its files are."""
GIT_USER = "x-access-token"
_MISSING = (404, {}, b"")
_CONTROL = """Package: greeting
Version: 1.0
Architecture: all
Maintainer: Nobody <nobody@apt.test>
Description: Greets
"""


def _tar(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return gzip.compress(packed.getvalue(), mtime=0)


def _wheel(name):
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as wheel:
        for path, text in {
            f"{name}.py": "print('hello from pip')\n",
            f"{name}-1.0.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            f"{name}-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            f"{name}-1.0.dist-info/RECORD": "",
        }.items():
            wheel.writestr(zipfile.ZipInfo(path), text)
    return packed.getvalue()


def _deb():
    members = {
        "debian-binary": b"2.0\n",
        "control.tar.gz": _tar({"./control": _CONTROL}),
        "data.tar.gz": _tar({"./usr/bin/greeting": "#!/bin/sh\necho hello from apt\n"}),
    }
    return b"!<arch>\n" + b"".join(
        f"{name:16}{0:<12}{0:<6}{0:<6}{100644:<8}{len(data):<10}`\n".encode() + data + b"\n" * (len(data) % 2)
        for name, data in members.items()
    )


def _apt_repository():
    deb = _deb()
    place = f"Filename: pool/greeting.deb\nSize: {len(deb)}\nSHA256: {hashlib.sha256(deb).hexdigest()}\n"
    listing, listed = (_CONTROL + place).encode(), "main/binary-amd64/Packages"
    release = f"Suite: {SUITE}\nDate: {formatdate(0, usegmt=True)}\nArchitectures: amd64\nComponents: main\n"
    release += f"SHA256:\n {hashlib.sha256(listing).hexdigest()} {len(listing)} {listed}\n"
    return {
        "pool/greeting.deb": deb,
        f"dists/{SUITE}/Release": release.encode(),
        f"dists/{SUITE}/{listed}": listing,
    }


class Shelves:
    """An answer is a status, headers and a body."""

    def __init__(self, folder, token):
        self.downloads = {}
        """Files of the host that are served under /download, by name."""
        self._repositories = folder / "git"
        self._token = token
        self._apt = _apt_repository()

    def answer(self, shelf, request):
        serve = getattr(self, f"_serve_{shelf}", None)
        return serve and serve(unquote(urlsplit(request.target).path)[len(shelf) + 2 :].strip("/"), request)

    def _serve_download(self, name, _):
        return 200, {}, self.downloads[name].read_bytes()

    def _serve_simple(self, project, _):
        """Every project is there."""
        file = f"{project}-1.0-py3-none-any.whl"
        link = f"https://{FILES_HOST}/wheels/{file}#sha256={hashlib.sha256(_wheel(project)).hexdigest()}"
        return 200, {"Content-Type": "text/html"}, f'<!DOCTYPE html><a href="{link}">{file}</a>'.encode()

    def _serve_wheels(self, file, _):
        return 200, {}, _wheel(file.partition("-")[0])

    def _serve_debian(self, path, _):
        return (200, {}, self._apt[path]) if path in self._apt else _MISSING

    def _serve_npm(self, path, request):
        name, is_archive, _ = path.partition("/-/")
        if name.startswith("@corp/") and request.headers.get("authorization") != f"Bearer {self._token}":
            return 401, {}, b'{"error": "a token is needed"}'
        if request.method != "GET":
            return _MISSING
        manifest = {"name": name, "version": "1.0.0"}
        program = f"console.log('hello from {name}')"
        archive = _tar({"package/package.json": json.dumps(manifest), "package/index.js": program})
        if is_archive:
            return 200, {}, archive
        manifest["dist"] = {
            "tarball": f"http{'s' * request.tls}://{request.host}/npm/{name}/-/package-1.0.0.tgz",
            "integrity": f"sha512-{base64.b64encode(hashlib.sha512(archive).digest()).decode()}",
        }
        document = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest}}
        return 200, {"Content-Type": "application/json"}, json.dumps(document).encode()

    def git(self, name, *arguments):
        """Runs git in the repository that is served under /git/NAME."""
        (folder := self._repositories / name).mkdir(parents=True, exist_ok=True)
        return subprocess.check_output(["git", "--git-dir", folder, *arguments], text=True).strip()

    def _serve_git(self, path, request):
        login = base64.b64encode(f"{GIT_USER}:{self._token}".encode()).decode()
        if request.headers.get("authorization") != f"Basic {login}":
            return 401, {"WWW-Authenticate": 'Basic realm="git"'}, b""
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self._repositories),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
            "REMOTE_USER": GIT_USER,
            "REQUEST_METHOD": request.method,
            "PATH_INFO": f"/{path}",
            "QUERY_STRING": urlsplit(request.target).query,
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
        }
        printed = subprocess.check_output(["git", "http-backend"], input=request.body, env=variables)
        head, _, body = printed.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return int(headers.pop("Status", "200")[:3]), headers, body
