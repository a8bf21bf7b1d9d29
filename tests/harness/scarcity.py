"""Hosts that are short of memory or of disk."""

import subprocess
from pathlib import Path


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
        used_kib = int(subprocess.check_output(["du", "-sk", self._folder]).split()[0])
        subprocess.run(["mount", "-o", f"remount,size={used_kib + 1024 * mib}k", self._folder], check=True)

    def close(self):
        subprocess.run(["umount", "-l", self._folder], check=True)
