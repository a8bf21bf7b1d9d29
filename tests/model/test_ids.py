"""Resource ids."""

import uuid
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spacebox.model import ids
from spacebox.model.errors import SpaceError
from spacebox.model.ids import Prefix

UUID = "0194f3a2-7b1c-7d3e-8f40-0123456789ab"


def minted_at(nanoseconds):
    with patch.object(ids, "time", SimpleNamespace(time_ns=lambda: nanoseconds)):
        return ids.mint()


@pytest.mark.parametrize("prefix", Prefix)
def test_a_minted_id_is_its_prefix_and_a_version_7_uuid(prefix):
    minted = ids.mint(prefix)
    assert ids.parse(prefix, minted) == minted
    assert uuid.UUID(minted.removeprefix(prefix)).version == 7


@settings(deadline=None)
@given(st.integers(0, 2**62), st.integers(1000, 10**12))
def test_ids_carry_their_millisecond_and_sort_by_microsecond(moment, later):
    assert uuid.UUID(minted_at(moment)).int >> 80 == moment // 10**6
    assert minted_at(moment) < minted_at(moment + later)


def test_ids_of_the_same_moment_differ():
    assert len({minted_at(0) for _ in range(100)}) == 100


def test_capital_hex_digits_name_the_same_resource():
    assert ids.parse(Prefix.SANDBOX, f"sbx_{UUID.upper()}") == f"sbx_{UUID}"


@pytest.mark.parametrize(
    "text",
    [
        *("", "sbx_", UUID, f"op_{UUID}", f"SBX_{UUID}", f"sbx_{UUID[:-1]}", f"sbx_{UUID}0", f"sbx_{UUID}\n"),
        *(f"sbx_{UUID.replace('-', '')}", f"sbx_{UUID[:-1]}g", pytest.param("\x1b" + "x" * 5000, id="long")),
    ],
)
def test_a_malformed_id_is_a_400_with_a_short_printable_message(text):
    with pytest.raises(SpaceError) as refusal:
        ids.parse(Prefix.SANDBOX, text)
    assert refusal.value.status == 400
    assert refusal.value.message.isprintable() and len(refusal.value.message) < 200


def test_a_derived_id_keeps_the_uuid():
    assert ids.derive(Prefix.SNAPSHOT, f"op_{UUID}") == f"snap_{UUID}"
