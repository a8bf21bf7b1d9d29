"""Fixtures of the egress tests."""

import json

import pytest

PROFILES = {
    "logs": {"default": True, "allow": [{"domain": "files.test"}]},
    "partner": {
        "allow": [{"domain": "other.test"}],
        "tls_interception_exemptions": [{"domain": "other.test"}],
    },
    "vault": {"allow": [{"cidr": "10.77.2.0/24"}], "organizations": ["default"]},
}


@pytest.fixture
def runtime():
    """The gateway cannot tell the runtimes apart. What goes through a guest's link is run on both."""
    return "gvisor"


@pytest.fixture
def server(shared_server, world):
    return shared_server(runtime_fallback="gvisor", **world.settings)


@pytest.fixture
def company(shared_server, world):
    """A server whose operator has set ranges, profiles and exemptions."""
    return shared_server(
        egress_private_ranges="10.77.1.0/24",
        egress_refused_ranges="203.0.113.20/32",
        egress_profiles=json.dumps(PROFILES),
        tls_interception_exemptions=json.dumps([{"wildcard_domain": "*.cdn.test"}]),
        egress_packages="false",
        egress_connections=20,
        **world.settings,
    )


@pytest.fixture
def under(api, runtime):
    """Makes a sandbox with a policy."""
    return lambda policy: api.create(runtime=runtime, network_policy=policy)
