"""Set-up, doctor, the choice of a runtime and the benchmark, on a host that has /dev/kvm."""

import json
import shutil
import struct
from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest
from harness.facts import NEEDS_FIRECRACKER, PATIENCE

from spacebox.worker.installed import Installed, folder_of
from spacebox.worker.runtimes.firecracker import versions

pytestmark = NEEDS_FIRECRACKER

# An ELF file whose one instruction jumps to itself: to the host, a KVM that opens and boots nothing.
SPINNING_KERNEL = (
    b"\x7fELF\2\1\1".ljust(16, b"\0")
    + struct.pack("<HHIQQQIHHHHHH", 2, 62, 1, 1 << 24, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    + struct.pack("<IIQQQQQQ", 1, 5, 120, 1 << 24, 1 << 24, 2, 2, 1)
    + b"\xeb\xfe"
)


def doctor(server, *options):
    report = json.loads(server.cli("doctor", "--json", *options).stdout)
    return report["ok"], {check["check"]: check for check in report["checks"]}


def program(server, name):
    return folder_of(server.home.programs, Installed.load(server.home).parts[name].digest)


def test_a_kvm_that_boots_nothing_is_tried_once_and_then_gvisor_is_the_default(new_server):
    server = new_server(kvm_trial_seconds=3)
    replace(Installed.load(server.home), firecracker=None).save(server.home)
    kernel = program(server, "kernel") / "vmlinux"
    kernel.unlink()
    kernel.write_bytes(SPINNING_KERNEL)
    cause = "/dev/kvm opens, but a trial microVM failed: it did not boot within 3 s"

    api = server.start().api
    assert f"sandboxes will run on gVisor and not on Firecracker, since {cause}" in server.log.read_text()
    assert api.create().read()["runtime"] == "gvisor"
    refusal = api.try_create(runtime="fc")["terminal_error"]["message"]
    assert (cause in refusal, "SPACE_RUNTIME_FALLBACK=gvisor" in refusal) == (True, True)

    tried_at = server.home.installed.stat().st_mtime_ns
    healthy, checks = doctor(server)
    assert (healthy, checks["microVM"]["verdict"]) == (True, "warning")
    assert checks["microVM"]["detail"] == f"{cause} (remembered)"
    server.settings["runtimes"] = "firecracker"
    assert cause in server.cli("setup").stderr
    assert server.home.installed.stat().st_mtime_ns == tried_at
    healthy, checks = doctor(server, "--again")
    assert (healthy, checks["microVM"]["verdict"], checks["microVM"]["detail"]) == (False, "failed", cause)


def test_a_failed_download_is_said_once_and_a_firecracker_on_path_is_taken(new_server, tmp_path):
    server = new_server(firecracker_mirror="http://127.0.0.1:1", firecracker="", cache=tmp_path / "cache")
    shutil.move(program(server, "firecracker"), tmp_path / "bin")
    first, second = (server.cli("run", "--", "dmesg") for _ in range(2))
    assert "could not be downloaded from 127.0.0.1: [Errno 111] Connection refused" in first.stderr
    assert ("gVisor" in first.stdout, second.returncode, second.stderr) == (True, 0, "")

    server.settings |= {"runtimes": "firecracker", "firecracker": tmp_path / "absent"}
    assert "SPACE_FIRECRACKER: " in server.cli("setup").stderr
    server.settings["firecracker"] = ""
    server.variables["PATH"] = f"{tmp_path / 'bin'}:{server.environment['PATH']}"
    version = json.loads(server.cli("setup", "--json").stdout)["firecracker"]
    healthy, checks = doctor(server)
    assert (healthy, checks["microVM"]["verdict"], "runsc" in checks) == (True, "ok", False)
    assert checks["firecracker"]["detail"].startswith(version)
    assert (checks["egress"]["verdict"], "on firecracker" in checks["egress"]["detail"]) == ("ok", True)
    stale = versions.is_out_of_support(versions.parse(version), date.today())
    assert ("out of support" in checks["firecracker"]["detail"]) == stale

    server.settings["min_free_disk_mib"] = 2_000_000_000  # one bad moment does not lower the boundary
    healthy, checks = doctor(server)
    assert (healthy, "stays the default" in checks["microVM"]["remedy"]) == (False, True)
    assert Installed.load(server.home).firecracker.cause is None


def test_runtimes_set_to_firecracker_forbids_gvisor_altogether(new_server):
    server = new_server().start()
    running, suspended = (server.api.create(runtime="gvisor") for _ in range(2))
    suspended.act("suspend")
    server.stop()
    server.settings["runtimes"] = "firecracker"
    server.start()
    assert (running.state, suspended.state) == ("paused", "suspended")
    for refused in (running.attempt("wake"), suspended.attempt("wake"), server.api.try_create(runtime="gv")):
        assert "cannot run gvisor: SPACE_RUNTIMES forbids it" in refused["terminal_error"]["message"]
    assert [each["runtime"] for each in server.api.get("/v1/templates/seed").json()["variants"]] == [
        "firecracker"
    ]


def test_one_release_serves_both_runtimes_and_a_microvm_gets_the_cpus_that_it_asks_for(api):
    boxes = [api.create(runtime=runtime, resources={"vcpu": 2}) for runtime in ("fc", "gv")]
    assert [box.read()["runtime"] for box in boxes] == ["firecracker", "gvisor"]
    assert len({box.read()["template_digest"] for box in boxes}) == 1
    boxes[0].act("suspend", "wake")
    assert boxes[0].sh("nproc; taskset -c 1 echo second").split() == ["2", "second"]


@pytest.mark.timeout(600 * PATIENCE)
def test_bench_reports_every_measure_beside_bare_firecracker_and_cleans_up(new_server):
    server = new_server(runtimes="firecracker", pool_slots=1)
    counts = ("--lifecycles=1", "--at-once=2", "--downloads=1", "--download-mib=1")
    counts += ("--transfers=1", "--transfer-mib=1", "--files=10", "--arrivals=2")
    # The other parts do nothing of their own on this runtime.
    counts += tuple(f"--only={part}" for part in ("lifecycles", "arrivals", "idle", "egress", "files"))
    result = server.cli("bench", "--json", *counts, timeout=580 * PATIENCE)
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert (report["runtime"], report["at_once"]["answered"]) == ("firecracker", 2)
    assert [each["all"]["count"] for each in report["arrivals"]["patterns"]] == [2, 2, 2]
    assert [measure["baseline"]["count"] for measure in report["measures"]] == [1, 1, 1, 10, 1, 1, 1, 1]
    assert [measure["baseline"]["count"] for measure in report["egress"]] == [1, 1, 20, 20, 20, 20]
    assert not server.home.bench.exists()
    assert not list(Path("/sys/fs/cgroup").glob("**/spacebox-*-bare"))
