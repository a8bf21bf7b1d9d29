"""What in E2B's API depends on the runtime."""

import pytest
from harness.facts import NEEDS_FIRECRACKER

pytestmark = [pytest.mark.e2b, *NEEDS_FIRECRACKER]


def test_commands_files_a_pause_and_a_volume_work_in_a_microvm(server, new_sdk):
    new_sdk(server, "microvms.workday")
