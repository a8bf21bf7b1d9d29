"""What the CLI makes of hosts, secrets, policy files and denials, with no server."""

import json
import os
import shlex

import pytest
from click.testing import CliRunner

from spacebox.cli import denials
from spacebox.cli.main import root
from spacebox.client import targets
from spacebox.model.egress import documents

REFERENCE = "0192f0c1-7b1e-7c55-8f3a-2d5e7a90b3f8"
POLICY = {
    "egress": {
        "default_action": "deny",
        "allow": [
            {"wildcard_domain": "*.cdn.test"},
            {"domain": "api.test", "ports": [443]},
            {"domain": "db.test", "protocol": "tcp"},
            {"cidr": "10.1.0.0/16"},
            {"cidr": "169.254.0.0/16"},
        ],
        "deny": [{"domain": "bad.cdn.test"}],
    },
    "tls_interception": "on",
    "tls_interception_exemptions": [{"domain": "pinned.cdn.test"}],
    "network_credential_rules": [
        {
            "rule_id": "writes",
            "destination": {"exact_host": "api.test", "path_prefix": "/v1"},
            "supported_http_methods": ["POST"],
            "credential_header_bindings": [{"header_name": "X-Key", "credential_reference_id": REFERENCE}],
        }
    ],
}


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """A command that got as far as a server would find one that has no key, and so fail another way."""
    for name in [name for name in os.environ if name.startswith("SPACE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("SPACE_HOME", str(tmp_path))
    monkeypatch.setenv("SPACE_API_URL", "http://127.0.0.1:1")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "p.json").write_text(json.dumps(POLICY))
    return lambda *arguments, **options: CliRunner().invoke(root, arguments, standalone_mode=False, **options)


@pytest.mark.parametrize(
    ("text", "entry"),
    [
        ("API.test.", {"domain": "api.test"}),
        ("*.cdn.test:8443", {"wildcard_domain": "*.cdn.test", "ports": [8443]}),
        ("203.0.113.9:22", {"ip": "203.0.113.9", "ports": [22]}),
        ("203.0.113.9/24", {"cidr": "203.0.113.0/24"}),
        ("203.0.113.0/24:443", {"cidr": "203.0.113.0/24", "ports": [443]}),
        ("2001:db8::1", {"ip": "2001:db8::1"}),
        ("2001:db8::/32", {"cidr": "2001:db8::/32"}),
        ("[2001:db8::1]:443", {"ip": "2001:db8::1", "ports": [443]}),
        ("tcp://db.test:5432", {"domain": "db.test", "ports": [5432], "protocol": "tcp"}),
        ("https://api.test/@scope/x?y=1", {"domain": "api.test", "ports": [443]}),
        ("http://203.0.113.9/8", {"ip": "203.0.113.9", "ports": [80]}),
        (" HTTP://api.test:8080 ", {"domain": "api.test", "ports": [8080]}),
    ],
)
def test_allow_reads_a_host_as_it_is_typed_or_pasted(text, entry):
    assert documents.show_destination(targets.read_allowed(targets.read_target(text))) == entry


@pytest.mark.parametrize(
    ("text", "binding"),
    [
        ("KEY@api.test", ("authorization", "bearer", None, "KEY")),
        ("my-key@https://api.test/", ("authorization", "bearer", None, None)),
        ("KEY@api.test,user=ada@corp.test,env=", ("authorization", "basic", "ada@corp.test", None)),
        ("KEY@api.test,header=X-Api-Key,env=OTHER", ("x-api-key", None, None, "OTHER")),
        ("KEY@api.test,header=X-Auth,scheme=bearer", ("x-auth", "bearer", None, "KEY")),
        ("KEY@api.test,scheme=none", ("authorization", None, None, "KEY")),
    ],
)
def test_secret_is_a_bearer_token_unless_it_says_otherwise(text, binding):
    rule = targets.read_secret_use(text).rule
    (made,) = rule.bindings
    assert (rule.host, rule.port, rule.path_prefix) == ("api.test", 443, None)
    assert (made.header, made.scheme, made.username, made.placeholder_variable) == binding


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run --allow a.test,b.test true", "give each on its own"),
        ("run --allow '*' true", "--internet"),
        ("run --allow '' true", "names no host"),
        ("run --allow a.test:0 true", "from 1 to 65535"),
        ("run --allow 10.0.0.0/33 true", "must be a range"),
        ("run --allow 10.0.0.0/255.0.0.0 true", "must be a range"),
        ("run --allow 'a*.test' true", "*.example.org"),
        ("run --allow localhost true", "two or more labels"),
        ("run --allow ssh://git.test true", "tcp://HOST:PORT"),
        ("run --allow https://ada:hunter2@a.test/ true", "leave out the user"),
        ("create --secret hunter2", "NAME@HOST"),
        ("create --secret KEY=hunter2@a.test", "NAME@HOST"),
        ("create --secret KEY@http://a.test", "only over HTTPS"),
        ("create --secret KEY@203.0.113.9", "the host must be a name"),
        ("create --secret KEY@a.test,b.test", "repeat the option"),
        ("create --secret KEY@a.test,header=Host", "header= cannot be host"),
        ("create --secret KEY@a.test/a/../b", "the path must"),
        ("create --secret A@a.test --secret B@a.test", "two secrets"),
        ("create --profile 'a b'", "a profile's name"),
        ("create --policy gone.json", "cannot read gone.json"),
        ("create --policy /dev/zero", "larger than"),
        ("policy set box", "--deny-all"),
        ("policy set box --reset --internet", "either"),
        ("secret set KEY hunter2", "never an argument"),
        ("secret set KEY=hunter2", "never an argument"),
    ],
)
def test_a_mistake_is_named_before_a_server_is_asked_and_no_secret_is_repeated(cli, arguments, cause):
    error = cli(*shlex.split(arguments)).exception
    assert error.exit_code == 2
    assert cause in error.format_message() and "hunter2" not in error.format_message()


