"""What follows from runsc's version."""

from datetime import date

import pytest

from spacebox.worker.runtimes.gvisor.versions import OLDEST, choose_platform, release_date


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


@pytest.mark.parametrize(
    ("version", "platform"),
    [
        ("0.0~20240729.0", "ptrace"),
        ("release-20241231.0", "ptrace"),
        ("release-20250101.0", "systrap"),
        ("VERSION_MISSING", "systrap"),
    ],
)
def test_auto_takes_ptrace_only_where_systrap_is_known_to_idle_badly(version, platform):
    assert choose_platform("auto", version) == platform


@pytest.mark.parametrize("version", ["0.0~20240729.0", "release-20250310.0"])
@pytest.mark.parametrize("setting", ["systrap", "ptrace", "kvm"])
def test_the_operators_platform_wins(setting, version):
    assert choose_platform(setting, version) == setting
