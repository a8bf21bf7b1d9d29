"""Tags, owners, commits, what a template declares, and what is collected."""

import json
import uuid

import pytest
from harness import files
from harness.api import key
from harness.builds import await_output, build, finish, layer_folder, release, start, submit, upload
from harness.contract import refused
from harness.egress import policy
from harness.facts import FIRECRACKER
from harness.images import layer, member
from harness.waiting import until

from spacebox.model import limits


def holding(api, text, **fields):
    return build(api, "FROM scratch\nCOPY text /", {"text": text}, **fields)


@pytest.mark.slow
def test_a_tag_moves_and_a_sandbox_stays_on_its_release(api):
    first = holding(api, "first", tags=["1"]).reference
    box = api.create(template="app")
    second = holding(api, "second").reference
    assert (release(api)["reference"], release(api, version="1")["reference"]) == (second, first)
    assert api.put("/v1/templates/app/tags/1", json={"release": second.partition("@")[2]}).status_code == 200
    assert api.delete("/v1/templates/app/tags/latest").status_code == 204
    variants = api.get("/v1/templates/app").json()["variants"]
    assert [(each["reference"], each["tags"]) for each in variants] == [(second, ["1"]), (first, [])]
    assert api.delete("/v1/templates/app").status_code == 204
    assert files.read(box, "/text") == b"first"


def test_templates_builds_uploads_and_the_cache_belong_to_one_organization(api, tenant):
    ours, other = holding(api, text := uuid.uuid4().hex), tenant.api
    for path in (
        "/v1/templates/app",
        f"/v1/builds/{ours.shown['id']}",
        f"/v1/builds/{ours.shown['id']}/logs",
    ):
        refused(other.get(path), 404, "not_found")
    refused(submit(other, "FROM scratch", context=upload(api, layer())), 404, "not_found")
    assert "cached" not in holding(other, text).log


def test_system_templates_are_the_operators(server, api, tenant):
    refused(submit(api, "FROM scratch", system=True), 403, "forbidden")
    refused(submit(api, "FROM scratch", template="seed"), 409, "conflict")
    refused(server.operator.delete("/v1/templates/seed"), 412, "failed_precondition")
    built = build(server.operator, "FROM scratch", template="common", system=True)
    assert release(tenant.api, "common")["reference"] == built.reference
    refused(api.get(f"/v1/builds/{built.shown['id']}"), 404, "not_found")
    refused(api.delete("/v1/templates/common"), 403, "forbidden")
    refused(api.put("/v1/templates/common/tags/x", json={"release": "latest"}), 403, "forbidden")
    assert server.operator.delete("/v1/templates/common").status_code == 204


@pytest.mark.slow
def test_a_command_for_a_system_template_spares_the_organizations_namesake(server, api, tenant):
    own = holding(api, "own", template="twin").reference
    assert server.cli("template", "rm", "--system", "twin").returncode == 1
    shared = holding(server.operator, "shared", template="twin", system=True).reference
    assert holding(api, "own", template="twin").reference == own
    assert shared in server.cli("template", "logs", "--system", "twin").stdout
    assert server.cli("template", "tag", "--system", "twin", "1").returncode == 0
    assert release(tenant.api, "twin", "1")["reference"] == shared
    refused(api.delete("/v1/templates/twin?system=true"), 403, "forbidden")
    assert server.cli("template", "rm", "--system", "twin:latest", "twin").returncode == 0
    refused(tenant.api.get("/v1/templates/twin"), 404, "not_found")
    assert release(api, "twin")["reference"] == own
    assert api.delete("/v1/templates/twin").status_code == 204


@pytest.mark.slow
def test_a_build_that_is_refused_leaves_no_upload_waiting(server, tenant, tmp_path):
    (tmp_path / "Dockerfile").write_text("FROM scratch\nCOPY Dockerfile /")
    for _ in range(limits.UPLOADS - 1):
        upload(tenant.api, layer())
    token = tenant.api.headers["authorization"].split()[1]
    options = {"env": server.environment | {"SPACE_API_TOKEN": token}}
    assert "system template" in server.cli("template", "build", "-t", "seed", tmp_path, **options).stderr
    assert server.cli("template", "build", "-t", "app", tmp_path, **options).returncode == 0
    assert len(tenant.api.get("/v1/builds").json()["data"]) == 1


