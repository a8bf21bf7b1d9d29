"""Hosts that are short of memory or of disk."""

import shutil
import subprocess
from pathlib import Path

from harness.waiting import until


def overcommit_for(memory_mib):
    """The setting with which this host admits that much."""
    total_mib = int(Path("/proc/meminfo").read_text().split()[1]) // 1024
    return f"{memory_mib / total_mib:.6f}"


class SmallDisk:
    """Covers an empty folder, until it is closed."""

    def __init__(self, folder):
        self._folder = folder
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2g,mode=700", "small", folder], check=True)

    def leave_free(self, mib):
        def shrunk():
            """It is refused if more has been written meanwhile. A size of 0 would be no limit."""
            size = max(1, shutil.disk_usage(self._folder).used + mib * 2**20)
            return subprocess.run(["mount", "-o", f"remount,size={size}", self._folder]).returncode == 0

        until(shrunk)

    def close(self):
        subprocess.run(["umount", "-l", self._folder], check=True)