@pytest.mark.parametrize(
    ("arguments", "typed", "cause"),
    [
        ((), "\n", "is empty"),
        ((), "hunter2\nmore\n", "one line"),
        (("--from-env", "hunter2"), "", "with no $"),
    ],
)
def test_a_value_that_no_header_could_carry_is_refused(cli, arguments, typed, cause):
    message = cli("secret", "set", "KEY", *arguments, input=typed).exception.message
    assert cause in message and "hunter2" not in message


@pytest.mark.parametrize(
    ("arguments", "code", "reason", "intercepted", "rules"),
    [
        ("a.cdn.test", 0, "allowed_name", True, []),
        ("a.cdn.test:80", 0, "allowed_name", False, []),
        ("pinned.cdn.test", 0, "allowed_name", False, []),
        ("bad.cdn.test", 1, "explicit_deny", False, []),
        ("api.test:8443", 1, "default_deny", False, []),
        ("https://api.test/v1/x?y", 0, "allowed_name", True, []),
        ("https://api.test/v1/x?y --method post", 0, "allowed_name", True, ["writes"]),
        ("tcp://db.test:5432", 0, "allowed_answer", False, []),
        ("tcp://a.cdn.test:22", 1, "name_not_proved", False, []),
        ("10.1.2.3:80", 0, "allowed_address", False, []),
        ("10.1.9.3", 1, "private_address", False, []),
        ("a.cdn.test --address 192.168.0.1", 1, "private_address", False, []),
        ("[::ffff:169.254.169.254]:80", 1, "platform_guardrail", False, []),
    ],
)
def test_policy_check_gives_the_verdict(cli, arguments, code, reason, intercepted, rules):
    opened = {"SPACE_EGRESS_PRIVATE_RANGES": "10.1.2.0/24"}
    result = cli("policy", "check", "p.json", *arguments.split(), "--json", env=opened)
    found = json.loads(result.stdout)
    assert (result.return_value, found["reason"], found["intercepted"]) == (code, reason, intercepted)
    assert [each["rule_id"] for each in found["credential_rules"]] == rules
    assert ("not looked up" in result.stdout) == (found["address"] is None)


def test_policy_check_names_the_rule_and_what_it_ignored_and_tells_bad_input_from_a_denial(cli, tmp_path):
    text = json.dumps(POLICY | {"tls_intercept": "off"}, indent=2).replace("\n", "\r\n")
    (tmp_path / "p.json").write_text(text, encoding="utf-16")
    result = cli("policy", "check", "p.json", "bad.cdn.test")
    assert "rule         domain bad.cdn.test\n" in result.stdout
    assert "'tls_intercept' is not part of a policy and is ignored; did you mean" in result.stderr
    assert cli("policy", "check", "p.json", "*.cdn.test").return_value == 2
    (tmp_path / "p.json").write_text('{"egress": {"default_action": "deny", "allow": ["a.test"]}}')
    error = cli("policy", "check", "p.json", "a.test").exception
    assert (error.exit_code, error.message) == (2, "p.json: egress.allow[0] must be an object")


def denied(reason, host=None, address=None, port=None):
    return {"reason": reason, "host": host, "address": address, "port": port, "rule": "domain x.test"}


def describe(*events):
    return denials.describe(events, "sbx_1", more=False, hint_packages=False)


@pytest.mark.parametrize(
    ("event", "advice"),
    [
        (denied("default_deny", "a.test"), ": --allow a.test allows it"),
        (denied("default_deny", None, "203.0.113.9", 22), ": --allow 203.0.113.9:22 allows it"),
        (denied("name_not_proved", "db.test", "203.0.113.9", 5432), ": --allow tcp://db.test:5432 allows it"),
        (denied("default_deny", "db.test", "203.0.113.9", 22), "put tcp:// before the name"),
        (denied("private_address", "a.test", "10.0.0.1"), "add 10.0.0.1 to SPACE_EGRESS_PRIVATE_RANGES"),
        (denied("platform_guardrail", None, "127.0.0.2", 80), "nothing can allow it"),
        (denied("explicit_deny", "x.test"), "denies it (domain x.test)"),
        (denied("too_many_lookups", "a.test"), "as many look-ups"),
        (denied("default_deny", "$(id)\x1b[2J\n.test"), r"denied '$(id)\x1b[2J\n.test': no entry can have"),
    ],
)
def test_a_denial_comes_with_what_would_allow_it(event, advice):
    (line,) = describe(event, event, denied("unsupported_query", "_http._tcp.a.test"))
    assert advice in line


def test_a_flood_of_denials_is_cut_short():
    lines = describe(*(denied("default_deny", f"host{number}.test") for number in range(500)))
    assert (len(lines), "spacebox egress sbx_1 --denied" in lines[-1]) == (11, True)
