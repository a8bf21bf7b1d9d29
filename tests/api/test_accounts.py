"""Logins, service keys, users and organizations."""

import re
import stat
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from harness.api import SSE, bearer, key
from harness.contract import expire, moment, refused, unknown
from harness.server import PASSWORD

ORGS = "/admin/api/v1/orgs"


def log_in(client, email="root@local", password=PASSWORD):
    return client.post("/auth/v1/sessions", json={"email": email, "password": password})


def session(client, *credentials):
    return bearer(log_in(client, *credentials).raise_for_status().json()["token"])


def add_key(tenant, **fields):
    body = {"name": "ci", "allowed_surfaces": ["native"], **fields}
    return tenant.api.post(f"{tenant.path}/api-keys", json=body)


def add_user(tenant, **fields):
    return tenant.api.post(f"{tenant.path}/users", json={"email": f"{uuid.uuid4().hex}@example", **fields})


def test_a_login_works_until_it_is_revoked_or_expires(server, anonymous):
    assert anonymous.get("/auth/v1/config").json()["password_login"] is True
    login = log_in(anonymous).json()
    assert re.fullmatch("[0-9a-f]{64}", login["token"])
    first, second = bearer(login.pop("token")), session(anonymous)
    assert anonymous.get("/auth/v1/me", headers=first).json() == login | {"substrate": "space"}
    assert (login["user"]["email"], login["user"]["role"]) == ("root@local", "organization_admin")
    assert anonymous.delete("/auth/v1/session", headers=first).status_code == 204
    refused(anonymous.get("/v1/sandboxes", headers=first), 401, "unauthorized")
    assert anonymous.get("/v1/sandboxes", headers=second).status_code == 200
    expire(server, "logins", "expires_at")
    refused(anonymous.get("/v1/sandboxes", headers=second), 401, "unauthorized")


def test_only_a_known_bearer_token_gets_in(api, anonymous):
    token = api.headers["authorization"].removeprefix("Bearer ")
    for value in ("Bearer", f"Basic {token}", token, f"Bearer {token[:-1]}", f"Bearer {token.upper()}"):
        for path in ("/v1/sandboxes", "/auth/v1/me", ORGS):
            refused(anonymous.get(path, headers={"Authorization": value}), 401, "unauthorized")
    assert anonymous.get("/v1/sandboxes", headers={"Authorization": f"bearer {token}"}).status_code == 200


def test_a_service_key_is_no_login(api):
    refused(api.get("/auth/v1/me"), 401, "unauthorized")
    refused(api.delete("/auth/v1/session"), 401, "unauthorized")


def test_a_keys_secret_is_shown_once_and_its_revocation_takes_effect_at_once(tenant, anonymous):
    response = add_key(tenant)
    assert (response.status_code, response.headers["cache-control"]) == (201, "no-store")
    made, secret = response.json()["api_key"], response.json()["secret"]
    assert re.fullmatch("[0-9a-f]{64}", secret)
    assert set(made) == {
        *("id", "org_id", "name", "created_by", "created_by_email", "allowed_surfaces"),
        *("last_used_at", "revoked_at", "created_at", "updated_at", "expires_at", "successor_id"),
    }
    assert (made["created_by"], made["created_by_email"]) == (tenant.admin["id"], tenant.admin["email"])
    keys = f"{tenant.path}/api-keys"
    assert tenant.api.get(keys).json()[0] == made
    assert anonymous.get("/v1/sandboxes", headers=bearer(secret)).status_code == 200
    assert moment(tenant.api.get(keys).json()[0]["last_used_at"])
    assert [tenant.api.delete(f"{keys}/{made['id']}").status_code for _ in range(2)] == [204, 204]
    refused(anonymous.get("/v1/sandboxes", headers=bearer(secret)), 401, "unauthorized")
    assert [each["name"] for each in tenant.api.get(keys).json()] == ["first"]
    assert moment(tenant.api.get(keys, params={"include_revoked": "true"}).json()[0]["revoked_at"])


