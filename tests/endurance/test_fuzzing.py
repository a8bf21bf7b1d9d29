"""No input breaks a parser of ours, or gets a 500. `--fuzz` makes the runs longer."""

import subprocess
import sys

import pytest
from harness.server import CHECKOUT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(0)]

TARGETS = ("opening", "dockerfile", "policy", "words", "setting", "manifest", "mask", "multipart")
# The first would take the run's own key or sandbox away, and the others stream without end.
LEFT_OUT = r"(revoke|rotate)ApiKey|suspendAll.*|deleteSandbox|.*Worker|stream.*|.*Stream|.*Events|watch.*"


@pytest.mark.parametrize("target", TARGETS)
def test_a_parser_takes_or_refuses_whatever_atheris_finds(target, tmp_path, pytestconfig):
    options = [f"-runs={10_000 * pytestconfig.getoption('fuzz')}", f"-seed={pytestconfig.getoption('seed')}"]
    argv = [
        sys.executable,
        CHECKOUT / "tests/harness/fuzzing.py",
        target,
        "-max_len=2048",
        "-timeout=60",
        *options,
    ]
    result = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-1500:]


def test_no_request_that_schemathesis_makes_gets_a_500(new_server, tmp_path, pytestconfig):
    """Its URLs and images lead nowhere, since the tests have no uplink."""
    server = new_server(image_registries="registry.test").start()
    box, token = server.api.create(), server.home.operator_key.read_text().strip()
    (organization,) = server.operator.get("/admin/api/v1/orgs").json()
    (tmp_path / "tars.py").write_text(
        'import schemathesis; schemathesis.serializer.alias("application/x-tar", "application/octet-stream")'
    )
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        hooks = "tars"
        [parameters]
        "path.sandbox_id" = "{box.id}"
        "path.org_id" = "{organization["id"]}"
        [checks.not_a_server_error]
        expected-statuses = ["2xx", "3xx", "4xx", "502", "503"]
        """
    )
    argv = [
        sys.executable,
        "-m",
        "schemathesis.cli",
        "run",
        f"{server.api_url}/openapi.json",
        f"--header=Authorization: Bearer {token}",
    ]
    argv += [
        "--checks=not_a_server_error",
        "--phases=fuzzing",
        f"--exclude-operation-id-regex=^({LEFT_OUT})$",
        "--suppress-health-check=all",
    ]
    argv += [
        f"--max-examples={10 * pytestconfig.getoption('fuzz')}",
        f"--seed={pytestconfig.getoption('seed')}",
        "--request-timeout=90",
        "--no-shrink",
    ]
    result = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    print(result.stdout[-6000:])
    assert result.returncode == 0, result.stderr[-2000:]