@pytest.mark.slow
def test_a_template_whose_releases_are_gone_is_still_listed(new_server):
    server = new_server(build_cache_mib=0).start()
    assert holding(server.api, "text").reference
    server.api.delete("/v1/templates/app/tags/latest").raise_for_status()
    until(lambda: not server.api.get("/v1/templates/app").json()["variants"])
    assert server.cli("template", "ls").stdout.split("\n")[1].split() == ["app", *"----", "organization"]


@pytest.mark.slow
def test_a_scoped_token_can_change_no_template(server, api):
    box = api.create(template=holding(api, "text").reference)
    made = api.post(f"{box.path}/tokens", json={"abilities": ["commands", "files", "ports"]}, headers=key())
    with server.client(made.json()["token"]) as scoped:
        refused(submit(scoped, sandbox_id=box.id), 403, "forbidden")
        refused(scoped.post("/v1/uploads", content=layer()), 403, "forbidden")
        refused(scoped.delete("/v1/templates/app"), 403, "forbidden")


@pytest.mark.slow
def test_tagged_releases_count_against_a_quota(server, tenant):
    server.operator.put(f"{tenant.path}/quotas", json={"template_mib": 3}).raise_for_status()
    for letter in "ab":
        assert holding(tenant.api, letter * 2_000_000).reference
    assert holding(tenant.api, "c" * 2_000_000, template="more").error["code"] == "quota_exceeded"
    refused(
        tenant.api.post("/v1/uploads", content=layer(member("large", bytes(4 << 20)))), 429, "quota_exceeded"
    )
    assert tenant.api.get("/v1/quotas").json()["usage"]["template_mib"] == 2
    refused(tenant.api.get("/v1/templates/more"), 404, "not_found")


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["gvisor", FIRECRACKER])
def test_a_commit_has_the_files_and_not_the_variables(api, runtime):
    box = api.create(runtime=runtime, env={"TOKEN": "private"})
    box.sh("echo kept > note; sudo rm -r /usr/bin/git /etc/apt; sudo mkdir /etc/apt")
    running = box.start("sleep 600")
    copy = api.create(template=build(api, sandbox_id=box.id).reference, runtime=runtime)
    assert copy.sh("cat note; ls /etc/apt; type git || echo $TOKEN; sudo id -u").split() == ["kept", "0"]
    assert "state" not in box.process(running)


@pytest.mark.slow
def test_a_template_gives_its_defaults_to_a_create_that_has_none(api):
    settings = {
        "resources": {"memory_mib": 256},
        "idle_timeout": "1h",
        "network_policy": policy("origin.test"),
    }
    assert build(api, "FROM scratch", settings=settings).reference
    assert build(api, "FROM scratch\nENV A=1").reference
    plain, own = (
        api.create(template="app"),
        api.create(template="app", resources={"vcpu": 2}, auto_lifecycle={}),
    )
    shown = [(each["resources"]["memory_mib"], each["idle_timeout"]) for each in (plain.read(), own.read())]
    assert shown == [(256, "3600s"), (256, None)]
    assert "origin.test" in api.get(f"{plain.path}/network-policy").text
    api.finish(own.patch(auto_lifecycle={"mode": "inherit_template_default"}))
    assert own.read()["idle_timeout"] == "3600s"


WEB = {
    "name": "web",
    "command": ["sh", "-c", "sleep 0.5; echo $OWN$GIVEN > seen; exec python3 -m http.server 8000"],
    "env": {"OWN": "own"},
    "readiness": {"type": "port", "port": 8000},
    "startup_timeout_secs": 60,
    "startup_policy": "required",
}


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["gvisor", FIRECRACKER])
def test_an_app_is_ready_at_the_create_and_is_started_again_after_a_crash(api, runtime):
    reference = build(api, "FROM seed", settings={"apps": [WEB]}).reference
    box, ask = (
        api.create(template=reference, runtime=runtime, env={"GIVEN": "given"}),
        "curl -s localhost:8000/seen",
    )
    assert box.sh(ask) == "own"
    box.sh("rm seen; pkill -9 -f 'http[.]server'")
    until(lambda: box.run(ask).stdout == "own\n")


