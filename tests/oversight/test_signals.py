"""Metrics, traces, logs and `spacebox top`."""

import json
import re
import secrets
import shlex
import shutil
import subprocess

import httpx
import pytest
from harness.api import SSE, Box, Result, bearer, events, key
from harness.contract import refused
from harness.egress import curl, policy, recorded
from harness.facts import FACTS
from harness.server import CHECKOUT, SPACEBOX
from harness.waiting import until
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from spacebox.cli import bench_report
from spacebox.model.scrubbing import scrub

PATHS = ("/metrics", "/metrics/worker", "/metrics/gateway")
DEPLOY = CHECKOUT / "deploy"


def scrape(server):
    texts = (server.operator.get(path).raise_for_status().text for path in PATHS)
    samples = (
        each for text in texts for family in text_string_to_metric_families(text) for each in family.samples
    )
    return {(each.name.removeprefix("spacebox_"), *each.labels.values()): each.value for each in samples}


def work(api):
    box = api.create(name="measured", network_policy=policy("origin.test"))
    assert (curl(box, "http://origin.test/").status, curl(box, "http://other.test/").status) == (200, 0)
    recorded(box, kind="connection", decision="allow")
    box.checkpoint()
    return box


def test_the_metrics_take_the_operators_key_or_a_token_that_opens_nothing_else(server, api):
    with server.client(server.settings["metrics_token"]) as scraper:
        for path in (*PATHS, "/metrics/targets"):
            refused(httpx.get(server.api_url + path), 401, "unauthorized")
            refused(api.get(path), 403, "forbidden")
            assert scraper.get(path).status_code == 200
            assert scraper.get(server.data_plane_url + path).status_code == 404
        refused(scraper.get("/v1/sandboxes"), 401, "unauthorized")
        refused(scraper.get("/metrics/worker?worker=other"), 404, "not_found")


def test_each_role_counts_what_it_does_under_labels_that_nobody_chooses(server, api):
    before = scrape(server)
    box = work(api)
    api.get(f"/v1/{box.id}")
    after = scrape(server)
    for name in (
        ("starts_total", "create", "cold", "gvisor"),
        ("start_seconds_count", "cold", "bind"),
        ("operations_total", "checkpoint", "succeeded"),
        ("snapshot_bytes_count", "checkpoint", "gvisor"),
        ("requests_total", "createSandbox", "2xx"),
        ("sandboxes", "running"),
        ("instances", "running", "gvisor"),
        ("egress_decisions_total", "allow", "connection", "allowed_name"),
        ("egress_decisions_total", "deny", "lookup", "default_deny"),
    ):
        assert after[name] - before.get(name, 0) == 1, name
    assert after["promised_memory_bytes",] == 512 << 20 < after["promisable_memory_bytes",]
    assert after["stored_snapshot_bytes", "shared"] == box.snapshots()[0]["size_bytes"]
    assert not re.search(r"sbx_|measured|\.test|seed", str(list(after)))


@pytest.fixture
def prometheus(sealed):
    return FACTS["prometheus"], FACTS["promtool"]


@pytest.mark.slow
def test_prometheus_scrapes_every_role_and_runs_the_rules_and_the_dashboard(
    server, api, prometheus, tmp_path
):
    program, promtool = prometheus
    folder = shutil.copytree(DEPLOY / "prometheus", tmp_path / "prometheus")
    config = folder / "prometheus.yml"
    config.write_text(
        config.read_text().replace("127.0.0.1:8080", server.settings["listen"]).replace("15s", "1s")
    )
    (folder / "token").write_text(server.settings["metrics_token"])
    subprocess.run([promtool, "check", "config", config], check=True)
    shutil.copy(CHECKOUT / "tests/oversight/alerts_test.yml", folder)
    subprocess.run([promtool, "test", "rules", "alerts_test.yml"], cwd=folder, check=True)
    api.create()
    server.size_pool("seed", 1).raise_for_status()
    work(api)
    for path in PATHS:
        subprocess.run([promtool, "check", "metrics"], input=server.operator.get(path).content, check=True)

    def query(text):
        try:
            reply = httpx.get("http://127.0.0.1:9090/api/v1/query", params={"query": text})
        except httpx.ConnectError:
            return []
        return [] if reply.status_code == 503 else reply.raise_for_status().json()["data"]["result"]

    argv = [program, f"--config.file={config}", f"--storage.tsdb.path={tmp_path}/data"]
    with subprocess.Popen([*argv, "--web.listen-address=127.0.0.1:9090"]) as running:
        try:
            until(
                lambda: (
                    {each["metric"]["role"] for each in query("up == 1")} == {"control", "worker", "gateway"}
                )
            )
            for panel in json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]:
                for target in panel["targets"]:
                    until(lambda target=target: query(target["expr"].replace("$__rate_interval", "1m")), 20)
            for name in set(re.findall(r"\b(?:spacebox|process)_\w+", (folder / "alerts.yml").read_text())):
                until(lambda name=name: query(name), 20)  # one slow scrape makes it stale
        finally:
            running.terminate()
            server.size_pool("seed", None).raise_for_status()


