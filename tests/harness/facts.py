"""What the seal tells the tests about where they run."""

import json
import os

import pytest

FACTS = json.loads(os.environ.get("SPACEBOX_TEST", "{}"))
IN_RIG = FACTS.get("rig", False)
# By which every deadline is stretched.
PATIENCE = 6 if IN_RIG else 1

NEEDS_FIRECRACKER = [pytest.mark.firecracker, pytest.mark.slow]
FIRECRACKER = pytest.param("firecracker", marks=NEEDS_FIRECRACKER)


def only_on(runtime):
    """In place of the `runtime` fixture, for what the other runtime does not have."""
    return pytest.mark.parametrize("runtime", [FIRECRACKER if runtime == "firecracker" else runtime])
