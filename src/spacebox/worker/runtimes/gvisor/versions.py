"""What a runsc's version means for us."""

import re
from datetime import date

OLDEST = date(2024, 7, 29)
# Up to here systrap is known to keep an idle sandbox at 3-5% of a core, and ptrace to cost almost nothing.
_LAST_FOR_PTRACE = date(2024, 12, 31)


def release_date(version: str) -> date | None:
    """From `release-20250310.0` or Debian's `0.0~20240729.0`; None for a build from source."""
    match = re.search(r"(20\d\d)(0[1-9]|1[0-2])([0-3]\d)\.", version)
    return date(int(match[1]), int(match[2]), int(match[3])) if match else None


def choose_platform(setting: str, version: str) -> str:
    if setting != "auto":
        return setting
    released = release_date(version)
    return "ptrace" if released and released <= _LAST_FOR_PTRACE else "systrap"
