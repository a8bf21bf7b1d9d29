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
on_every_runtime = pytest.mark.parametrize("runtime", ["gvisor", FIRECRACKER])


def only_on(runtime):
    """In place of the `runtime` fixture, for what the other runtime lacks, or no runtime has a part in."""
    return pytest.mark.parametrize("runtime", [FIRECRACKER if runtime == "firecracker" else runtime])
