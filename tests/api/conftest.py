"""Fixtures of the API's tests."""

import httpx
import pytest


@pytest.fixture
def runtime():
    """These are about control, which is the same whatever the guest runs on."""
    return "gvisor"


@pytest.fixture
def anonymous(server):
    with httpx.Client(base_url=server.api_url, timeout=60, verify=False) as client:
        yield client
