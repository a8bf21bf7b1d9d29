"""No input gives a 500: odd values in every place of every route. The `server` fixture reads the log."""

import json
from urllib.parse import quote

import pytest
from harness.api import SSE, bearer, key
from harness.contract import unknown
from pydantic import ValidationError

from spacebox.api.admin.organizations import CreateApiKey
from spacebox.api.native.builds import StartBuild
from spacebox.api.native.commands import CreateCommand
from spacebox.api.native.sandboxes import CreateSandbox
from spacebox.wire import codec
from spacebox.wire.agent import ChangeReply

TEXTS = ["", " ", "\0", "\n", "-1", "9" * 30, "9" * 5000, "٣", "😀", "%", "a:b", "'\"\\", "=", "pc1_a.b"]
VALUES = [*TEXTS, None, True, 0, -1, 2**63, -(2**70), 1e308, [], {}, [None], [""], {"": ""}, {"\0": 2**64}]
HEADERS = [b"", b"\xff\xfe", b"-1", b"9" * 5000, b";,=", b"wait=\xb2", b"Bearer", b"Bearer dpt_\xe9"]


def answered(response):
    assert response.status_code < 500, (response.request, response.request.content[:200], response.text)


def variants(body):
    """The body with one value replaced, at any depth."""
    for name, value in body.items():
        for odd in [*VALUES, *(variants(value) if isinstance(value, dict) else ())]:
            yield body | {name: odd}


def test_no_body_gives_a_500(server, box, tenant):
    sandbox = {"template": "no-such-template", "runtime": "gv", "name": "n", "env": {}, "metadata": {"a": 1}}
    sandbox |= {"resources": {"vcpu": 1, "disk_mib": 9}, "idle_timeout": "1h", "idle_action": "delete"}
    command = {"command": ["true"], "cwd": "/", "env": {"A": "b"}, "timeout": "1s", "user": "user"}
    command |= {"stdin": True, "pty": {"cols": 1, "rows": 1}}
    api_key = {"name": "n", "allowed_surfaces": ["native"], "user_id": tenant.admin["id"]}
    secret = {"request_id": "r", "provider": "local", "name": "n", "value": "v"}
    change = {"network_policy": {"mode": "set", "policy": {"egress": {"default_action": "deny"}}}}
    for client, method, path, body in (
        (tenant.api, "POST", "/v1/credential-references", secret),
        (box.api, "PATCH", box.path, change),
        (box.api, "POST", "/v1/sandboxes", sandbox),
        (box.api, "POST", "/v1/sandboxes", {"template": "none", "auto_lifecycle": {}, "volume_mounts": []}),
        (box.api, "POST", f"{box.path}/commands", command),
        (box.api, "POST", f"{box.path}/processes/p:signal", {"signal": 1}),
        (server.operator, "POST", "/admin/api/v1/orgs", {"name": "n"}),
        (tenant.api, "POST", f"{tenant.path}/users", {"email": "a@b", "role": "member"}),
        (tenant.api, "POST", f"{tenant.path}/api-keys", api_key),
        (tenant.api, "PATCH", f"{tenant.path}/users/{tenant.admin['id']}", {"password": None}),
    ):
        for variant in variants(body):
            headers = key() | {"Content-Type": "application/json"}
            answered(client.request(method, path, content=json.dumps(variant), headers=headers))


def test_no_path_query_or_header_gives_a_500(server, box):
    command = box.command(["true"])
    org = server.operator.get("/admin/api/v1/orgs").json()[0]["id"]
    real = {"sandbox_id": box.id, "process_id": command["process_id"], "session_id": command["session_id"]}
    real |= {"operation_id": box.attempt("wake")["id"], "org_id": org, "name": "seed"}
    real |= {"user_id": org, "api_key_id": org, "reference_id": org, "token_id": org, "context_id": org}
    real |= {"snapshot_id": "snap_" + box.id[4:], "port": 8000, "volume": "none"}
    real |= {"webhook_id": org, "approval_id": org}
    real |= {"release": "latest", "tag": "none", "build_id": "bld_" + box.id[4:], "registry": "images.test"}
    for template, methods in box.api.get("/openapi.json").json()["paths"].items():
        template = template if methods.pop("servers", None) else "/v1" + template
        endless = template.endswith(("metrics-stream", "lifecycle-events"))
        usual = real | ({"sandbox_id": unknown("sbx_")} if endless else {})
        token = bearer(command["attach"]["token"]) if "{session_id}" in template else {}
        for method, operation in methods.items():
            for parameter in operation.get("parameters", []):
                name = parameter["name"]
                if parameter["in"] == "path":
                    for text in [*(quote(text, safe="") for text in TEXTS), "%ff", "%ed%a0%80"]:
                        path = template.format(**usual | {name: text})
                        answered(box.api.request(method, path, headers=key() | token))
                elif parameter["in"] == "query":
                    for text in TEXTS:
                        answered(box.api.request(method, template.format(**usual), params={name: text}))
    names = ("Authorization", "Accept", "Content-Type", "Idempotency-Key", "Last-Event-ID", "Prefer")
    for name in (*names, "x-request-id", "Sec-WebSocket-Protocol"):
        for value in HEADERS:
            odd = {name: value}
            answered(box.api.post(f"{box.path}:wake", headers=key() | odd))
            answered(box.post_command(["true"], headers=key() | odd))
            answered(box.api.get(f"/v1/operations/{real['operation_id']}/events", headers=SSE | odd))
            headers = bearer(command["attach"]["token"]) | odd
            answered(box.api.get(command["attach"]["events_url"], headers=headers))


@pytest.mark.parametrize("shape", [CreateSandbox, CreateCommand, CreateApiKey, StartBuild])
def test_a_body_full_of_mistakes_costs_no_more_than_one_with_a_few(shape):
    many = {str(n): None for n in range(1000)}
    body = many | {"env": many, "metadata": many, "command": [0] * 1000, "allowed_surfaces": [0] * 1000}
    with pytest.raises(ValidationError) as raised:
        shape.model_validate(body)
    assert raised.value.error_count() < 10


def test_a_guests_list_full_of_mistakes_costs_no_more_than_one_with_a_few():
    with pytest.raises(ValueError, match="required") as raised:
        codec.decode(list[ChangeReply], json.dumps([{}] * 1000))
    assert raised.value.__context__.error_count() < 10


def test_a_large_body_of_many_small_values_is_refused_before_it_is_parsed(box):
    response = box.api.post(f"{box.path}/files:write", json={"x": [{}] * 1_000_000}, headers=key())
    assert (response.status_code, "commas and brackets" in response.text) == (400, True)
