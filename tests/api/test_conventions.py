"""What holds on every route: prefixes, ids, actions, bodies, request ids and the error envelope."""

import json

import pytest
from harness.api import key
from harness.contract import failed_box, is_id, post_sandbox, refused, unknown

from spacebox.model import limits

JSON = {"Content-Type": "application/json"}
BODY_LIMIT = 2 * 1024 * 1024


def post_raw(api, content, headers=JSON):
    return api.post("/v1/sandboxes", content=content, headers=key() | headers)


def test_probes_need_no_token_on_either_origin(server, anonymous):
    for origin in (server.api_url, server.data_plane_url):
        for path in ("/healthz", "/readyz"):
            response = anonymous.get(origin + path)
            assert (response.status_code, response.text) == (200, "ok")


def test_the_api_is_also_under_api_v1(api, anonymous):
    box = failed_box(api)
    assert api.get(f"/api{box.path}").json() == box.read()
    refused(anonymous.get(f"/api{box.path}"), 401, "unauthorized")


def test_the_data_plane_origin_serves_no_management_route(server, api):
    for path in ("/v1/sandboxes", "/api/v1/sandboxes", "/auth/v1/config", "/admin/api/v1/orgs"):
        assert api.get(server.data_plane_url + path).status_code == 404


def test_head_answers_like_get_without_the_body(api):
    for path in ("/v1/sandboxes", "/v1/templates/seed", "/healthz", f"/v1/sandboxes/{unknown('sbx_')}"):
        head, get = api.head(path), api.get(path)
        assert (head.status_code, head.content) == (get.status_code, b"")
        assert head.headers["content-length"] == get.headers["content-length"]


def test_a_request_id_is_echoed_if_well_formed_and_minted_otherwise(api):
    def answer(headers):
        return api.get("/v1/sandboxes", headers=headers).headers["x-request-id"]

    assert answer({"x-request-id": "trace-1", "x-correlation-id": "trace-2"}) == "trace-1"
    assert answer({"x-correlation-id": "trace-2"}) == "trace-2"
    for headers in ({}, {"x-request-id": "a b"}, {"x-request-id": "a" * 1000}):
        assert is_id("req_", answer(headers))
    assert api.get("/v1/nothing", headers={"x-request-id": "trace-3"}).json()["request_id"] == "trace-3"


def test_an_unknown_route_is_401_without_a_token_and_404_with_one(api, anonymous):
    for path in ("/v1/nothing", "/v1/sandboxes/", "/v1", "/api/v1", "/api/v1/nothing"):
        refused(anonymous.get(path), 401, "unauthorized")
        refused(api.get(path), 404, "not_found")


def test_a_wrong_method_is_405_and_names_the_right_ones(api):
    for method, path, allowed in (
        ("PUT", "/v1/sandboxes", "GET, HEAD, POST"),
        ("PUT", f"/api/v1/sandboxes/{unknown('sbx_')}", "DELETE, GET, HEAD, PATCH, POST"),
        ("DELETE", f"/v1/operations/{unknown('op_')}", "GET, HEAD"),
        ("GET", f"/v1/sandboxes/{unknown('sbx_')}/commands", "POST"),
    ):
        response = api.request(method, path)
        refused(response, 405)
        assert response.headers["allow"] == allowed


def test_a_malformed_id_is_400_and_an_unknown_one_404(api):
    for method, path, prefix in (
        ("GET", "/v1/sandboxes/{}", "sbx_"),
        ("DELETE", "/v1/sandboxes/{}", "sbx_"),
        ("POST", "/v1/sandboxes/{}:pause", "sbx_"),
        ("POST", "/v1/sandboxes/{}:suspend", "sbx_"),
        ("POST", "/v1/sandboxes/{}:wake", "sbx_"),
        ("POST", "/v1/sandboxes/{}/commands", "sbx_"),
        ("GET", "/v1/sandboxes/{}/processes", "sbx_"),
        ("GET", "/v1/sandboxes/{}/processes/p", "sbx_"),
        ("POST", "/v1/sandboxes/{}/processes/p:kill", "sbx_"),
        ("POST", "/v1/sandboxes/{}/processes/p:signal", "sbx_"),
        ("GET", "/v1/operations/{}", "op_"),
        ("GET", "/v1/operations/{}/events", "op_"),
    ):
        body = {"command": ["true"], "signal": 10}
        for bad in ("x", unknown(), unknown("snap_"), unknown(prefix) + "0", unknown(prefix) + "%0A", "%00"):
            refused(api.request(method, path.format(bad), json=body, headers=key()), 400)
        response = api.request(method, path.format(unknown(prefix)), json=body, headers=key())
        refused(response, 404, "not_found")


