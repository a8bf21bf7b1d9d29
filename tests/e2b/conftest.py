"""Each of E2B's SDKs runs its scenarios in a process of its own, with the variables of `spacebox env`."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from harness.facts import FACTS, PATIENCE

HERE = Path(__file__).parent


def runner(argv, **variables):
    def run(server, scenario, *arguments, **more):
        if not hasattr(server, "e2b_variables"):
            server.e2b_variables = json.loads(server.cli("env", "--json").stdout)
        environment = server.e2b_variables | variables | more | {"PATH": server.environment["PATH"]}
        result = subprocess.run(
            [*argv, scenario, *arguments],
            env=environment,
            capture_output=True,
            text=True,
            timeout=170 * PATIENCE,
        )
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.strip()

    return run


def python_with(name):
    return runner([sys.executable, "-S", "-B", HERE / "scenarios/main.py"], PYTHONPATH=FACTS[name])


@pytest.fixture
def old_sdk(sealed):
    return python_with("old_sdk")


@pytest.fixture
def new_sdk(sealed):
    return python_with("new_sdk")


@pytest.fixture
def js_sdk(sealed):
    return runner(["node", shutil.copy(HERE / "scenarios/main.mjs", FACTS["js_sdk"])])


@pytest.fixture
def e2b(server):
    """A plain client of E2B's API."""
    key = server.home.tenant_key.read_text().strip()
    with httpx.Client(
        base_url=server.api_url, headers={"X-API-Key": f"e2b_{key}"}, timeout=120 * PATIENCE
    ) as client:
        yield client
