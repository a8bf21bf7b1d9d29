"""E2B's network rules and secrets, against real origins."""

import pytest
from harness.world import RECORDS

pytestmark = [pytest.mark.e2b, pytest.mark.slow]


@pytest.fixture
def server(shared_server, world):
    return shared_server(runtime_fallback="gvisor", **world.settings)


def test_an_allow_beats_a_deny_and_an_update_replaces_all(server, new_sdk):
    new_sdk(server, "network.rules", "origin.test", RECORDS["origin.test"], RECORDS["other.test"])


def test_headers_are_injected_and_only_secrets_are_masked(server, world, new_sdk):
    reply = new_sdk(server, "network.headers", "a.cdn.test")
    sent = [(each.headers["authorization"], each.headers["x-plain"]) for each in world.requests]
    assert sent == [("Bearer first-value", "plain-value"), ("Bearer second-value", "plain-value")]
    assert ("plain-value" in reply, "second-value" in reply) == (True, False)
    assert not any(b"plain-value" in file.read_bytes() for file in server.home.control.glob("spacebox.db*"))
