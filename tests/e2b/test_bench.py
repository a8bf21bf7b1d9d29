"""The benchmark's part on E2B's SDK and the warm kernel."""

import json

import pytest
from harness.facts import FACTS

from spacebox.cli import bench_report

pytestmark = [pytest.mark.e2b, pytest.mark.slow]


@pytest.mark.usefixtures("new_sdk")
def test_both_measures_stand_beside_their_baselines(new_server, workbench_home):
    server = new_server(set_up=workbench_home)
    result = server.cli("bench", "--json", "--only=e2b", "--lifecycles=2", f"--e2b-sdk={FACTS['new_sdk']}")
    assert result.returncode == 0, result.stderr
    bench_report.show(report := json.loads(result.stdout))
    counts = [(each["spacebox"]["count"], each["baseline"]["count"]) for each in report["e2b"]["measures"]]
    assert (counts, server.home.bench.exists()) == ([(2, 2), (2, 2)], False)
