"""The benchmark's part on the stores."""

import json

import pytest
from harness.stores import programs

from spacebox.cli import bench_report

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


@pytest.mark.usefixtures("postgresql_host")
def test_each_measure_stands_beside_its_baseline(new_server):
    server, options = (
        new_server(),
        ["--lifecycles=1", "--stored=200", f"--postgresql={programs('postgresql')}"],
    )
    result = server.cli("bench", "--json", "--only=stores", *options)
    assert result.returncode == 0, result.stderr
    bench_report.show(report := json.loads(result.stdout))
    assert [each["baseline"]["count"] for each in report["stores"]] == [1, 1, 5, 5, 1, 5, 5]
    assert not server.home.bench.exists()
