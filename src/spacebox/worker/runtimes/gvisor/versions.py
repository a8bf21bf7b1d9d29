"""What a runsc's version means for us."""

import re
from datetime import date

OLDEST = date(2024, 7, 29)


def release_date(version: str) -> date | None:
    """From `release-20250310.0` or Debian's `0.0~20240729.0`; None for a build from source."""
    match = re.search(r"(20[0-9]{6})\.", version)
    try:
        return date.fromisoformat(match[1]) if match else None
    except ValueError:
        return None
