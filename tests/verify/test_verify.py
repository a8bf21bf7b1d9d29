"""`spacebox verify` passes a sound installation, and each of its checks fails a flawed one."""

import json

import pytest
from harness.facts import IN_RIG, on_every_runtime
from harness.weakenings import END, INSTALLATIONS, SOURCE, copy_source

from spacebox.cli import verify_report
from spacebox.verify.suite import CHECKS

NAMES = [each.name for each in CHECKS]


def verify(server, *arguments, only=(), **options):
    chosen = (f"--only={each}" for each in only)
    result = server.cli("verify", "--json", *chosen, *arguments, timeout=1500, **options)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    assert result.returncode == (not report["ok"])
    return report


def having(report, verdict):
    return {each["check"]: each["detail"] for each in report["checks"] if each["verdict"] == verdict}


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_a_sound_installation_passes_every_check_and_is_left_as_it_was(new_server, world, tmp_path):
    server = new_server(max_processes=96, **world.settings).start()
    report = verify(server, "--disruptive", "--patience=3", f"--html={tmp_path}/report.html")
    assert (having(report, "failed"), having(report, "not run"), report["not_removed"]) == ({}, {}, [])
    assert list(having(report, "passed")) == NAMES
    assert f"{len(NAMES)} passed, 0 failed, 0 not run" in (tmp_path / "report.html").read_text()
    for path in ("/v1/sandboxes", "/v1/snapshots", "/v1/credential-references"):
        assert server.api.get(path).json()["data"] == []
    (organization,) = server.operator.get("/admin/api/v1/orgs").json()
    assert len(server.api.get(f"/admin/api/v1/orgs/{organization['id']}/api-keys").json()) == 2
    assert list(server.home.probe_socket.parent.iterdir()) == []


@on_every_runtime
@pytest.mark.timeout(1500)
def test_the_checks_that_depend_on_the_runtime_pass_on_each(new_server, world, runtime):
    server = new_server(max_processes=96, **world.settings).start()
    only = ["isolation.user", "limits.disk", "network.secret_sent", "cleanup.children"]
    only += ["isolation", "limits", "network.ipv6", "cleanup.namespaces"] * IN_RIG
    report = verify(server, f"--runtime={runtime}", f"--patience={20 if IN_RIG else 3}", only=only)
    assert (having(report, "failed"), having(report, "not run")) == ({}, {})


def test_from_elsewhere_what_needs_the_host_or_the_operator_is_not_run(server, tmp_path):
    elsewhere = {"SPACE_HOME": str(tmp_path), "SPACE_API_URL": server.api_url}
    elsewhere["SPACE_API_TOKEN"] = server.home.tenant_key.read_text().strip()
    only = ["isolation.files", "control.revoked_key", "control.foreign_ids", "recovery.worker"]
    report = verify(server, "--patience=3", only=only, env=server.environment | elsewhere)
    assert list(having(report, "passed")) == ["control.revoked_key"]
    assert [text.split()[2:4] for text in having(report, "not run").values()] == [
        ["the", "sandbox's"],
        ["the", "operator's"],
        ["--disruptive"],
    ]
    assert "neither a check nor one of the groups" in server.cli("verify", "--only=netwrk").stderr


def test_every_check_has_a_weakening_that_fits_the_source():
    every = [each for weakenings in INSTALLATIONS.values() for each in weakenings]
    assert {name for each in every for name in each.checks.split()} == set(NAMES)
    for name, old, _ in (edit for each in every for edit in each.edits):
        assert old is END or (SOURCE / name).read_text().count(old) == 1, (name, old)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("name", INSTALLATIONS)
def test_each_check_fails_where_its_promise_is_broken(new_server, world, tmp_path, name):
    variables = copy_source(tmp_path, (edit for each in INSTALLATIONS[name] for edit in each.edits))
    server = new_server(variables=variables, max_processes=96, **world.settings).start()
    server.variables.clear()
    checks = [check for each in INSTALLATIONS[name] for check in each.checks.split()]
    try:
        report = verify(server, "--disruptive", only=checks)
    finally:
        server.stop()
        server.destroy_instances()
    assert (having(report, "passed"), having(report, "not run")) == ({}, {})
    assert {check: seen for check, seen in having(report, "failed").items() if seen.startswith("error")} == {}
    print(json.dumps(having(report, "failed"), indent=1))


def test_what_a_guest_has_said_stays_text_on_the_page():
    check = dict.fromkeys(("check", "runtime", "promise", "detail"), "<script>") | {"verdict": "failed"}
    report = dict.fromkeys(("server", "started_at", "version"), "<script>") | {"seconds": 1, "patience": 1}
    report |= {"checks": [check], "absent_runtimes": {"fc": "<script>"}, "not_removed": ["<script>"]}
    assert "<script>" not in verify_report.page(report)
