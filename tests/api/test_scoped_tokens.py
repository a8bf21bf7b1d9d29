"""A scoped token opens what it names, in one sandbox, and nothing else."""

import re

import pytest
from harness.api import Box, key
from harness.waiting import until

ANY_ID = "00000000-0000-7000-8000-000000000000"
SESSIONS = {"listSessions", "getSession", "renewSession", "revokeSession"}
OPEN_TO = {
    "commands": {
        *("createCommand", "createProcessSession", "createTerminalSession", "listProcesses", "getProcess"),
        *("streamProcessEvents", "killProcess", "signalProcess"),
        *("runCode", "createCodeContext", "listCodeContexts", "restartCodeContext", "deleteCodeContext"),
    },
    "files": {
        *("statFile", "listFiles", "readFile", "writeFile", "writeFiles", "makeDirectory", "removePath"),
        *(
            "renamePath",
            "enableFileChanges",
            "disableFileChanges",
            "listModifiedFiles",
            "createFileWatchSession",
        ),
        *("uploadFile", "downloadFile", "uploadDirectory", "downloadDirectory", "getDiff"),
    },
    "ports": {"listPorts", "createPreviewLink", "createPortSession"},
}


def mint(box, *abilities, **more):
    response = box.api.post(f"{box.path}/tokens", json={"abilities": abilities, **more})
    assert response.status_code == 201, response.text
    return response.json()


def admitted(client, document, sandbox_id):
    """Of all operations, those that are not forbidden."""
    found = set()
    for path, methods in document["paths"].items():
        filled = re.sub(r"\{\w+\}", ANY_ID, path.replace("{sandbox_id}", sandbox_id).replace("{port}", "1"))
        for method, operation in methods.items() if not path.startswith("/sessions") else ():
            if method != "servers" and operation.get("security") != []:
                response = client.request(
                    method, ("" if "servers" in methods else "/v1") + filled, json={}, headers=key()
                )
                found |= set() if response.status_code == 403 else {operation["operationId"]}
    return found


def test_each_ability_opens_its_own_routes_and_no_other(server, api):
    box, other, document = api.create(), api.create(), api.get("/openapi.json").json()
    for ability, operations in OPEN_TO.items():
        with server.client(mint(box, ability)["token"]) as scoped:
            assert admitted(scoped, document, box.id) == operations | SESSIONS
            assert admitted(scoped, document, other.id) == set()
    assert box.state == "running"


@pytest.mark.slow
def test_a_token_works_until_it_expires_or_it_or_its_maker_is_revoked(server, tenant):
    box = tenant.api.create()
    brief, revoked, lasting = (mint(box, "commands", "ports", expires_in=time) for time in ("4s", "1h", "1h"))
    watch = box.session("file-watch", path=".")
    with server.client(brief["token"]) as scoped:
        held = Box(scoped, box.id)
        assert held.command("true")["attach"]["expires_at"] == brief["expires_at"]
        assert scoped.post(f"{box.path}/ports/1/links").json()["expires_at"][:19] == brief["expires_at"][:19]
        until(lambda: held.post_command("true").status_code == 401)
    with server.client(revoked["token"]) as scoped:
        assert Box(scoped, box.id).sh("echo in") == "in"
        assert scoped.post(f"{box.path}/sessions/{watch['id']}:renew").status_code == 404
        assert "file_watch" not in {
            each["kind"] for each in scoped.get(f"{box.path}/sessions").json()["data"]
        }
        box.api.post(f"{box.path}/ports/2/close", headers=key())
        assert scoped.post(f"{box.path}/ports/2/links").status_code == 403
        held = Box(scoped, box.id)
        pending = held.command("true")
        with held.attach(held.command("sleep 1000")) as frames:
            assert box.api.delete(f"{box.path}/tokens/{revoked['id']}").status_code == 204
            assert list(frames)[-1]["reason"] == "revoked"
        with held.attach_raw(pending) as response:
            assert response.status_code == 401
        assert scoped.get(f"{box.path}/processes").status_code == 401
    assert [each["id"] for each in box.api.get(f"{box.path}/tokens").json()["data"]] == [lasting["id"]]
    assert server.api.post(f"{box.path}/tokens", json={"abilities": ["files"]}).status_code == 404
    assert (
        box.api.post(f"{box.path}/tokens", json={"abilities": ["files"], "expires_in": "25h"}).status_code
        == 400
    )

    fields = {"name": "second", "allowed_surfaces": ["native"], "user_id": tenant.admin["id"]}
    second = server.operator.post(f"{tenant.path}/api-keys", json=fields).json()
    with (
        server.client(second["secret"]) as maker,
        server.client(mint(Box(maker, box.id), "commands")["token"]) as scoped,
    ):
        assert scoped.get(f"{box.path}/processes").status_code == 200
        server.operator.delete(f"{tenant.path}/api-keys/{second['api_key']['id']}").raise_for_status()
        assert scoped.get(f"{box.path}/processes").status_code == 401
