"""Here, a sandbox is a microVM."""

import pytest


@pytest.fixture
def runtime():
    return "firecracker"