def test_a_bad_key_request_is_refused(server, tenant):
    for fields in ({"name": ""}, {"name": "é" * 129}, {"allowed_surfaces": []}, {"user_id": "x"}):
        refused(add_key(tenant, **fields), 400)
    refused(add_key(tenant, allowed_surfaces=["native", "native"]), 400)
    refused(add_key(tenant, allowed_surfaces=["web"]), 422)
    refused(add_key(tenant, operator=True), 422)
    refused(add_key(tenant, user_id=unknown()), 404, "not_found")
    assert add_key(tenant, name="é" * 128).status_code == 201
    without_user = {"name": "ci", "allowed_surfaces": ["native"]}
    refused(server.operator.post(f"{tenant.path}/api-keys", json=without_user), 400)


def test_a_key_without_the_native_surface_is_401(tenant, anonymous):
    secret = add_key(tenant, allowed_surfaces=["ecw"]).json()["secret"]
    refused(anonymous.get("/v1/sandboxes", headers=bearer(secret)), 401, "unauthorized")


def test_a_member_shares_the_sandboxes_and_manages_nothing(tenant, anonymous):
    operation = tenant.api.try_create(template="no-such-template")
    user = add_user(tenant).json()
    member = bearer(add_key(tenant, user_id=user["id"]).json()["secret"])
    for path in (f"/v1/sandboxes/{operation['target_id']}", f"/v1/operations/{operation['id']}"):
        assert anonymous.get(path, headers=member).status_code == 200
    path, promotion = f"{tenant.path}/users/{user['id']}", {"role": "organization_admin"}
    refused(anonymous.get(f"{tenant.path}/api-keys", headers=member), 403, "forbidden")
    refused(anonymous.patch(path, json=promotion, headers=member), 403, "forbidden")
    tenant.api.patch(path, json=promotion).raise_for_status()
    assert anonymous.get(f"{tenant.path}/api-keys", headers=member).status_code == 200
    assert tenant.api.delete(path).status_code == 204
    refused(anonymous.get("/v1/sandboxes", headers=member), 401, "unauthorized")


def test_a_new_password_ends_the_users_logins(tenant, anonymous):
    refused(add_user(tenant, password="short"), 400)
    user = add_user(tenant, password="the first one").json()
    refused(add_user(tenant, email=user["email"].upper()), 409, "conflict")
    old = session(anonymous, user["email"].upper(), "the first one")
    tenant.api.patch(f"{tenant.path}/users/{user['id']}", json={"password": "another one"}).raise_for_status()
    refused(anonymous.get("/auth/v1/me", headers=old), 401, "unauthorized")
    assert log_in(anonymous, user["email"], "another one").json()["user"] == user


def test_the_first_tenant_key_has_no_way_to_the_operators_powers(api, tenant):
    (own,) = api.get(ORGS).json()
    path = f"{ORGS}/{own['id']}"
    (root,) = (user for user in api.get(f"{path}/users").json() if user["operator"])
    (operator_key,) = (each for each in api.get(f"{path}/api-keys").json() if each["name"] == "operator.key")
    made = api.post(f"{path}/api-keys", json={"name": "n", "allowed_surfaces": ["native"]}).json()
    for response in (
        api.post(ORGS, json={"name": "mine"}),
        api.post(ORGS, json={"name": "mine"}, headers=bearer(made["secret"])),
        api.post("/admin/api/v1/sandboxes:suspend"),
        api.patch(f"{path}/users/{root['id']}", json={"password": "now it is mine"}),
        api.delete(f"{path}/users/{root['id']}"),
        api.delete(f"{path}/api-keys/{operator_key['id']}"),
        api.delete(path),
    ):
        refused(response, 403, "forbidden")
    refused(api.get(tenant.path), 404, "not_found")


def test_an_organization_with_sandboxes_cannot_be_deleted(server, tenant):
    tenant.api.try_create(template="no-such-template")
    refused(server.operator.delete(tenant.path), 412, "failed_precondition")


