"""What a Firecracker's version means for us."""

import re
from datetime import date, timedelta

Version = tuple[int, ...]

OLDEST = (1, 12, 0)

# Upstream supports its last two minor releases for up to a year, and any for at least six months.
# These are the newest that are known here, with the days of their releases.
_RELEASES: dict[Version, date] = {(1, 15): date(2026, 3, 9), (1, 16): date(2026, 6, 3)}
_SUPPORTED = timedelta(days=365)
_ONE_MEMORY_SLOT_MIB = 3072


def parse(text: str) -> Version:
    """From `v1.16.1` or `1.17.0-dev`."""
    if not (match := re.match(r"v?(\d+)\.(\d+)\.(\d+)", text)):
        raise ValueError(f"{text!r} is not a version")
    return tuple(map(int, match.groups()))


def is_out_of_support(version: Version, today: date) -> bool:
    """Of a release newer than those known here, nothing bad is known."""
    if version[:2] in _RELEASES:
        return today > _RELEASES[version[:2]] + _SUPPORTED
    return version[:2] < min(_RELEASES)


def diffs_are_safe(version: Version, memory_mib: int) -> bool:
    """Before 1.14.2, a diff corrupts a guest whose memory has more than one slot."""
    return version >= (1, 14, 2) or memory_mib <= _ONE_MEMORY_SLOT_MIB


def further_diffs_are_safe(version: Version, memory_mib: int) -> bool:
    """From one process. Before 1.13.1, a second diff can miss the packets that came since the first."""
    return version >= (1, 13, 1) and diffs_are_safe(version, memory_mib)


def tracking_field_on_load(version: Version) -> str:
    return "track_dirty_pages" if version >= (1, 13, 0) else "enable_diff_snapshots"
