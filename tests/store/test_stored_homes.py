"""What a release has stored opens in every later one.

`homes/` has a home for each release whose formats differ, and none of them is ever changed. To add one, run
this file with `--all --store-home=PATH`. Their keys are the tests' own. They lack programs, the built-in
templates and snapshots of memory, which belong to one host; `tests/recovery` wakes those after an upgrade.
"""

import subprocess
from pathlib import Path

import pytest
from harness import builds
from harness.api import Box, key
from harness.egress import add_secret, intercepting, rule
from harness.files import read, write

HOMES = sorted((Path(__file__).parent / "homes").glob("*.tar.xz"))
WITH_KEYS = ("control", "credentials", "worker/snapshots", "worker/volumes")


def fill(server, target):
    api, before = server.api, set(server.home.layers.iterdir())
    builds.build(api, "FROM scratch\nCOPY note /note\nENV A=b\nWORKDIR /", {"note": "built"}, "kept")
    api.post("/v1/volumes", json={"name": "kept", "size_mib": 16}, headers=key()).raise_for_status()
    policy = intercepting("origin.test", rules=[rule(add_secret(api, "hush"), "origin.test")])
    box = api.create(template="kept", name="kept", metadata={"a": 1}, volume_mounts=[{"volume": "kept"}])
    write(box, "/volumes/kept/file", b"on the volume")
    write(box, "/file", b"on the disk")
    box.act("stop")
    box.set_policy(policy)
    assert server.cli("rotate", "secrets").returncode == 0
    server.stop()
    layers = (each.relative_to(server.home.root) for each in set(server.home.layers.iterdir()) - before)
    subprocess.run(
        ["tar", "-cJSf", target, "--xattrs", "--numeric-owner", "-C", server.home.root, *WITH_KEYS, *layers],
        check=True,
    )
    server.start()


@pytest.mark.parametrize(
    "home",
    [pytest.param(None, id="today", marks=pytest.mark.slow), *HOMES],
    ids=lambda home: home and home.name,
)
def test_a_stored_home_opens_whole(new_server, world, home, tmp_path, pytestconfig):
    if home is None:
        home = pytestconfig.getoption("store_home") or tmp_path / "home.tar.xz"
        fill(new_server().start(), home)
    server = new_server(**world.settings)
    subprocess.run(
        ["tar", "-xJf", home, "--xattrs", "--xattrs-include=*", "-C", server.home.root], check=True
    )
    api = server.start().api
    (stored,) = api.get("/v1/sandboxes").json()["data"]
    assert (stored["name"], stored["state"], stored["metadata"]) == ("kept", "stopped", {"a": 1})
    (box := Box(api, stored["id"])).act("start")
    assert [read(box, path) for path in ("/note", "/file", "/volumes/kept/file")] == [
        b"built",
        b"on the disk",
        b"on the volume",
    ]
    assert read(api.create(template="kept"), "/note") == b"built"
    other = api.create(network_policy=api.get(f"{box.path}/network-policy").json())
    other.sh("curl -sSf https://origin.test/")
    assert world.requests[-1].headers["authorization"] == "hush"
