"""The steps of SPACE's own first example, with urllib and no retry."""

import base64
import json
import re
import uuid
from urllib.request import Request, urlopen

from harness.waiting import until

ABORTING = {"failed", "canceled", "expired", "deleted", "deleting", "stopped", "paused", "suspended"}


def test_the_reference_clients_steps_pass_unchanged(server):
    token = server.home.tenant_key.read_text().strip()

    def call(method, path, body=None, step=None, seconds=30):
        headers = {"Authorization": f"Bearer {token}", "Accept": "application/json"}
        if body is not None:
            headers["Content-Type"] = "application/json"
        if step:
            headers["Idempotency-Key"] = f"first-sandbox-{step}-{uuid.uuid4().hex}"
        request = Request(server.api_url + path, body and json.dumps(body).encode(), headers, method=method)
        with urlopen(request, timeout=seconds) as response:
            assert response.url == request.full_url
            reply = json.load(response)
        assert isinstance(reply, dict)
        return reply

    def poll(path, goal):
        def reached():
            state = call("GET", path)["state"]
            assert state and isinstance(state, str) and state not in ABORTING
            return state == goal

        until(reached)

    def operation_path(accepted):
        assert re.fullmatch("op_[A-Za-z0-9_-]+", accepted["operation_id"])
        return f"/v1/operations/{accepted['operation_id']}"

    created = call("POST", "/v1/sandboxes", {"template": "seed:latest", "runtime": "fc"}, "create")
    assert re.fullmatch("sbx_[A-Za-z0-9_-]+", created["sandbox_id"])
    sandbox = f"/v1/sandboxes/{created['sandbox_id']}"
    poll(operation_path(created), "succeeded")
    poll(sandbox, "running")
    assert isinstance(call("GET", f"{sandbox}/processes?limit=1", seconds=180)["data"], list)

    body = {"command": ["sh", "-c", r"printf 'Hello from SPACE\n'"], "timeout": "30s"}
    command = call("POST", f"{sandbox}/commands", body, "command")
    assert all(re.fullmatch("proc_[A-Za-z0-9_-]+", command[name]) for name in ("session_id", "process_id"))
    attach = command["attach"]
    assert attach["events_url"] == f"/v1/sessions/{command['session_id']}/events"
    headers = {"Authorization": f"Bearer {attach['token']}", "Accept": "text/event-stream"}
    with urlopen(Request(server.data_plane_url + attach["events_url"], None, headers), timeout=45) as stream:
        text = stream.read().decode()
    assert text.endswith("\n\n")
    frames = [json.loads(line[5:]) for line in text.split("\n") if line.startswith("data:")]
    assert not {"error", "resync_required"} & {frame["type"] for frame in frames}
    chunks = (base64.b64decode(f["data_base64"], validate=True) for f in frames if f["type"] == "stdout")
    assert b"".join(chunks) == b"Hello from SPACE\n"
    (exited,) = (frame for frame in frames if frame["type"] == "process_exited")
    assert (type(exited["exit_code"]), exited["exit_code"], exited["output_truncated"]) == (int, 0, False)

    for path in ("/v1/sandboxes?limit=10", operation_path(created), sandbox, f"{sandbox}/processes?limit=10"):
        call("GET", path)
    poll(operation_path(call("DELETE", sandbox, step="delete")), "succeeded")