def test_another_organizations_ids_are_404_like_unknown_ones(api, box, tenant):
    process, operation = box.start("sleep 600")["process_id"], box.attempt("wake")["id"]
    org = api.get(ORGS).json()[0]["id"]
    user, api_key = (api.get(f"{ORGS}/{org}/{kind}").json()[0]["id"] for kind in ("users", "api-keys"))
    on_sandbox = [("GET", ""), ("DELETE", ""), ("POST", "/commands"), ("GET", "/processes")]
    on_sandbox += [("POST", f":{verb}") for verb in ("pause", "suspend", "wake")]
    on_sandbox += [("GET", f"/processes/{process}{tail}") for tail in ("", "/events")]
    on_sandbox += [("POST", f"/processes/{process}:{verb}") for verb in ("kill", "signal")]
    for method, path, real in (
        *((method, "/v1/sandboxes/{}" + tail, box.id) for method, tail in on_sandbox),
        *(("GET", "/v1/operations/{}" + tail, operation) for tail in ("", "/events")),
        *(("GET", ORGS + "/{}" + tail, org) for tail in ("", "/users", "/api-keys")),
        ("DELETE", ORGS + "/{}", org),
        ("DELETE", tenant.path + "/users/{}", user),
        ("DELETE", tenant.path + "/api-keys/{}", api_key),
    ):
        body, headers = {"command": ["true"], "signal": 9}, SSE | {"x-request-id": "same"}
        foreign, absent = (
            tenant.api.request(method, path.format(each), json=body, headers=headers | key())
            for each in (real, unknown(real[:-36]))
        )
        refused(foreign, 404, "not_found")
        assert foreign.content == absent.content
    refused(add_key(tenant, user_id=user), 404, "not_found")
    assert tenant.api.get("/v1/sandboxes").json()["data"] == []
    assert len(api.get(f"{box.path}/processes").json()["data"]) == 1


def test_no_token_or_password_is_stored_or_logged(server, box, tenant, anonymous):
    secrets = [PASSWORD, log_in(anonymous).json()["token"], add_key(tenant).json()["secret"]]
    secrets += [path.read_text().strip() for path in (server.home.operator_key, server.home.tenant_key)]
    secrets.append(box.start("true")["attach"]["token"].removeprefix("dpt_"))
    kept = b"".join(path.read_bytes() for path in (*server.home.control.iterdir(), server.log))
    assert box.id.encode() in kept
    assert [secret for secret in secrets if secret.encode() in kept] == []


def test_the_first_start_makes_private_credentials_and_no_default_password(new_server):
    server = new_server(console_password=None).start()
    files = (server.home.operator_key, server.home.tenant_key, server.home.console_password)
    assert [stat.S_IMODE(path.stat().st_mode) for path in files] == [0o600] * 3
    password = server.home.console_password.read_text().strip()
    assert len(password) >= 20
    assert password not in server.log.read_text()
    assert log_in(server.api, password="password").status_code == 401
    login = session(server.api, "root@local", password)

    server.stop()
    server.home.tenant_key.unlink()
    old_key, server.api = server.api, None
    with closing(old_key):
        server.start()
        refused(old_key.get("/v1/sandboxes"), 401, "unauthorized")
    assert server.api.get("/v1/sandboxes").status_code == 200
    assert server.api.get("/auth/v1/me", headers=login).status_code == 200


def test_failed_logins_are_rationed_by_account_and_by_address(new_server):
    api = new_server().start().api
    for odd in ("\0", "a" * 2000):
        refused(log_in(api, odd), 400)
        refused(log_in(api, password=odd), 400)
    with ThreadPoolExecutor(16) as threads:
        guesses = list(threads.map(lambda n: log_in(api, password=f"guess {n}"), range(8)))
        assert sorted(each.status_code for each in guesses) == [401] * 5 + [429] * 3
        response = log_in(api)
        refused(response, 429, "rate_limited", retryable=True)
        assert 1 <= int(response.headers["retry-after"]) <= 60
        others = list(threads.map(lambda n: log_in(api, f"nobody{n}@local"), range(16)))
    assert sorted(each.status_code for each in others) == [401] * 15 + [429]
    (wrong,) = {each.text for each in guesses + others if each.status_code == 401}
    assert re.fullmatch('{"error":"[^"]+"}', wrong)
    assert api.get("/v1/sandboxes").status_code == 200
