"""The shapes that the HTTP API promises, as checks."""

import re
import sqlite3
import uuid
from contextlib import closing
from datetime import datetime

from harness.api import Box, key

_UUID7 = r"[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"


def is_id(prefix, text):
    return re.fullmatch(prefix + _UUID7, text) is not None


def unknown(prefix=""):
    """A well-formed id of nothing."""
    return f"{prefix}{uuid.uuid4()}"


def moment(text):
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z", text), text
    return datetime.fromisoformat(text)


def _details(response, error, status, code, retryable):
    assert (response.status_code, error["code"], error["retryable"]) == (status, code, retryable), error
    assert response.headers["content-type"] == "application/json"
    assert error["message"]
    assert retryable or "retry-after" not in response.headers
    pairs = error.get("details", [])
    assert all(list(pair) == ["key", "value"] and isinstance(pair["value"], str) for pair in pairs)
    return {pair["key"]: pair["value"] for pair in pairs}


def refused(response, status, code="invalid_request", retryable=False):
    """Checks the management API's envelope, and returns its details in order."""
    error = response.json()
    assert set(error) == {"code", "message", "request_id", "retryable", "details"}, response.text
    assert error["request_id"] == response.headers["x-request-id"] != ""
    return _details(response, error, status, code, retryable)


def session_refused(response, status, code="invalid_request", retryable=False):
    """The same for the data plane's envelope."""
    assert set(response.json()) == {"error"}, response.text
    error = response.json()["error"]
    assert set(error) - {"details"} == {"code", "message", "retryable"}
    assert error.get("details") != []
    return _details(response, error, status, code, retryable)


def post_sandbox(api, headers=None, **fields):
    return api.post("/v1/sandboxes", json={"template": "seed", **fields}, headers=headers or key())


def failed_box(api, **fields):
    """A sandbox that is listed and has operations, without the cost of a boot."""
    return Box(api, api.try_create(template="no-such-template", **fields)["target_id"])


def pages(api, path, **params):
    """Every page of a listing."""
    found = []
    while True:
        page = api.get(path, params=params).raise_for_status().json()
        assert set(page) == {"data", "next_cursor"}
        found.append(page["data"])
        if page["next_cursor"] is None:
            return found
        assert re.fullmatch(r"pc1_[A-Za-z0-9_-]+\.[A-Za-z0-9_-]+", page["next_cursor"])
        params["cursor"] = page["next_cursor"]


def expire(server, table, column):
    """Stands in for the passing of hours: puts every such deadline in the store into the past."""
    with closing(sqlite3.connect(server.home.database, timeout=30)) as db, db:
        db.execute(f"UPDATE {table} SET {column} = (SELECT min(created_at) FROM organizations)")