def test_one_trace_leads_from_the_request_to_the_guest_and_the_log_has_its_ids(server, api, collector):
    trace_id, request_id = secrets.token_hex(16), secrets.token_hex(8)
    headers = {"traceparent": f"00-{trace_id}-{'1' * 16}-01", "X-Request-Id": request_id}
    accepted = api.post("/v1/sandboxes", json={"template": "seed"}, headers=headers | key())
    assert trace_id in accepted.headers["traceparent"]
    box = Box(api, api.finish(accepted)["target_id"])
    command = {"command": ["printenv", "TRACEPARENT"]}
    with api.stream("POST", f"{box.path}/commands", json=command, headers=headers | key() | SSE) as response:
        in_guest = Result(list(events(response))).stdout.strip()

    def spans():
        batches = (ExportTraceServiceRequest.FromString(each.body) for each in collector.posted)
        every = (
            span for batch in batches for each in batch.resource_spans for span in each.scope_spans[0].spans
        )
        return {span.name: span for span in every if span.trace_id.hex() == trace_id}

    chains = ("createSandbox", "create sandbox", "worker start", "bind"), ("createCommand", "guest start")
    found = until(lambda: {*chains[0], *chains[1]} <= (its := spans()).keys() and its)
    for chain in chains:
        parents = ["1" * 16, *(found[name].span_id.hex() for name in chain[:-1])]
        assert [found[name].parent_span_id.hex() for name in chain] == parents
    assert in_guest == f"00-{trace_id}-{found['guest start'].span_id.hex()}-01"
    assert (collector.posted[0].path, collector.posted[0].headers["x-team"]) == ("/v1/traces", "boxes")

    lines = list(map(json.loads, server.log.read_text().splitlines()))
    (line,) = (each for each in lines if each["message"].startswith("create succeeded"))
    named = {"request_id": request_id, "operation_id": accepted.json()["operation_id"], "sandbox_id": box.id}
    assert line.items() >= (named | {"trace_id": trace_id, "role": "control", "level": "info"}).items()


def test_no_credential_gets_into_the_log(server, api):
    token = server.home.tenant_key.read_text().strip()
    api.post("/v1/sandboxes", json={"template": f"x{token[:62]}"}, headers=key() | {"X-Request-Id": token})
    api.get(f"/v1/{token}", headers=bearer(token))
    until(lambda: "elsewhere: 404" in server.log.read_text())
    assert token not in (log := server.log.read_text()) and '"request_id": "[hidden]"' in log
    for text in (
        f"dpt_{token}",
        f"e2b_{token}",
        f"={token}.",
        "postgresql://user:word@host",
        "Bearer " + "x" * 20,
    ):
        assert "[hidden]" in scrub(text) and token not in scrub(text) and "word" not in scrub(text)
    assert scrub(digest := f"sha256:{token} at http://host:80/a@b") == digest


def test_top_shows_who_is_busy_and_the_shell_completes_its_name(server, api):
    api.create(name="idle; touch x")
    api.create(name="spinning").start("while :; do :; done")
    until(lambda: json.loads(server.cli("top", "--json").stdout)[0]["sample"]["cpu_share"] > 0.05)
    lines = server.cli("top").stdout.splitlines()
    assert (lines[0], lines[4].split()[0], len(lines)) == ("Sandboxes: 2 running", "spinning", 6)

    script = (
        server.cli("completion", "bash").stdout
        + """
        COMP_WORDS=(spacebox "$@") COMP_CWORD=$#; _spacebox_completion "$0"; echo "${COMPREPLY[@]}"
    """
    )
    (launcher := server.home.root.parent / "spacebox").write_text(
        f'#!/bin/sh\nexec {shlex.join(SPACEBOX)} "$@"'
    )
    launcher.chmod(0o755)

    def completed(*words):
        argv = ["bash", "-c", script, launcher, *words]
        return subprocess.run(argv, env=server.environment, capture_output=True, text=True).stdout.split()

    assert (completed("appr"), completed("exec", "sp"), completed("exec", "id")) == (
        ["approvals"],
        ["spinning"],
        [],
    )


@pytest.mark.slow
def test_the_benchmark_sets_all_of_it_beside_none(new_server):
    result = new_server().cli("bench", "--json", "--only=oversight", "--lifecycles=1")
    assert result.returncode == 0, result.stderr
    bench_report.show(report := json.loads(result.stdout))
    assert [each["baseline"]["count"] for each in report["oversight"]] == [5]
