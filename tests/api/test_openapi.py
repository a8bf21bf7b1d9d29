"""The OpenAPI documents are true, and are enough to drive the API."""

import re

import pytest
from harness.api import SSE, bearer, events, key, output, read_until
from harness.contract import unknown
from harness.waiting import until
from jsonschema import Draft202012Validator

SUPPORTED = {
    "createSandbox": "post /sandboxes",
    "listSandboxes": "get /sandboxes",
    "getSandbox": "get /sandboxes/{sandbox_id}",
    "deleteSandbox": "delete /sandboxes/{sandbox_id}",
    "pauseSandbox": "post /sandboxes/{sandbox_id}:pause",
    "suspendSandbox": "post /sandboxes/{sandbox_id}:suspend",
    "wakeSandbox": "post /sandboxes/{sandbox_id}:wake",
    "getOperation": "get /operations/{operation_id}",
    "createCommand": "post /sandboxes/{sandbox_id}/commands",
    "listProcesses": "get /sandboxes/{sandbox_id}/processes",
    "getProcess": "get /sandboxes/{sandbox_id}/processes/{process_id}",
    "killProcess": "post /sandboxes/{sandbox_id}/processes/{process_id}:kill",
    "signalProcess": "post /sandboxes/{sandbox_id}/processes/{process_id}:signal",
    "streamSessionEvents": "get /sessions/{session_id}/events",
}


class Generated:
    """A client that knows only the document, and holds every request and reply to it."""

    def __init__(self, api, path):
        self.api = api
        self.document = api.get(path).json()
        self.called = set()
        self.operations = {
            operation["operationId"]: (method, template, item.get("servers"), operation)
            for template, item in self.document["paths"].items()
            for method, operation in item.items()
            if method != "servers"
        }

    def _validate(self, described, value):
        schema = described["content"]["application/json"]["schema"]
        Draft202012Validator(schema | {"components": self.document["components"]}).validate(value)

    def send(self, name, body=None, headers=None, **ids):
        self.called.add(name)
        method, template, servers, operation = self.operations[name]
        required = {each["name"] for each in operation.get("parameters", []) if each["required"]}
        headers = (key() if "Idempotency-Key" in required else {}) | (headers or {})
        if body is not None:
            self._validate(operation["requestBody"], body)
        url = (servers or self.document["servers"])[0]["url"].rstrip("/") + template.format(**ids)
        return self.api.send(self.api.build_request(method, url, json=body, headers=headers), stream=True)

    def __call__(self, name, body=None, headers=None, status=None, **ids):
        response = self.send(name, body, headers, **ids)
        response.read()
        assert response.status_code == status if status else response.is_success, response.text
        self._validate(self.operations[name][3]["responses"][str(response.status_code)], response.json())
        return response.json()


@pytest.fixture
def client(api):
    return Generated(api, "/openapi-m1.json")


def test_the_supported_document_has_exactly_the_14_operations(anonymous):
    client = Generated(anonymous, "/openapi-m1.json")
    assert client.document["openapi"].startswith("3.1")
    assert {name: f"{method} {path}" for name, (method, path, *_) in client.operations.items()} == SUPPORTED
    assert set(Generated(anonymous, "/openapi.json").operations) > {*SUPPORTED, "listTemplates"}


@pytest.mark.parametrize("path", ["/openapi-m1.json", "/openapi.json"])
def test_a_document_stands_alone(anonymous, path):
    response = anonymous.get(path)
    schemas = response.json()["components"]["schemas"]
    assert set(re.findall(r'"\$ref":"#/components/schemas/([^"]+)"', response.text)) == set(schemas)
    assert "HTTPValidationError" not in schemas
    for schema in schemas.values():
        Draft202012Validator.check_schema(schema)
    for _, template, _, operation in Generated(anonymous, path).operations.values():
        declared = {each["name"] for each in operation.get("parameters", []) if each["in"] == "path"}
        assert declared == set(re.findall(r"{(\w+)}", template))


def test_a_generated_client_drives_all_14_operations(client):
    def finish(accepted):
        def read():
            return client("getOperation", **accepted)

        assert until(lambda: read()["completed_at"])
        assert read()["state"] == "succeeded"

    accepted = client("createSandbox", {"template": "seed:latest", "runtime": "fc", "metadata": {"n": 1}})
    finish(accepted)
    box = {"sandbox_id": accepted["sandbox_id"]}
    assert client("listSandboxes")["data"] == [client("getSandbox", **box)]

    command = client("createCommand", {"command": ["sh", "-c", "echo once; exec sleep 600"]}, **box)
    headers = SSE | bearer(command["attach"]["token"])
    dropped = client.send("streamSessionEvents", None, headers, session_id=command["session_id"])
    before = read_until(events(dropped), b"once\n")
    dropped.close()
    headers |= {"Last-Event-ID": str(before[-1]["_id"])}
    resumed = client.send("streamSessionEvents", None, headers, session_id=command["session_id"])
    assert resumed.status_code == 200
    frames = events(resumed)
    assert [next(frames)["type"], next(frames)["type"]] == ["attached", "process_started"]
    process = box | {"process_id": command["process_id"]}
    assert client("listProcesses", **box)["data"] == [client("getProcess", **process)]
    assert client("signalProcess", {"signal": 18}, **process) == {"ok": True}
    assert client("killProcess", **process) == {"ok": True}
    after = list(frames)
    assert output(before + after) == b"once\n"
    assert [frame["type"] for frame in after] == ["process_exited", "closed"]
    assert after[0]["status"] == client("getProcess", **process)["exit_status"] == "signaled"

    for verb, state in (
        ("pause", "paused"),
        ("wake", "running"),
        ("suspend", "suspended"),
        ("wake", "running"),
    ):
        finish(client(f"{verb}Sandbox", **box))
        assert client("getSandbox", **box)["state"] == state
    same = key()
    finish(client("deleteSandbox", headers=same, **box))
    assert client.called == set(SUPPORTED)

    for code, error in {
        "invalid_request": client("getSandbox", status=400, sandbox_id="x"),
        "unauthorized": client("listSandboxes", headers=bearer("wrong"), status=401),
        "not_found": client("getSandbox", status=404, **box),
        "idempotency_conflict": client("deleteSandbox", None, same, 409, sandbox_id=unknown("sbx_")),
    }.items():
        assert error["code"] == code
        assert error["request_id"]
    client("streamSessionEvents", None, headers, 404, session_id=unknown("proc_"))


def test_the_other_replies_match_the_whole_document(server):
    client = Generated(server.operator, "/openapi.json")
    accepted = client("createSandbox", {"template": "no-such-template"}, {"Prefer": "wait=60"})
    client("getSandbox", sandbox_id=accepted["sandbox_id"])
    client("listOperationEvents", operation_id=accepted["operation_id"])
    client("listTemplates")
    client("getSignIn")
    org = {"org_id": client("listOrganizations")[0]["id"]}
    client("listUsers", **org)
    client("createApiKey", {"name": "documented", "allowed_surfaces": ["native"]}, **org)
    client("listApiKeys", **org)