@pytest.mark.slow
def test_only_a_required_app_that_does_not_come_up_fails_the_create(api):
    never = {"name": "never", "command": ["true"], "readiness": {"type": "exec", "command": ["false"]}}
    for strictness, state in (("best-effort", "succeeded"), ("required", "failed")):
        apps = [never | {"startup_timeout_secs": 1, "startup_policy": strictness}]
        operation = api.try_create(template=build(api, "FROM seed", settings={"apps": apps}).reference)
        assert operation["state"] == state
    assert operation["terminal_error"]["reason"] == "app_not_ready"


@pytest.mark.slow
def test_an_app_does_not_keep_its_sandbox_from_idling_and_comes_back_at_a_start(api):
    box = api.create(template=build(api, "FROM seed", settings={"apps": [WEB]}).reference, idle_timeout="1s")
    until(lambda: box.state == "suspended")
    api.finish(box.patch(auto_lifecycle={"mode": "set", "policy": {}}))
    box.act("stop", "start")
    assert box.sh("curl -s localhost:8000/seen") == "own"


@pytest.mark.slow
def test_what_nothing_uses_is_collected_within_the_budget(new_server):
    server = new_server(build_cache_mib=5).start()
    api, folders = server.api, []
    for letter in "abcde":
        assert holding(api, letter * 2_000_000).reference
        folders.append(layer_folder(server, *release(api)["layers"]))
        if letter == "a":
            (box := api.create(template="app")).act("suspend")
    until(lambda: [each.exists() for each in folders] == [True, False, True, True, True])
    assert len(api.get("/v1/templates/app").json()["variants"]) == 4
    assert api.delete("/v1/templates/app").status_code == 204
    until(lambda: [each.exists() for each in folders] == [True, False, False, True, True])
    box.act("wake")
    assert files.read(box, "/text") == b"a" * 2_000_000


@pytest.mark.slow
def test_a_steps_sandbox_is_out_of_reach_and_goes_when_the_build_is_canceled(server, api):
    path = start(api, "FROM seed\nRUN echo begun; sleep 600")
    await_output(api, path, "begun")
    (instance,) = server.home.instances.iterdir()
    sandbox_id = json.loads((instance / "record.json").read_text())["binding"]["sandbox_id"]
    refused(api.get(f"/v1/sandboxes/{sandbox_id}/processes"), 404, "not_found")
    assert api.get("/v1/sandboxes").json()["data"] == []
    assert api.post(f"{path}:cancel").json()["state"] == "canceled"
    until(lambda: not server.leftovers())
    refused(api.get("/v1/templates/app"), 404, "not_found")


@pytest.mark.slow
@pytest.mark.parametrize("role", ["control", "worker"])
def test_a_build_outlives_a_crash_of_a_role(new_server, world, role):
    server = new_server(**world.settings).start()
    path = start(
        server.api, "FROM seed\nRUN curl -s origin.test/once\nRUN echo begun; curl -s origin.test/held"
    )
    await_output(server.api, path, "begun")
    server.crash(role)
    world.released.set()
    assert finish(server.api, path).reference
    assert [each.target for each in world.requests].count("/once") == 1


@pytest.mark.slow
def test_the_commands_take_a_template_from_its_build_to_its_removal(server, api, tmp_path):
    def template(*arguments):
        result = server.cli("template", *arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    texts = {
        "Dockerfile": "\ufefffrom seed\r\ncopy . /s/\r\nrun ls /s \\\r\n# why\r\n | xargs echo \x1b]0\r\n",
        ".dockerignore": "*\r\n!*.py\r\n",
        "settings.json": json.dumps({"description": "a tool"}),
        "main.py": "",
    }
    for name, text in texts.items():
        (tmp_path / name).write_bytes(text.encode())
    reference = template(
        "build", "-t", "app", "-t", "app:1", "--settings", tmp_path / "settings.json", tmp_path
    )
    assert "\n\\x1b]0 main.py\n" in template("logs", "app")
    assert template("show", "app:1").startswith(reference)
    assert api.get("/v1/templates/app").json()["description"] == "a tool"
    template("tag", reference.strip(), "stable")
    template("rm", "app:latest", "app:1")
    assert template("ls").split("\n")[1].split()[:2] == ["app", "stable"]
    assert template("commit", "-t", "later", api.create(template="app:stable").id).startswith("later@sha256:")
    template("rm", "app", "later")
    assert [each["name"] for each in json.loads(template("ls", "--json"))] == ["seed"]
