"""The console's login and headers, without a browser."""

import httpx
from harness.api import bearer
from harness.contract import refused
from harness.server import PASSWORD


def test_neither_half_of_a_login_opens_anything_alone(server):
    with httpx.Client(base_url=server.api_url) as browser:
        reply = browser.post(
            "/auth/v1/sessions", json={"email": "root@local", "password": PASSWORD, "cookie": True}
        )
        assert "token" not in reply.json()
        assert "HttpOnly" in reply.headers["set-cookie"] and "SameSite=strict" in reply.headers["set-cookie"]
        own, (cookie,) = {"X-Space-CSRF": reply.json()["csrf_token"]}, browser.cookies.values()
        assert browser.get("/auth/v1/me", headers=own).json()["user"]["operator"]
        for headers in ({}, {"X-Space-CSRF": "0" * 32}, bearer(cookie)):
            refused(browser.get("/v1/sandboxes", headers=headers), 401, "unauthorized")
        refused(httpx.get(f"{server.api_url}/v1/sandboxes", headers=own), 401, "unauthorized")
        refused(
            browser.post("/v1/sandboxes", headers=own | {"Origin": "http://127.0.0.1:3000"}), 403, "forbidden"
        )
        assert browser.delete("/auth/v1/session", headers=own).status_code == 204
        assert not browser.cookies
    with server.client(cookie + own["X-Space-CSRF"]) as whole:
        refused(whole.get("/auth/v1/me"), 401, "unauthorized")


def test_it_is_served_with_a_strict_policy_and_only_its_own_files(server):
    with httpx.Client(base_url=server.api_url, follow_redirects=True) as browser:
        policy = (page := browser.get("/")).headers["content-security-policy"]
        assert policy.startswith("default-src 'none'; script-src 'self';") and "unsafe" not in policy
        assert browser.get("/console/sandboxes/any").text == page.text
        assert browser.get("/console/", headers={"If-None-Match": page.headers["etag"]}).status_code == 304
        assert len(browser.get("/console/static/xterm.js").content) > 100_000
        for path in (
            "/console/static/..%2fserving.py",
            "/console/static/",
            f"{server.data_plane_url}/console/",
        ):
            assert browser.get(path).status_code == 404
