"""The settings on egress, as an operator writes them."""

import json
import re

import pytest

from spacebox.host import settings
from spacebox.host.values import Address
from spacebox.model.egress.credentials import Declared
from spacebox.model.errors import SpaceError

PROFILE = '{"allow": [{"domain": "a.test"}]}'
SECRET = '[secrets.token]\norganization = "acme"\nhosts = ["API.shop.test"]\n'


@pytest.fixture
def load(tmp_path):
    def run(config="", **variables):
        (tmp_path / "config.toml").write_text(config)
        return settings.load({"HOME": "/home/ada", "SPACE_HOME": str(tmp_path), **variables})

    return run


@pytest.mark.parametrize("text", ["", "{}", " { }\n"])
def test_profiles_that_are_unset_or_empty_are_off(load, text):
    assert load(SPACE_EGRESS_PROFILES=text).profiles == {}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{'ci': 1}", "not valid JSON"),
        ("[]", "must be an object"),
        ("null", "must be an object"),
        (f'{{"ci": {PROFILE}, "ci": {PROFILE}}}', "'ci' twice"),
        (f'{{"CI": {PROFILE}}}', "profile name 'CI'"),
        ('{"ci": {"allow": [{"domain": "localhost"}]}}', "ci.allow[0].domain must be a name"),
        ('{"ci": {"allow": [{"cidr": "10.0.0.0/8"}]}}', "ci.organizations is required"),
    ],
)
def test_faulty_profiles_stop_the_start_with_the_profile_field_and_reason(load, text, cause):
    with pytest.raises(SpaceError, match=f"^SPACE_EGRESS_PROFILES: .*{re.escape(cause)}"):
        load(SPACE_EGRESS_PROFILES=text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(
            ("SPACE_EGRESS_PRIVATE_RANGES", text)
            for text in ("10.0.0.0/33", "10.0.0.0/8;10.1.0.0/16", "a.test")
        ),
        *(
            ("SPACE_DNS_SERVERS", text)
            for text in ("dns.test", "dns.test:53", "192.0.2.1:0", "192.0.2.1:65536", ",")
        ),
        *(
            ("SPACE_UPSTREAM_PROXY", text)
            for text in ("socks5://p.test:1", "http://p.test:x", "p.test/a", "http://")
        ),
        *(("SPACE_TLS_INTERCEPTION_EXEMPTIONS", text) for text in ("[]", "{}", "a.test", '["a.test"]')),
        ("SPACE_TLS_INTERCEPTION_EXEMPTIONS", '[{"domain": "a.test"}, {"ip": "192.0.2.1"}]'),
        ("SPACE_EGRESS_REFUSED_RANGES", "fe80::1%eth0"),
        ("SPACE_EGRESS_CONNECTIONS", "0"),
    ],
)
def test_a_faulty_variable_is_refused_by_name(load, name, text):
    with pytest.raises(SpaceError, match=f"^{name}[: ]"):
        load(**{name: text})


def test_ranges_and_servers_are_lists_in_a_variable_or_in_the_file(load):
    ranges, servers = (
        ["10.1.0.0/16", "192.168.7.7"],
        ["192.0.2.1", "192.0.2.2:5353", "2001:db8::1", "[::1]:54"],
    )
    loaded = load(SPACE_EGRESS_PRIVATE_RANGES=", ".join(ranges), SPACE_DNS_SERVERS=",".join(servers))
    assert loaded == load(
        f"egress_private_ranges = {json.dumps(ranges)}\ndns_servers = {json.dumps(servers)}"
    )
    assert loaded.egress_private_ranges == ("10.1.0.0/16", "192.168.7.7/32")
    assert [(each.host, each.port) for each in loaded.dns_servers] == [
        *(("192.0.2.1", 53), ("192.0.2.2", 5353), ("2001:db8::1", 53), ("::1", 54))
    ]


@pytest.mark.parametrize(
    ("text", "address", "login"),
    [
        ("proxy.test:3128", Address("proxy.test", 3128), None),
        ("http://proxy.test/", Address("proxy.test", 80), None),
        ("http://ada:p%40ss@[2001:db8::1]:3128", Address("2001:db8::1", 3128), "ada:p@ss"),
    ],
)
def test_a_proxy_is_written_as_for_other_clients(load, text, address, login):
    proxy = load(SPACE_UPSTREAM_PROXY=text).upstream_proxy
    assert (proxy.address, proxy.login) == (address, login)


def test_a_proxys_password_is_in_no_error_and_no_printed_object(load):
    with pytest.raises(SpaceError) as refusal:
        load(SPACE_UPSTREAM_PROXY="https://ada:hunter2@proxy.test")
    loaded = load(SPACE_UPSTREAM_PROXY="http://ada:hunter2@proxy.test")
    assert "hunter2" not in refusal.value.message + repr(loaded) + repr(loaded.upstream_proxy)


def test_a_secret_is_declared_with_a_variable_or_a_file_beside_the_settings(load, tmp_path):
    for line, source in ('variable = "T"', {"variable": "T"}), ('file = "t"', {"file": str(tmp_path / "t")}):
        declared = Declared("token", "acme", ("api.shop.test",), **source)
        assert load(SECRET + line).declared_secrets == {"token": declared}


def test_a_secret_cannot_be_declared_in_a_variable(load):
    declared = {"token": {"organization": "acme", "hosts": ["a.test"], "variable": "T"}}
    with pytest.raises(SpaceError, match=r"SPACE_SECRETS cannot be set.*config\.toml"):
        load(SPACE_SECRETS=json.dumps(declared))


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (SECRET, "token must have either file or variable"),
        (SECRET + 'file = "t"\nvariable = "T"', "token must have either file or variable"),
        (SECRET + 'value = "hunter2"', "token has the unknown key 'value'"),
        (SECRET + 'file = ""', "token.file must not be empty"),
        ('[secrets.token]\nhosts = ["a.test"]\nfile = "t"', "token.organization is required"),
        ('[secrets.token]\norganization = "acme"\nfile = "t"', "token.hosts is required"),
        (SECRET.replace('"API.shop.test"', "") + 'file = "t"', "token.hosts is empty"),
        (SECRET.replace("API", "*") + 'file = "t"', "token.hosts[0] must be a name"),
        ('[secrets]\ntoken = "hunter2"', "token must be an object"),
    ],
)
def test_a_faulty_declaration_is_refused_with_its_field_and_no_value(load, config, cause):
    with pytest.raises(SpaceError, match=f"^secrets in .*config.toml: {re.escape(cause)}") as refusal:
        load(config)
    assert "hunter2" not in refusal.value.message


def test_these_settings_survive_the_trip_to_another_process(load):
    loaded = load(
        SECRET
        + 'file = "t"\n[egress_profiles.ci]\nallow = [{cidr = "10.1.0.0/16"}]\norganizations = ["acme"]',
        SPACE_EGRESS_PRIVATE_RANGES="10.1.0.0/16,fd12::/16",
        SPACE_DNS_SERVERS="192.0.2.1,2001:db8::1",
        SPACE_UPSTREAM_PROXY="http://ada:p%40ss@proxy.test:3128",
        SPACE_TLS_INTERCEPTION_EXEMPTIONS='[{"wildcard_domain": "*.a.test", "port": 443}]',
    )
    assert loaded.profiles["ci"].organizations == ("acme",)
    assert settings.parse(loaded.as_text()) == loaded