def test_a_missing_or_unknown_verb_is_400(api):
    box = failed_box(api)
    for suffix in ("", ":", ":explode", ":delete", ":PAUSE", ":pause%0A", ":pause:wake"):
        refused(api.post(box.path + suffix, headers=key()), 400)
    for suffix in ("", ":", ":delete"):
        refused(api.post(f"{box.path}/processes/p{suffix}"), 400)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"{",
        b'{"template":"seed"} x',
        b'{"template":"\xff"}',
        b'{"template":"seed","name":"\\ud800"}',
        b'{"template":"seed","x":NaN}',
        b"[" * 100_000,
        b'{"template":"seed","resources":{"vcpu":' + b"9" * 5000 + b"}}",
    ],
    ids=lambda content: repr(content[:40]),
)
def test_bad_json_is_400(api, content):
    refused(post_raw(api, content), 400)


def test_json_of_the_wrong_shape_is_422(api):
    for body in (None, [], "seed", {}, {"template": None}, {"template": 1}):
        refused(post_raw(api, json.dumps(body)), 422)
    for fields in (
        {"runtime": "docker"},
        {"name": 1},
        {"env": {"A": 1}},
        {"metadata": {"a": 1.5}},
        {"metadata": {"a": None}},
        {"metadata": {"a": []}},
        {"resources": {"vcpu": "1"}},
        {"resources": {"vcpu": True}},
        {"resources": {"memory_mib": "1GiB"}},
        {"idle_timeout": 60},
        {"idle_timeout": "1m", "idle_action": "pause"},
    ):
        refused(post_sandbox(api, **fields), 422)


def test_a_body_must_say_that_it_is_json(api):
    body = b'{"template":"no-such-template"}'
    for headers in ({}, {"Content-Type": "text/plain"}):
        refused(post_raw(api, body, headers), 415)
    for kind in ("application/json; charset=utf-8", "Application/JSON"):
        assert post_raw(api, body, {"Content-Type": kind}).status_code == 202


def test_a_body_may_have_2_mib(api):
    body = b'{"template":"no-such-template"}'.ljust(BODY_LIMIT)
    assert post_raw(api, body).status_code == 202
    refused(post_raw(api, body + b" "), 413)
    refused(post_raw(api, iter([body, b" "])), 413)


def test_unknown_request_fields_are_ignored(api):
    assert failed_box(api, colour="red", resources={"gpus": 1}).read()["resources"]["vcpu"] is None


def test_an_error_does_not_repeat_a_secret(api):
    for env in ({"KEY": ["hunter2"]}, {"KEY": "hunter2\0"}, {"KEY": "hunter2" * 2000}):
        response = post_sandbox(api, env=env)
        assert response.is_client_error
        assert "hunter2" not in response.text


def test_what_space_has_and_spacebox_lacks_is_refused(api):
    path = failed_box(api).path
    for tail in ("recovery-commands", "process-execution"):
        for method in ("GET", "POST"):
            refused(api.request(method, f"{path}/{tail}", headers=key()), 404, "not_found")
    for other in ("/llms.txt", "/openapi-full.json"):
        refused(api.get(other), 404, "not_found")


def test_json_may_be_nested_as_deep_as_the_docs_say(api):
    def refusal(depth):
        return post_raw(api, "[" * depth + "]" * depth).text

    assert ["recursion limit" in refusal(limits.JSON_DEPTH + more) for more in (0, 1)] == [False, True]
