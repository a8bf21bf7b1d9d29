"""The CLI's other commands."""

import json
import socket
import subprocess

import pytest
from harness.server import SPACEBOX

from spacebox.cli import bench, bench_report


def ok(server, *arguments):
    result = server.cli(*arguments)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def test_a_lifecycle_by_name_and_by_id_prefix(server):
    sandbox_id = ok(server, "create", "--name", "etl", "--metadata", "job=17", "-e", "A=1").strip()
    assert ok(server, "exec", "etl", "-u", "root", "--", "sh", "-c", "echo $A; id -u") == "1\n0\n"
    assert ok(server, "exec", sandbox_id[:12], "ls", "-d", "/") == "/\n"
    assert ok(server, "pause", sandbox_id[4:14], "--json") == [{"id": sandbox_id, "state": "paused"}]
    asleep = server.cli("exec", "etl", "true")
    assert (asleep.returncode, "spacebox wake" in asleep.stderr) == (125, True)
    ok(server, "suspend", "etl")
    assert ok(server, "ls").splitlines()[1].split()[:3] == [sandbox_id, "etl", "suspended"]
    assert (
        ok(server, "ls", "--state", "running", "--json")
        == ok(server, "ls", "--metadata", "job=1", "--json")
        == []
    )
    ok(server, "wake", "etl")
    assert [each["state"] for each in ok(server, "ls", "--metadata", "job=17", "--json")] == ["running"]
    partly = server.cli("rm", "absent", "etl")
    assert (partly.returncode, partly.stdout, "'absent' was not found" in partly.stderr) == (
        1,
        f"{sandbox_id}\n",
        True,
    )


def test_an_ambiguous_name_changes_nothing_and_a_name_cannot_drive_the_terminal(server):
    twins = [ok(server, "create", "--name", "\x1b[2Jtwin", "--json")["id"] for _ in range(2)]
    refused = server.cli("rm", "\x1b[2Jtwin")
    assert refused.returncode == 1
    assert all(twin in refused.stderr for twin in twins)
    listing = ok(server, "ls")
    assert (listing.count("twin"), "\x1b" in listing + refused.stderr) == (2, False)


def test_env_points_a_client_with_another_home_at_the_server(server, tmp_path):
    sandbox_id = server.api.create().id
    script = 'eval "$("$@" env)"; unset SPACE_LISTEN; SPACE_HOME=$ELSEWHERE "$@" ls'
    listing = subprocess.check_output(
        ["sh", "-c", script, "sh", *SPACEBOX], env=server.environment | {"ELSEWHERE": str(tmp_path)}
    )
    assert sandbox_id.encode() in listing
    assert {name: value for name, value in ok(server, "env", "--json").items() if "SPACE_" in name} == {
        "SPACE_API_URL": server.api_url,
        "SPACE_DATA_PLANE_URL": server.data_plane_url,
        "SPACE_API_TOKEN": server.home.tenant_key.read_text().strip(),
    }


def test_the_homes_key_is_never_sent_to_another_server(server):
    with socket.create_server(("127.0.0.1", 0)) as other:
        result = server.cli(
            "ls", env=server.environment | {"SPACE_API_URL": f"http://127.0.0.1:{other.getsockname()[1]}"}
        )
    assert (result.returncode, "SPACE_API_TOKEN must hold a key" in result.stderr) == (1, True)


def test_keys_are_made_listed_and_revoked(server):
    secret = ok(server, "key", "create", "from-cli").strip()
    with server.client(secret) as client:
        assert client.get("/v1/sandboxes").status_code == 200
        assert "from-cli" in ok(server, "key", "ls")
        assert secret not in json.dumps(ok(server, "key", "ls", "--org", "default", "--json"))
        ok(server, "key", "revoke", "from-cli")
        assert client.get("/v1/sandboxes").status_code == 401


def test_without_a_server_a_client_command_says_how_to_get_one(new_server):
    result = new_server().cli("ls")
    assert (result.returncode, "spacebox serve" in result.stderr) == (1, True)


@pytest.mark.slow
def test_down_suspends_everything_whether_or_not_a_server_runs(new_server):
    server = new_server().start()
    running, paused = boxes = [server.api.create(), server.api.create()]
    sleeper = running.start(["sleep", "1000"])
    paused.act("pause")
    assert sorted(ok(server, "down", "--json")["suspended"]) == [box.id for box in boxes]
    assert server.process.wait(30) == 0
    assert all("snapshots" in leftover for leftover in server.leftovers())
    server.start()
    running.act("wake")
    server.stop()
    assert ok(server, "down", "--json")["suspended"] == [running.id]
    server.start()
    running.act("wake")
    assert "state" not in running.process(sleeper)


@pytest.mark.slow
def test_a_client_that_allows_only_firecracker_gets_no_gvisor_from_a_running_server(new_server):
    server = new_server().start()
    server.settings["runtimes"] = "firecracker"
    result = server.cli("run", "true")
    assert (result.returncode, "cannot run firecracker" in result.stderr) == (125, True)


def test_a_second_serve_of_one_home_is_refused(server):
    result = server.cli("serve")
    assert (result.returncode, f"running already, at {server.api_url}" in result.stderr) == (1, True)


def test_serve_checks_its_port_before_any_long_work(new_server):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = new_server(set_up=False, listen=f"127.0.0.1:{taken.getsockname()[1]}")
        result = server.cli("serve")
        checks = json.loads(server.cli("doctor", "--json").stdout)["checks"]
    assert (result.returncode, "SPACE_LISTEN" in result.stderr, server.home.installed.exists()) == (
        1,
        True,
        False,
    )
    assert [check["check"] for check in checks if check["verdict"] == "failed"] == ["ports"]


