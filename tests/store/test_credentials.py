"""Sealed secrets, and which sandboxes use them."""

from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy.exc import IntegrityError

from spacebox.model.accounts import Organization
from spacebox.model.egress.credentials import Provider, Reference
from spacebox.store import accounts, credentials, sandboxes


@pytest.fixture
def ours(db, now):
    """Another organization has a secret of the same name."""
    reference = Reference("ours", "org", "token", Provider.LOCAL, now, now)
    accounts.add_organization(db, Organization("other", "other", now))
    credentials.add(db, reference, "our sealed value")
    credentials.add(db, replace(reference, id="theirs", org_id="other"), "their sealed value")
    return reference


def test_an_organization_lists_its_own_references_and_no_value(db, ours):
    assert credentials.of_organization(db, "org") == [ours]


def test_a_value_is_given_only_to_its_organization_and_only_when_asked_for(db, ours):
    assert credentials.sealed_values(db, "org", {"ours", "theirs", "unknown"}) == {"ours": "our sealed value"}
    assert credentials.sealed_values(db, "org", set()) == {}


def test_a_name_is_taken_once_in_an_organization_and_the_error_shows_no_value(db, ours):
    with pytest.raises(IntegrityError) as refusal:
        credentials.add(db, replace(ours, id="again"), "another sealed value")
    assert "sealed value" not in str(refusal.value)


def test_a_rotation_changes_one_value_and_its_time(db, ours, now):
    rotated = replace(ours, updated_at=now + timedelta(days=1), version=2)
    credentials.set_value(db, rotated, "rotated")
    assert credentials.of_organization(db, "org") == [rotated]
    assert credentials.sealed_values(db, "org", ["ours"]) == {"ours": "rotated"}
    assert credentials.sealed_values(db, "other", ["theirs"]) == {"theirs": "their sealed value"}


def test_a_removed_secret_is_gone_and_frees_its_name(db, ours):
    credentials.remove(db, "ours")
    credentials.add(db, replace(ours, id="again"), "new")
    assert credentials.sealed_values(db, "org", ["ours", "again"]) == {"again": "new"}
    assert len(credentials.of_organization(db, "other")) == 1


@pytest.mark.parametrize("end", [credentials.remove_uses, sandboxes.remove])
def test_a_use_ends_with_its_policy_or_its_sandbox(db, ours, end):
    sandboxes.add(db, replace(sandboxes.get(db, "sbx"), id="neighbour"))
    credentials.add_uses(db, "sbx", [])
    credentials.add_uses(db, "sbx", ["ours", "declared"])
    credentials.add_uses(db, "neighbour", ["ours"])
    assert sorted(credentials.users_of(db, "ours")) == ["neighbour", "sbx"]
    assert credentials.users_of(db, "declared") == ["sbx"]
    end(db, "sbx")
    assert (credentials.users_of(db, "ours"), credentials.users_of(db, "declared")) == (["neighbour"], [])
