"""What the operator opens, closes and chains: ranges, profiles, exemptions and a proxy."""

import json

import pytest
from harness.api import Box, key
from harness.egress import any_tcp, curl, intercepting, policy, statuses, talk
from harness.world import GREETING_PORT, PROXY, PROXY_LOGIN, PROXY_PORT, RECORDS
from harness.world_services import GREETING

pytestmark = pytest.mark.slow

HEADER = "X-Space-Egress-Profiles"
LAB, VAULT, INSIDE = (RECORDS[f"{name}.corp.test"] for name in ("lab", "vault", "inside"))
UNTRUSTED = 60  # curl's exit code, which shows that the origin's own certificate came through


@pytest.fixture
def server(company):
    return company


def submit(api, header, network_policy=None):
    body = {"template": "seed", "network_policy": network_policy}
    return api.post("/v1/sandboxes", json=body, headers=key() | {HEADER: header})


def create(api, *arguments):
    return Box(api, api.finish(submit(api, *arguments))["target_id"])


def test_an_opened_range_still_needs_the_policy_and_a_refused_one_is_closed_to_it(under):
    box = under(policy("*.corp.test", "git.test"))
    assert statuses(box, *(f"http://{name}.test/" for name in ("lab.corp", "inside.corp", "git"))) == [
        200,
        0,
        0,
    ]
    box.set_policy(policy())
    assert curl(box, f"http://{LAB}/").reason == "default_deny"


def test_profiles_add_to_every_policy_of_a_sandbox_and_lose_to_its_denies(api):
    urls = ("http://files.test/", "http://other.test/", f"http://{VAULT}/", f"http://{INSIDE}/")
    plain = api.create()
    assert (plain.read()["egress_profiles"], statuses(plain, *urls)) == (["logs"], [200, 0, 403, 403])
    box = create(api, "+vault -logs +partner")
    assert (box.read()["egress_profiles"], statuses(box, *urls)) == (["partner", "vault"], [0, 200, 200, 403])
    box.set_policy(policy(deny=["other.test"]))
    assert statuses(box, *urls) == [0, 0, 200, 403]


def test_another_organization_can_neither_select_a_closed_profile_nor_copy_its_range(tenant):
    assert submit(tenant.api, "+vault").status_code == 400
    box = create(tenant.api, "+partner", policy("10.77.2.0/24"))
    assert curl(box, f"http://{VAULT}/").reason == "private_address"


def test_a_bad_header_is_refused_where_there_are_profiles_and_ignored_where_there_are_none(
    api, shared_server, world
):
    response = submit(api, "partner")
    assert (response.status_code, HEADER in response.text) == (400, True)
    without = shared_server(runtime_fallback="gvisor", **world.settings).api
    assert create(without, "partner").read()["egress_profiles"] == []


def test_the_operators_and_a_profiles_exemptions_join_a_policy_that_intercepts(api):
    box = create(api, "+partner", intercepting("origin.test", "*.cdn.test"))
    exits = [curl(box, f"https://{name}/").exit for name in ("origin.test", "a.cdn.test", "other.test")]
    assert exits == [0, UNTRUSTED, UNTRUSTED]


def test_the_operator_can_turn_packages_off(api):
    response = submit(api, "-logs", policy(allow_packages=True))
    assert (response.status_code, "SPACE_EGRESS_PACKAGES" in response.text) == (403, True)


def test_a_bad_profile_stops_the_start_and_names_profile_field_and_reason(new_server):
    result = new_server(egress_profiles=json.dumps({"lab": {"allow": [{"ip": LAB}]}})).cli("serve")
    assert result.returncode != 0
    assert "lab.organizations is required, since it opens the private" in result.stderr


def test_a_sandbox_outlives_its_profile_but_cannot_take_a_new_policy_without_it(new_server, world):
    profiles = {"partner": {"allow": [{"domain": "other.test"}]}}
    server = new_server(egress_profiles=json.dumps(profiles), **world.settings).start()
    box = create(server.api, "+partner")
    server.stop()
    server.settings["egress_profiles"] = "{}"
    server.start()
    assert box.try_policy(policy("origin.test")).status_code == 503
    assert statuses(box, "http://other.test/", "http://origin.test/") == [200, 0]


def test_public_flows_go_through_the_upstream_proxy_to_the_address_that_was_judged(new_server, world):
    settings = {"upstream_proxy": f"http://{PROXY_LOGIN}@{PROXY}:{PROXY_PORT}", **world.settings}
    server = new_server(egress_private_ranges="10.77.1.0/24", **settings).start()
    box = server.api.create(network_policy=intercepting("origin.test", "*.corp.test", any_tcp("git.test")))
    assert statuses(box, "https://origin.test/", "http://lab.corp.test/", "https://other.test/") == [
        200,
        200,
        0,
    ]
    assert talk(box, ("git.test", GREETING_PORT, "")) == [GREETING]
    assert world.proxied == [f"CONNECT {RECORDS['origin.test']}:443", f"CONNECT {RECORDS['git.test']}:22"]
    assert curl(box, f"http://{PROXY}:{PROXY_PORT}/").reason == "private_address"
    assert PROXY_LOGIN.partition(":")[2] not in server.log.read_text() + box.sh("env")


def test_a_proxy_can_be_given_names_that_only_it_resolves(new_server, world):
    settings = {"upstream_proxy": f"http://{PROXY_LOGIN}@{PROXY}:{PROXY_PORT}", **world.settings}
    server = new_server(upstream_proxy_by_name="true", **settings).start()
    box = server.api.create(network_policy=policy("origin.test.proxied", "inside.corp.test"))
    urls = ("https://origin.test.proxied/", "http://origin.test.proxied/a", "http://inside.corp.test/")
    assert statuses(box, *urls) == [200, 200, 0]
    assert world.proxied == ["CONNECT origin.test.proxied:443", "GET http://origin.test.proxied:80/a"]
    assert "proxy-authorization" not in world.requests[1].headers


def test_a_proxys_refusal_is_passed_on_as_the_cause(new_server, world):
    server = new_server(upstream_proxy=f"{PROXY}:{PROXY_PORT}", **world.settings).start()
    reply = curl(server.api.create(network_policy=policy("origin.test")), "http://origin.test/")
    assert (reply.status, "the upstream proxy answered 407" in reply.body) == (502, True)
