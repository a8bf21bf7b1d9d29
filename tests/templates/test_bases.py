"""Base snapshots: when they are taken, what their copies share, and when they go."""

import shutil

import pytest
from harness.api import key
from harness.builds import build, layer_folder, release
from harness.facts import FIRECRACKER
from harness.waiting import until

DRAWS = {
    "name": "draws",
    "command": ["sh", "-c", "head -c 9 /dev/urandom | base64 > drawn; exec sleep 9999"],
    "readiness": {"type": "exec", "command": ["test", "-s", "drawn"]},
    "startup_timeout_secs": 60,
}


@pytest.fixture
def own(new_server):
    return new_server(base_snapshots_mib=None).start()


def warmed(server, api=None, **request):
    """The first sandbox that comes from the base snapshot."""
    api = api or server.api
    assert [api.create(**request).start_path for _ in range(2)] == ["cold", "cold"]
    server.await_pool(0, misses=2)
    box = api.create(**request)
    assert box.start_path == "snapshot"
    return box


@pytest.mark.slow
def test_the_second_use_brings_a_base_snapshot_for_that_shape(own):
    def variant():
        return own.api.get("/v1/templates/seed").json()["variants"][0]

    assert not variant()["has_base_snapshot"]
    warmed(own)
    assert (variant()["has_base_snapshot"], variant()["snapshots"][0]["memory_mib"]) == (True, 512)
    other = own.api.try_create(resources={"memory_mib": 256})["result"]["start"]
    assert other["path"] == "cold"
    *phases, total = other["milliseconds"].values()
    assert list(other["milliseconds"]) == ["queue", "instance", "policy", "bind", "total"]
    assert 0 < sum(phases) <= total + 1
    own.api.post("/v1/volumes", json={"name": "data", "size_mib": 64}, headers=key()).raise_for_status()
    assert own.api.create(volume_mounts=[{"volume": "data"}]).start_path == "cold"
    assert len(list(own.home.bases.iterdir())) == 1


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["gvisor", FIRECRACKER])
def test_apps_are_up_in_a_base_snapshot_and_the_hook_renews_what_they_drew(own, runtime):
    settings = {"apps": [DRAWS], "restore_hook": ["sh", "-c", "echo $SPACEBOX_SANDBOX_ID > hooked"]}
    request = {"template": build(own.api, "FROM seed", settings=settings).reference, "runtime": runtime}
    first, second = warmed(own, **request), own.api.create(**request)
    assert first.sh("cat drawn; pgrep -c sleep") == second.sh("cat drawn; echo 1")
    assert [box.sh("cat hooked") for box in (first, second)] == [first.id, second.id]


@pytest.mark.slow
def test_two_organizations_with_the_same_release_share_no_base_snapshot(own):
    path = f"/admin/api/v1/orgs/{own.operator.post('/admin/api/v1/orgs', json={'name': 'b'}).json()['id']}"
    user = own.operator.post(f"{path}/users", json={"email": "a@b"}).json()
    body = {"name": "k", "allowed_surfaces": ["native"], "user_id": user["id"]}
    with own.client(own.operator.post(f"{path}/api-keys", json=body).json()["secret"]) as other:
        (reference,) = {build(a, "FROM seed", settings={"apps": [DRAWS]}).reference for a in (own.api, other)}
        ours, theirs = warmed(own, template=reference), other.create(template=reference)
        assert theirs.start_path == "cold"
        assert ours.sh("cat drawn") != theirs.sh("cat drawn")
        own.delete_all(other)


@pytest.mark.slow
def test_an_app_that_needs_its_sandbox_to_come_up_keeps_the_release_cold(own):
    ready = {"type": "exec", "command": ["grep", "-q", "sbx_", "/.spacebox/run/sandbox-id"]}
    app = DRAWS | {"readiness": ready, "startup_timeout_secs": 3}
    reference = build(own.api, "FROM seed", settings={"apps": [app]}).reference
    own.api.create(template=reference), own.api.create(template=reference)
    assert "app" in until(lambda: own.pools()[0]["problem"])
    assert own.api.create(template=reference).start_path == "cold"


@pytest.mark.slow
def test_a_base_snapshot_outlasts_the_server_and_is_made_again_when_the_runtime_changes(own):
    warmed(own)
    own.stop()
    assert own.start().api.create().start_path == "snapshot"
    own.stop()
    own.settings["max_open_files"] = 1000
    assert own.start().api.create().start_path == "cold"
    own.await_pool(0)
    box = own.api.create()
    assert (box.start_path, box.sh("ulimit -n")) == ("snapshot", "1000")


@pytest.mark.slow
@pytest.mark.parametrize(
    "harm", [shutil.rmtree, lambda base: [f.write_text("x") for f in base.glob("*.img")]]
)
def test_a_damaged_base_snapshot_costs_no_create(own, harm):
    warmed(own)
    harm(*own.home.bases.iterdir())
    box = own.api.create()
    assert (box.start_path, box.sh("echo up")) == ("cold", "up")
    assert list(own.home.bases.iterdir()) == []


@pytest.mark.slow
def test_the_least_recently_used_goes_when_they_pass_their_budget(own):
    warmed(own)
    size = own.pools()[0]["base_snapshot_bytes"]
    own.stop()
    own.settings["base_snapshots_mib"] = int(1.5 * size) >> 20
    warmed(own.start(), resources={"disk_mib": 100})
    until(lambda: len(list(own.home.bases.iterdir())) == 1)
    assert own.api.create().start_path == "cold"


@pytest.mark.slow
def test_nothing_is_kept_of_a_deleted_template(new_server):
    own = new_server(base_snapshots_mib=None, build_cache_mib=0).start()
    warmed(own, template=build(own.api, "FROM scratch\nCOPY text /", {"text": "private"}).reference)
    own.size_pool("app", 1).raise_for_status()
    own.await_pool(1)
    folder = layer_folder(own, *release(own.api)["layers"])
    own.delete_all()
    until(lambda: not (folder.exists() or own.leftovers() or any(own.home.bases.iterdir()) or own.pools()))
