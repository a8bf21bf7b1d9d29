"""The one test on Firecracker that every run has."""

import pytest

pytestmark = pytest.mark.firecracker


def test_a_microvm_runs_a_command_and_keeps_its_process_through_a_suspend(shared_server):
    box = shared_server(runtimes="firecracker").api.create(runtime="fc")
    assert box.read()["runtime"] == "firecracker"
    assert box.sh("sudo id -u; uname -r").endswith("-cloud-amd64")
    sleeper = box.start(["sleep", "1000"])
    box.act("suspend", "wake")
    assert box.sh(f"cat /proc/{box.process(sleeper)['pid']}/comm") == "sleep"
