"""Who reaches what through E2B's API, and what it refuses. Plain HTTP, with no SDK."""

import os
import signal
import uuid

import httpx
import pytest
from harness.api import Box, key
from harness.waiting import until

pytestmark = pytest.mark.e2b


def create(e2b, **fields):
    response = e2b.post("/sandboxes", json={"templateID": "seed", **fields})
    assert response.status_code == 201, response.text
    return response.json()


def native(server, made):
    return Box(server.api, f"sbx_{uuid.UUID(made['sandboxID'])}")


def reach(server, made, port, path, **headers):
    routing = {"E2b-Sandbox-Id": made["sandboxID"], "E2b-Sandbox-Port": str(port)}
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return httpx.get(server.data_plane_url + path, headers=routing | headers, timeout=60)


def test_an_id_opens_public_ports_and_neither_envd_nor_the_interpreter(server, e2b):
    made, other = create(e2b), create(e2b, network={"allowPublicTraffic": False})
    box = native(server, made)
    for port in (8000, 49999):
        box.start(["python3", "-m", "http.server", str(port)])
        until(lambda: reach(server, made, port, "/", X_Access_Token=made["envdAccessToken"]).is_success)  # noqa: B023

    def statuses(**headers):
        places = (8000, "/"), (49999, "/"), (49983, "/files?path=/etc/hostname"), (49900, "/")
        return [reach(server, made, *each, **headers).status_code for each in places]

    assert statuses() == statuses(X_Access_Token=other["envdAccessToken"]) == [200, 403, 401, 403]
    assert statuses(X_Access_Token=made["trafficAccessToken"]) == [200, 403, 401, 403]
    assert statuses(E2b_Traffic_Access_Token=made["trafficAccessToken"]) == [200, 403, 401, 403]
    traffic = {"E2b_Traffic_Access_Token": made["trafficAccessToken"]}
    assert [reach(server, made, 49999, "/contexts", **each).status_code for each in ({}, traffic)] == [
        403,
        404,
    ]
    assert statuses(X_Access_Token=made["envdAccessToken"]) == [200, 200, 200, 403]
    assert reach(server, other, 8000, "/").status_code == 403
    assert reach(server, made, 8000, "/").headers["content-security-policy"] == "sandbox"

    token = server.api.post(f"{box.path}/tokens", json={"abilities": ["ports"]}, headers=key()).json()[
        "token"
    ]
    assert reach(server, made, 49999, "/", X_Space_Token=token).status_code == 403
    server.api.post(
        f"{box.path}/ports/8000/open", json={"visibility": "private"}, headers=key()
    ).raise_for_status()
    assert reach(server, made, 8000, "/").status_code == 403


def test_either_api_sees_the_others_sandboxes_and_no_other_organization_does(server, e2b, tenant):
    made, own = create(e2b, timeout=100), server.api.create()
    name = own.id.removeprefix("sbx_").replace("-", "")
    assert [each["sandboxID"] for each in e2b.get("/v2/sandboxes").json()] == [name, made["sandboxID"]]
    assert (
        native(server, made).read()["deadline"] == e2b.get(f"/sandboxes/{made['sandboxID']}").json()["endAt"]
    )
    assert e2b.post(f"/sandboxes/{name}/connect", json={"timeout": 1}).status_code == 200
    assert own.read()["deadline"] is None

    fields = {"name": "second", "allowed_surfaces": ["ecw"], "user_id": tenant.admin["id"]}
    foreign = {"X-API-Key": server.operator.post(f"{tenant.path}/api-keys", json=fields).json()["secret"]}
    for method, path in (
        ("GET", ""),
        ("DELETE", ""),
        ("POST", "/connect"),
        ("POST", "/pause"),
        ("POST", "/fork"),
    ):
        assert e2b.request(method, f"/sandboxes/{name}{path}", headers=foreign).status_code == 404
    only_native = {"X-API-Key": tenant.api.headers["authorization"].split()[1]}
    assert e2b.get("/v2/sandboxes", headers=only_native).json()["code"] == 401


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"mcp": {}}, "mcp"),
        ({"iam": {"tokens": {"a": {}}}}, "iam"),
        ({"unheardOf": 1}, "unheardOf"),
        ({"network": {"egressProxy": {"address": "proxy.test:1080"}}}, "egressProxy"),
        ({"network": {"rules": {"a.test": [{"unheardOf": 1}]}}}, "unheardOf"),
        ({"network": {"httpsPorts": [8443]}}, "httpsPorts"),
        ({"network": {"denyOut": ["origin.test"]}}, "denyOut"),
        ({"network": {"maskRequestHost": "a\r\nb: c"}}, "Host"),
        (
            {"network": {"rules": {"a.test": [{"transform": {"headers": {"X": "${e2b.secrets.no}"}}}]}}},
            "'no'",
        ),
        ({"autoResume": {"enabled": True}, "autoPauseMemory": False}, "autoResume"),
        ({"timeout": -1}, "timeout"),
    ],
)
def test_a_field_that_is_not_honoured_is_a_400_that_names_it(e2b, fields, named):
    reply = e2b.post("/sandboxes", json={"templateID": "seed", **fields}).json()
    assert (reply["code"], named in reply["message"]) == (400, True), reply
    assert e2b.get("/v2/sandboxes").json() == []


def test_a_create_whose_client_has_given_up_leaves_no_sandbox(server, e2b):
    def listed():
        return server.api.get("/v1/sandboxes").json()["data"]

    os.kill(worker := server.pid("worker"), signal.SIGSTOP)
    try:
        with pytest.raises(httpx.ReadTimeout):
            e2b.post("/sandboxes", json={"templateID": "seed"}, timeout=httpx.Timeout(60, read=0.5))
        until(listed)
    finally:
        os.kill(worker, signal.SIGCONT)
    until(lambda: not listed())