@pytest.mark.slow
def test_doctor_boots_a_real_sandbox_beside_a_running_server(server):
    box = server.api.create()
    report = ok(server, "doctor", "--json")
    verdicts = {check["check"]: check["verdict"] for check in report["checks"]}
    assert report["ok"]
    assert {verdicts[name] for name in ("sandbox", "cgroups", "network", "egress")} == {"ok"}
    assert not server.home.doctor.exists()
    assert box.sh("echo fine") == "fine"


def test_doctor_does_not_pass_what_it_could_not_try(new_server):
    report = ok(new_server(set_up=False), "doctor")
    assert "sandbox" in next(line for line in report.splitlines() if "not run" in line)
    assert "spacebox setup" in report


def broken(server, damage, *arguments):
    argv = ["unshare", "--mount", "sh", "-c", f'{damage} && exec "$@"', "sh", *SPACEBOX, *arguments]
    return subprocess.run(
        argv, env=server.environment, capture_output=True, text=True, stdin=subprocess.DEVNULL
    )


@pytest.mark.slow
def test_doctor_and_serve_name_a_broken_prerequisite_and_its_remedy(new_server):
    server = new_server()
    for damage, words in (
        ('mount --bind /bin/false "$(command -v nft)"', "nf_tables"),
        ("mount -t tmpfs none /sys/fs/cgroup", "cgroup"),
        (f"mount --bind /bin/false {next(server.home.programs.glob('*/runsc'))}", "SPACE_RUNSC"),
    ):
        doctor, serve = broken(server, damage, "doctor"), broken(server, damage, "serve")
        assert (doctor.returncode, serve.returncode) == (1, 1), doctor.stdout
        assert words in doctor.stdout
        assert words in serve.stderr


@pytest.mark.slow
def test_a_runsc_of_the_hosts_own_is_used_and_a_bad_one_is_named(new_server, tmp_path):
    server = new_server(runsc=tmp_path / "runsc")
    refused = server.cli("run", "true")
    assert (refused.returncode, "SPACE_RUNSC" in refused.stderr) == (125, True)
    (tmp_path / "runsc").write_bytes(next(server.home.programs.glob("*/runsc")).read_bytes() + b"\0")
    (tmp_path / "runsc").chmod(0o755)
    assert ok(server, "run", "echo", "hello") == "hello\n"
    assert [
        binary.read_bytes() == (tmp_path / "runsc").read_bytes()
        for binary in server.home.programs.glob("*/runsc")
    ] == [True]


@pytest.mark.slow
def test_uninstall_removes_what_spacebox_made_and_nothing_else(new_server, tmp_path):
    server = new_server(cache=tmp_path).start()
    server.api.create()
    server.api.create().act("suspend")
    mine = [server.home.root / "notes.txt", tmp_path / "seed-notes.tar"]
    for path in (*mine, tmp_path / f"seed-{'0' * 12}-{'0' * 64}.tar"):
        path.touch()
    server.home.added_packages.write_text("nftables\n")
    plan = ok(server, "uninstall", "--dry-run", "--json")
    assert (plan["sandboxes"], plan["packages"], server.is_ready()) == (2, ["nftables"], True)
    assert "nftables" in ok(server, "uninstall")
    assert (server.process.wait(30), server.leftovers()) == (0, [])
    assert [*server.home.root.iterdir(), *tmp_path.iterdir()] == mine


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_bench_reports_every_measure_beside_bare_runsc_and_cleans_up(new_server):
    server = new_server(pool_slots=1)
    counts = ("--lifecycles=3", "--at-once=3", "--downloads=1", "--download-mib=4")
    counts += ("--transfers=1", "--transfer-mib=4", "--files=100", "--no-pandas", "--used-files=100")
    counts += ("--arrivals=3", "--tasks=4")
    counts += tuple(f"--only={part}" for part in bench.PARTS if part != "e2b")
    result = server.cli("bench", "--json", *counts, timeout=880)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert (report["at_once"]["answered"], report["throughput"]["failures"]) == (3, 0)
    assert {"sandboxes", "control", "worker"} < set(report["throughput"]["cpu_milliseconds_per_task"])
    assert (len(report["measures"]), len(report["used"]["measures"])) == (8, 3)
    for pattern in report["arrivals"]["patterns"]:
        assert pattern["hits"]["count"] + pattern["misses"]["count"] == pattern["all"]["count"] == 3
        assert pattern["hits"]["count"]
    bench_report.show(report)
    for measure in report["measures"]:
        assert measure["spacebox"]["count"] == measure["baseline"]["count"] >= 3
        assert measure["spacebox"]["median"] <= measure["spacebox"]["p95"]
    assert [measure["baseline"]["count"] for measure in report["egress"]] == [1, 1, 20, 20, 20, 20]
    assert [measure["baseline"]["count"] for measure in report["transfers"]] == [1, 1, 1]
    assert not server.home.bench.exists()


@pytest.mark.slow
def test_revoking_the_homes_own_key_leads_to_the_way_back(new_server):
    server = new_server().start()
    revoked = server.home.tenant_key.read_text()
    ok(server, "key", "revoke", "api.key")
    assert f"{server.home.tenant_key} has expired or been revoked. Delete it" in server.cli("ls").stderr
    server.stop()
    server.home.tenant_key.unlink()
    assert ok(server, "run", "echo", "back") == "back\n"
    assert server.home.tenant_key.read_text() != revoked
