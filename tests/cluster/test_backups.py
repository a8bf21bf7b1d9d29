"""A backup carries a whole installation."""

import uuid
import zipfile

import pytest
from harness import builds
from harness.api import Box, key
from harness.egress import add_secret, curl, intercepting, rule
from harness.waiting import until

from spacebox.store import upgrade
from spacebox.store.database import open_engine

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

DATA = [{"volume": "data", "permissions": "read_write"}]


def furnish(api):
    made = builds.build(api, "FROM seed\nCOPY a /a", {"a": "built"}).reference
    api.post("/v1/volumes", json={"name": "data", "size_mib": 32}, headers=key()).raise_for_status()
    box, writer = api.create(template=made, metadata={"job": "etl"}), api.create(volume_mounts=DATA)
    writer.sh("echo written | sudo tee /volumes/data/note")
    sleeper, snapshot = box.start(["sleep", "1000"]), box.checkpoint(keep=True)
    return made, box.id, writer.id, sleeper, snapshot


def check(api, made, box, writer, sleeper, snapshot):
    assert [each["id"] for each in api.get("/v1/sandboxes?metadata=job=etl").json()["data"]] == [box]
    box, writer = Box(api, box), Box(api, writer)
    for each in (box, writer):
        each.act("wake")
    assert box.sh(f"cat /proc/{box.process(sleeper)['pid']}/comm") == "sleep"
    assert writer.sh("cat /volumes/data/note") == "written"
    for template in (made, snapshot):
        fresh = api.create(template=template)
        assert fresh.sh("cat /a") == "built"
        fresh.act("delete")


@pytest.mark.timeout(400)
def test_an_installation_moves_from_one_host_to_a_fleet_and_back(new_server, new_fleet, world, tmp_path):
    server = new_server().start()
    furnished, token = furnish(server.api), server.home.tenant_key.read_text().strip()
    secret = add_secret(server.api, "hush")
    assert "2 sandboxes are not at rest" in server.cli("backup", first := tmp_path / "first.zip").stderr
    assert not list(tmp_path.iterdir())
    assert server.cli("rotate", "secrets", "ca").returncode == 0
    assert server.cli("down").returncode == 0
    assert (result := server.cli("backup", first)).returncode == 0, result.stderr
    assert first.stat().st_mode & 0o777 == 0o600
    server.start()

    fleet = new_fleet(master_key=server.home.master_key.read_bytes().hex())
    control = fleet.new_control()
    assert (result := control.cli("restore", first)).returncode == 0, result.stderr
    assert "needs an empty one" in fleet.new_control().cli("restore", first).stderr
    fleet.add_control(control)
    fleet.add_worker("one")
    with fleet.add_control().client(token) as api:
        check(api, *furnished)
    before = fleet.query("SELECT sealed FROM credential_references")
    assert (result := control.cli("rotate", "secrets")).returncode == 0, result.stderr
    until(lambda: fleet.query("SELECT sealed FROM credential_references") != before)

    running = fleet.api.create()
    running.checkpoint()
    for box in furnished[1:3]:
        Box(fleet.api, box).act("suspend")
    assert (result := control.cli("backup", "--live", second := tmp_path / "second.zip")).returncode == 0, (
        result.stderr
    )
    again = new_server(**world.settings)
    assert (result := again.cli("restore", second)).returncode == 0, result.stderr
    check(again.start().api, *furnished)
    running = Box(again.api, running.id)
    assert running.read()["failure"]["reason"] == "not_backed_up"
    running.act("recover")
    running.set_policy(intercepting("origin.test", rules=[rule(secret, "origin.test")]))
    curl(running, "https://origin.test/")
    assert world.requests[-1].headers["authorization"] == "hush"


def test_what_is_no_backup_or_a_newer_one_changes_nothing(new_server, tmp_path):
    server = new_server()
    (junk := tmp_path / "junk").write_text("hello")
    assert "is no backup, or is damaged" in server.cli("restore", junk).stderr
    with zipfile.ZipFile(newer := tmp_path / "newer", "w") as archive:
        archive.writestr("manifest.json", '{"format": 2, "version": "9.0"}')
    assert "spacebox 9.0 wrote this backup" in server.cli("restore", newer).stderr
    assert not server.home.master_key.exists()


def test_a_damaged_backup_leaves_nothing_in_the_blob_store(new_server, tmp_path):
    (source := new_server().start()).stop()
    source.cli("backup", whole := tmp_path / "whole.zip").check_returncode()
    with zipfile.ZipFile(whole) as read, zipfile.ZipFile(damaged := tmp_path / "damaged.zip", "w") as written:
        for name in read.namelist():
            written.writestr(name, b"damaged" if name.startswith("parcels/") else read.read(name))
    assert "does not match its checksum" in (target := new_server()).cli("restore", damaged).stderr
    assert [each for each in target.home.blobs.rglob("*") if each.is_file()] == []


def test_a_backup_leaves_an_older_releases_database_as_it_is(new_server, tmp_path):
    server = new_server()
    for folder in (server.home.control, server.home.credentials):
        folder.mkdir()
    with open_engine(server.home.database).connect() as db:
        upgrade.to(db, "0005")
        db.commit()
    assert "run `spacebox migrate` first" in server.cli("backup", tmp_path / "backup.zip").stderr
    with open_engine(server.home.database).connect() as db:
        assert upgrade.revision_of(db) == "0005"


def test_a_home_is_never_served_from_another_database_than_its_own(new_server, postgresql_host, s3_host):
    url, other = (postgresql_host.url(postgresql_host.new_database()) for _ in range(2))
    server = new_server(database_url=url, blob_url=s3_host.url(uuid.uuid4().hex)).start()
    box = server.api.create()
    server.stop()
    for wrong, words in ((other, "another database than this home's"), (None, "data is in PostgreSQL")):
        server.settings["database_url"] = wrong
        assert words in server.cli("serve").stderr
    assert (
        "another database than this home's"
        in new_server(database_url=url, master_key=server.home.master_key.read_bytes().hex())
        .cli("serve")
        .stderr
    )
    server.settings["database_url"] = url
    server.start()
    assert box.sh("echo still") == "still"
    (on_sqlite := new_server().start()).stop()
    on_sqlite.settings["database_url"] = other
    assert "data is in SQLite" in on_sqlite.cli("serve").stderr
