"""Upstream's release is taken only with the pinned digest."""

import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from spacebox.host.settings import Settings
from spacebox.host.tasks import Task
from spacebox.model.errors import SpaceError
from spacebox.provision import firecracker
from spacebox.provision.firecracker import RELEASE


@pytest.fixture
def release(tmp_path):
    """Laid out as upstream's, with other content."""
    path = tmp_path / f"mirror/{RELEASE}/firecracker-{RELEASE}-x86_64.tgz"
    path.parent.mkdir(parents=True)
    with tarfile.open(path, "w:gz") as archive:
        for name in ("firecracker", "jailer", "seccompiler-bin"):
            member = tarfile.TarInfo(f"release-{RELEASE}-x86_64/{name}-{RELEASE}-x86_64")
            member.size = len(name)
            archive.addfile(member, io.BytesIO(name.encode()))
    return path


@pytest.fixture
def fetch(tmp_path):
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    ) as mirror:
        threading.Thread(target=mirror.serve_forever, args=[0.01]).start()

        def run(**proxies):
            chosen = Settings(firecracker_mirror=f"http://127.0.0.1:{mirror.server_port}")
            firecracker.fetch(Task(chosen, (0, 0), {}, proxies, {}), tmp_path / "part.tar", tmp_path)
            return tmp_path / "part.tar"

        yield run
        mirror.shutdown()


def test_the_two_programs_are_taken_from_a_release_with_the_right_digest(release, fetch, monkeypatch):
    monkeypatch.setattr(firecracker, "SHA256", hashlib.sha256(release.read_bytes()).hexdigest())
    with tarfile.open(fetch()) as part:
        found = {each.name: (part.extractfile(each).read(), each.mode) for each in part if each.isfile()}
    assert found == {"./firecracker": (b"firecracker", 0o755), "./jailer": (b"jailer", 0o755)}


def test_a_release_with_another_digest_is_not_opened(release, fetch, tmp_path):
    with pytest.raises(SpaceError, match=f"SHA-256 is .*, and must be {firecracker.SHA256}"):
        fetch()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mirror", "release.tgz"]


def test_a_download_follows_the_proxy_settings_and_names_what_went_wrong(fetch):
    with pytest.raises(SpaceError, match="Connection refused"):
        fetch(http_proxy="http://127.0.0.1:1")
    with pytest.raises(SpaceError, match=r"from 127\.0\.0\.1: HTTP Error 404"):
        fetch(http_proxy="http://127.0.0.1:1", no_proxy="127.0.0.1")
