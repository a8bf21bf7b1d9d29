"""What follows from runsc's version."""

from datetime import date

import pytest

from spacebox.worker.runtimes.gvisor.versions import OLDEST, release_date


@pytest.mark.parametrize(
    ("version", "released"),
    [
        ("release-20250310.0", date(2025, 3, 10)),
        ("0.0~20240729.0", date(2024, 7, 29)),
        ("release-20241231.1-14-g0123abcd", date(2024, 12, 31)),
        ("VERSION_MISSING", None),
        ("release-20251301.0", None),
        ("", None),
    ],
)
def test_a_version_gives_its_release_date_if_it_has_one(version, released):
    assert release_date(version) == released


def test_debians_runsc_is_new_enough():
    assert release_date("0.0~20240729.0") >= OLDEST
