"""The operator's profiles, the header that chooses among them, and what they add to a policy."""

from datetime import UTC, datetime
from ipaddress import ip_address

import pytest

from spacebox.model.accounts import Organization
from spacebox.model.egress import documents, profiles
from spacebox.model.egress.policy import Policy
from spacebox.model.egress.verdict import Flow, Rules, judge
from spacebox.model.errors import SpaceError

ACME, OTHER = (
    Organization(f"id-{name}", name, datetime(2027, 1, 5, tzinfo=UTC)) for name in ("acme", "other")
)
LOGS, MIRROR, OFFICE = {"domain": "ingest.logs.test"}, {"domain": "pkg.mirror.test"}, {"cidr": "10.1.0.0/16"}
PROFILES = profiles.read(
    {
        "mirror": {"allow": [{"cidr": "203.0.113.0/28"}, MIRROR], "tls_interception_exemptions": [MIRROR]},
        "logs": {"default": True, "allow": [LOGS]},
        "office": {"allow": [OFFICE], "organizations": ["acme"]},
    }
)


def policy(interception="off", **lists):
    return documents.read_policy(
        {"egress": {"default_action": "deny", **lists}, "tls_interception": interception}
    )


def reason(egress, address):
    return judge(Rules(egress.policy, egress.opened), Flow(ip_address(address), 443)).reason


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        (None, "ci must be an object"),
        ({}, r"ci\.allow is required"),
        ({"allow": []}, r"ci\.allow is empty"),
        ({"allow": [LOGS], "deny": [MIRROR]}, "ci has the unknown key 'deny'"),
        ({"allow": [LOGS, {"wildcard_domain": "*.a.test"}]}, r"ci\.allow\[1\] is a wildcard_domain"),
        (
            {"allow": [LOGS], "tls_interception_exemptions": [{"wildcard_domain": "*.a.test"}]},
            r"ci\.tls_interception_exemptions\[0\] is a wildcard_domain",
        ),
        ({"allow": [{"cidr": "203.0.113.0"}]}, r"ci\.allow\[0\]\.cidr must be a range"),
        ({"allow": [LOGS], "default": "true"}, r"ci\.default must be true or false"),
        ({"allow": [LOGS], "organizations": "acme"}, r"ci\.organizations must be a list"),
    ],
)
def test_a_faulty_profile_is_refused_with_its_name_field_and_reason(profile, cause):
    with pytest.raises(SpaceError, match=cause):
        profiles.read({"ci": profile})


@pytest.mark.parametrize("name", ["", "Logs", "a_b", "a b", "logs\n", "é"])
def test_a_profiles_name_has_small_letters_digits_and_hyphens_alone(name):
    with pytest.raises(SpaceError, match="profile name"):
        profiles.read({name: {"allow": [LOGS]}})


@pytest.mark.parametrize(
    "entry",
    [
        *(OFFICE, {"cidr": "0.0.0.0/0"}, {"cidr": "172.0.0.0/8"}, {"cidr": "fd12::/16"}),
        *({"ip": "192.168.0.1"}, {"ip": "::ffff:10.0.0.1"}, {"cidr": "64:ff9b::10.0.0.0/104"}),
    ],
)
def test_a_profile_that_opens_a_private_range_must_list_its_organizations(entry):
    with pytest.raises(SpaceError, match=r"ci\.organizations is required"):
        profiles.read({"ci": {"allow": [entry]}})


@pytest.mark.parametrize(
    ("headers", "chosen"),
    [
        ([], ("logs",)),
        (["+logs"], ("logs",)),
        (["-logs"], ()),
        (["-mirror"], ("logs",)),
        (["+mirror -logs"], ("mirror",)),
        (["+office +mirror"], ("logs", "mirror", "office")),
    ],
)
def test_the_header_adds_to_the_defaults_and_takes_from_them(headers, chosen):
    assert profiles.select(PROFILES, ACME, headers) == chosen


@pytest.mark.parametrize(
    "headers",
    [
        *([text] for text in ("", " ", "+", "mirror", "+mirror,-logs", "+mirror  -logs", "+mirror\t-logs")),
        *([text] for text in ("+logs +logs", "+logs -logs", "+nothing", "-nothing", "+Logs", "+logs ")),
        ["+mirror", "-logs"],
    ],
    ids=repr,
)
def test_a_faulty_header_is_a_400_unless_there_are_no_profiles(headers):
    with pytest.raises(SpaceError) as refusal:
        profiles.select(PROFILES, ACME, headers)
    assert (refusal.value.status, refusal.value.details) == (400, {"field": "X-Space-Egress-Profiles"})
    assert profiles.select(profiles.read({}), ACME, headers) == ()


def test_another_organizations_profile_looks_like_none():
    messages = set()
    for defined in PROFILES, {"logs": PROFILES["logs"]}:
        with pytest.raises(SpaceError) as refusal:
            profiles.select(defined, OTHER, ["+office"])
        messages.add((refusal.value.status, refusal.value.message))
    assert len(messages) == 1


@pytest.mark.parametrize(("listed", "chosen"), [(["acme"], ("ci",)), (["id-acme"], ("ci",)), ([], ())])
def test_a_default_is_for_the_listed_organizations_alone(listed, chosen):
    defined = profiles.read({"ci": {"default": True, "allow": [OFFICE], "organizations": listed}})
    assert (profiles.select(defined, ACME, []), profiles.select(defined, OTHER, [])) == (chosen, ())


def test_profiles_are_appended_in_name_order_with_no_duplicate():
    names = profiles.select(PROFILES, ACME, ["+mirror"])
    egress = profiles.compose(policy(allow=[MIRROR]), names, PROFILES, ACME, ())
    shown = documents.show_policy(egress.policy)
    assert shown["egress"]["allow"] == [MIRROR, LOGS, {"cidr": "203.0.113.0/28"}]
    assert shown["tls_interception_exemptions"] == [MIRROR]
    assert egress.profiles == ("logs", "mirror")


def test_a_profile_opens_its_private_range_and_no_other_and_a_tenants_deny_still_wins():
    base = policy(allow=[{"cidr": "10.0.0.0/8"}], deny=[{"ip": "10.1.0.9"}])
    egress = profiles.compose(base, ["office"], PROFILES, ACME, ())
    reasons = [reason(egress, address) for address in ("10.1.0.1", "10.2.0.1", "10.1.0.9")]
    assert reasons == ["allowed_address", "private_address", "explicit_deny"]


def test_a_copy_of_a_composed_policy_opens_no_private_range():
    composed = profiles.compose(Policy(), ["office"], PROFILES, ACME, ()).policy
    copied = documents.read_policy(documents.show_policy(composed))
    assert reason(profiles.compose(copied, [], PROFILES, OTHER, ()), "10.1.0.1") == "private_address"


@pytest.mark.parametrize("name", ["removed", "office"])
def test_a_profile_that_is_gone_or_no_longer_open_to_the_organization_is_a_503(name):
    with pytest.raises(SpaceError, match=name) as refusal:
        profiles.compose(Policy(), [name], PROFILES, OTHER, ())
    assert refusal.value.status == 503


def test_the_operators_exemptions_join_only_a_policy_that_intercepts():
    exempt = (documents.read_exemption(MIRROR, "entry"),)
    assert profiles.compose(policy("on"), [], {}, ACME, exempt).policy.exemptions == exempt
    assert profiles.compose(policy("off"), [], {}, ACME, exempt).policy == policy("off")
