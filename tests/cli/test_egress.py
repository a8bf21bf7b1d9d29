"""The CLI's options and commands on egress, against a real server and the world's origins."""

import json
import os
import pty
import re
import shlex

import pytest
from harness.world import RECORDS

from spacebox.model.egress.credentials import PLACEHOLDER

pytestmark = pytest.mark.slow

PROFILES = {"partner": {"allow": [{"domain": "other.test"}]}}


@pytest.fixture
def server(shared_server, world):
    return shared_server(runtime_fallback="gvisor", egress_profiles=json.dumps(PROFILES), **world.settings)


def ok(server, *arguments, **options):
    result = server.cli(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout) if "--json" in arguments else result.stdout


def fetch(*urls):
    return "sh", "-c", "; ".join(f"curl -so /dev/null -w '%{{http_code}} ' {url}" for url in urls)


def test_run_names_what_was_denied_and_the_options_that_it_gives_allow_it(server):
    command = fetch("http://origin.test/", f"http://{RECORDS['other.test']}:8080/")
    denied = server.cli("run", "--json", "--", *command)
    result = json.loads(denied.stdout)
    assert (result["stdout"], denied.returncode) == ("000 403 ", 0)
    options = shlex.split(" ".join(re.findall(r"--allow \S+", denied.stderr)))
    assert options == ["--allow", "origin.test", "--allow", f"{RECORDS['other.test']}:8080"]

    allowed = server.cli("run", *options, *command)
    assert (allowed.stdout, allowed.stderr) == ("200 200 ", "")

    record = ok(server, "egress", result["sandbox_id"], "--denied", "--json")
    assert {(each["host"], each["decision"]) for each in record["events"]} >= {("origin.test", "deny")}
    assert record["dropped"] == 0


def test_a_secret_reaches_its_host_in_the_form_asked_for_and_never_the_guest(server, world):
    ok(server, "secret", "set", "KEY", input="first-value\n")
    ok(server, "secret", "set", "KEY", "--from-env", "V", env=server.environment | {"V": "second-value"})
    uses = ("KEY@origin.test", "KEY@origin.test/git,user=ada", "KEY@other.test:8443,header=X-Key")
    script = "echo $KEY; curl -sS https://origin.test/ https://origin.test/git/x https://other.test:8443/"
    output = ok(server, "run", *(f"--secret={use}" for use in uses), "sh", "-c", script)
    assert output.startswith(f"{PLACEHOLDER}\n") and "second-value" not in output
    assert [(each.headers.get("authorization"), each.headers.get("x-key")) for each in world.requests] == [
        ("Bearer second-value", None),
        ("Basic YWRhOnNlY29uZC12YWx1ZQ==", None),
        (None, "second-value"),
    ]
    ok(server, "secret", "rm", "KEY")
    missing = server.cli("run", "--secret", "KEY@origin.test", "true")
    assert (missing.returncode, "`spacebox secret set KEY`" in missing.stderr) == (125, True)


def test_options_add_to_a_file_and_a_live_policy_is_replaced_while_its_events_are_followed(server, tmp_path):
    (file := tmp_path / "policy.json").write_text(
        json.dumps({"egress": {"default_action": "deny", "deny": [{"domain": "cdn.test"}]}})
    )
    options = ("--policy", str(file), "--internet", "--allow", "tcp://git.test:22", "--profile", "partner")
    made = ok(server, "create", "--name", "etl", *options, "--json")
    assert made["egress_profiles"] == ["partner"]
    assert ok(server, "policy", "show", "etl", "--json")["egress"] == {
        "default_action": "allow",
        "allow": [{"domain": "git.test", "ports": [22], "protocol": "tcp"}, {"domain": "other.test"}],
        "deny": [{"domain": "cdn.test"}],
    }
    with server.spawn("egress", made["id"], "--denied", "--follow", "--json") as follower:
        try:
            ok(server, "policy", "set", "etl", "--allow", "cdn.test")
            urls = ("http://cdn.test/", "http://origin.test/", "http://other.test/")
            assert ok(server, "exec", "etl", *fetch(*urls)) == "200 000 200 "
            first = json.loads(follower.stdout.readline())
            assert (first["host"], first["reason"]) == ("origin.test", "default_deny")
            assert re.search(r"allow +connection +cdn.test:80 .* allowed_name", ok(server, "egress", "etl"))
            reset = ok(server, "policy", "set", "etl", "--reset", "--json")
            assert reset["egress"]["allow"] == [{"domain": "other.test"}]
        finally:
            server.delete_all()
        rest, errors = follower.communicate()
    assert (follower.returncode, errors, b'"allow"' in rest) == (0, b"", False)


def test_with_no_server_a_secret_is_typed_unseen_and_kept(new_server):
    home = new_server()
    keyboard, terminal = pty.openpty()
    with home.spawn("secret", "set", "KEY", stdin=terminal, start_new_session=True) as typing:
        assert typing.stderr.read(14) == b"Value of KEY: "
        os.write(keyboard, b"typed-value\n")
        output = typing.communicate()
    os.write(terminal, b"end")
    shown = os.read(keyboard, 1000)
    os.close(keyboard)
    os.close(terminal)
    assert (typing.returncode, shown, b"typed-value" in b"".join(output)) == (0, b"end", False)
    assert ok(home, "secret", "ls").splitlines()[1].split()[:3] == [
        output[0].decode().strip(),
        "KEY",
        "local",
    ]
