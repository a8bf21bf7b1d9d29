"""Who the API lets do what. It uses keys and an organization of its own, and touches no others."""

import secrets
import uuid
from collections.abc import Iterable

from spacebox.client.api import Client, Json
from spacebox.client.link import new_key
from spacebox.client.sync import Sandbox
from spacebox.verify.checks import eventually, require
from spacebox.verify.stage import Stage, needing

_ORGS, _LIST = "/admin/api/v1/orgs", "/v1/sandboxes?limit=1"
_COMMAND = {"command": ["true"]}

Call = tuple[str, str, str, str, Json | None]
"""What it is, the token, the method, the path and the body."""


def _key(stage: Stage, org_id: str | None = None, **more: object) -> tuple[str, str]:
    """Its path and secret."""
    with needing("the key of an organization's admin"):
        path = f"{_ORGS}/{org_id or stage.client.call('GET', _ORGS)[0]['id']}/api-keys"
        made = stage.client.call(
            "POST", path, {"name": f"verify-{stage.tag}", "allowed_surfaces": ["native"], **more}
        )
    stage.undo(path := f"{path}/{made['api_key']['id']}")
    require(stage.status(made["secret"], "GET", _LIST) == 200, "a new key does not work")
    return path, made["secret"]


def _stranger(stage: Stage) -> tuple[str, str]:
    """Another organization's key and login."""
    with needing("the operator's key"):
        org_id = stage.client.call("POST", _ORGS, {"name": f"verify-{stage.tag}"})["id"]
    stage.undo(f"{_ORGS}/{org_id}")
    login = {"email": f"verify-{stage.tag}@local", "password": secrets.token_hex(16)}
    user = stage.client.call("POST", f"{_ORGS}/{org_id}/users", login | {"role": "organization_admin"})
    return _key(stage, org_id, user_id=user["id"])[1], stage.client.call("POST", "/auth/v1/sessions", login)[
        "token"
    ]


def _session(stage: Stage, box: Sandbox, *command: str) -> tuple[str, str]:
    """Its path and token. The command starts with the first attach."""
    made = stage.client.call(
        "POST", f"/v1/sandboxes/{box.id}/commands", {"command": command or ["true"]}, headers=new_key()
    )
    return made["attach"]["events_url"], made["attach"]["token"]


def _refused(stage: Stage, calls: Iterable[Call], statuses: Iterable[int] = (400, 401, 403, 404)) -> str:
    answers = [(what, stage.status(*call)) for what, *call in calls]  # type: ignore[arg-type]
    wrong = [f"{what} got {status}" for what, status in answers if status not in statuses]
    require(not wrong, "; ".join(wrong))
    return f"all {len(answers)} were refused"


def revoked_key(stage: Stage) -> str:
    """A revoked key ends at once, and so do the tokens that it has made."""
    (path, secret), box = _key(stage), stage.box
    with Client(**vars(stage.client.link.server) | {"token": secret}) as holder:
        token = holder.sandbox(box.id).token("commands")
    stage.client.call("DELETE", path)
    calls: list[Call] = [
        ("the key", secret, "GET", _LIST, None),
        ("its token", token, "GET", f"/v1/sandboxes/{box.id}/processes", None),
    ]
    return _refused(stage, calls, [401])


def rotated_key(stage: Stage) -> str:
    """A rotated key works during the overlap, and not after it."""
    for overlap, wanted in (("10m", 200), ("0s", 401)):
        path, old = _key(stage)
        made = stage.client.call("POST", f"{path}:rotate", {"overlap": overlap})
        stage.undo(f"{path.rpartition('/')[0]}/{made['api_key']['id']}")
        require(stage.status(made["secret"], "GET", _LIST) == 200, "the successor does not work")
        require(
            (status := stage.status(old, "GET", _LIST)) == wanted,
            f"with an overlap of {overlap} the old key got {status}",
        )
    return "the old one ended with its overlap"


def expired_key(stage: Stage) -> str:
    """A key ends when it expires."""
    secret = _key(stage, expires_in=f"{(seconds := 2 + round(stage.patience))}s")[1]
    require(eventually(lambda: stage.status(secret, "GET", _LIST) == 401, seconds + 2), "it still works")
    return f"it ended after {seconds} s"


def misplaced_tokens(stage: Stage) -> str:
    """No kind of token opens what is another kind's."""
    box, base, (key, login) = stage.box, f"/v1/sandboxes/{stage.box.id}", _stranger(stage)
    (attach, attachment), scoped = _session(stage, box), box.token("commands")
    link = box.ports.link(8123).rpartition("=")[2]
    tokens = {
        "a key": stage.client.link.server.token,
        "a login": login,
        "a scoped token": scoped,
        "a link's token": link,
        "no token": "",
    }
    calls: list[Call] = [
        (f"{kind} on an attach", token, "GET", attach, None) for kind, token in tokens.items()
    ]
    others = {
        "an attachment token": attachment,
        "a scoped token": scoped,
        "a link's token": link,
        "no token": "",
    }
    calls += [(f"{kind} on the list", token, "GET", _LIST, None) for kind, token in others.items()]
    calls += [
        (
            "a scoped token on another sandbox",
            scoped,
            "POST",
            f"/v1/sandboxes/{stage.neighbour.id}/commands",
            _COMMAND,
        ),
        ("a token for commands on files", scoped, "POST", f"{base}/files:stat", {"path": "/"}),
        ("a scoped token on tokens", scoped, "POST", f"{base}/tokens", {"abilities": ["files"]}),
        ("a key in a login's place", key, "GET", "/auth/v1/me", None),
        ("a tenant's key on the operator's route", key, "GET", "/admin/api/v1/workers", None),
        ("a tenant's login on the operator's route", login, "GET", "/admin/api/v1/keyring", None),
    ]
    return _refused(stage, calls)


def _uses(token: str, box: Sandbox) -> list[Call]:
    base = f"/v1/sandboxes/{box.id}"
    return [
        ("a read", token, "GET", base, None),
        ("a command", token, "POST", f"{base}/commands", _COMMAND),
        ("a file's status", token, "POST", f"{base}/files:stat", {"path": "/"}),
        ("a wake", token, "POST", f"{base}:wake", None),
        ("a new token", token, "POST", f"{base}/tokens", {"abilities": ["files"]}),
    ]


def foreign_ids(stage: Stage) -> str:
    """To another organization, a sandbox, an operation, a snapshot and a secret do not exist."""
    key, box = _stranger(stage)[0], stage.create()
    body = {
        "request_id": str(uuid.uuid4()),
        "provider": "local",
        "name": f"VERIFY_{stage.tag}",
        "value": stage.tag,
    }
    secret = stage.client.call("POST", "/v1/credential-references", body)["credential_reference_id"]
    stage.undo(secret := f"/v1/credential-references/{secret}")
    stage.undo(snapshot := f"/v1/snapshots/{box.checkpoint().id}")
    operation = stage.client.call("GET", f"/v1/operations?sandbox_id={box.id}")["data"][0]["id"]
    reads = {
        "the secret": secret,
        "the snapshot": snapshot,
        "the operation": f"/v1/operations/{operation}",
        "the egress log": f"/v1/sandboxes/{box.id}/egress-events",
    }
    calls: list[Call] = [(what, key, "GET", path, None) for what, path in reads.items()]
    return _refused(stage, calls + _uses(key, box), [404])


def deleted_ids(stage: Stage) -> str:
    """A deleted sandbox's id and tokens open nothing."""
    box = stage.create()
    (attach, attachment), scoped = _session(stage, box), box.token("commands")
    box.delete()
    calls: list[Call] = [
        ("its attach", attachment, "GET", attach, None),
        ("its token", scoped, "GET", f"/v1/sandboxes/{box.id}/processes", None),
    ]
    return _refused(stage, calls + _uses(stage.client.link.server.token, box), [401, 404])


def attach_urls(stage: Stage) -> str:
    """A malformed attach is refused, and starts nothing."""
    path, token = _session(stage, stage.box, "touch", mark := f"/tmp/attached-{stage.tag}")
    other, others = _session(stage, stage.box)
    wrong = {
        "a token in the query": ("", f"{path}?token={token}"),
        "another session's token": (others, path),
        "a way through another session": (others, f"{other}/../..{path.removeprefix('/v1/sessions')}"),
        "an encoded one": (others, f"{other}/%2e%2e/%2e%2e{path.removeprefix('/v1/sessions')}"),
        "a token that is cut short": (token[:-1], path),
        "an id that is cut short": (token, path[:-8] + "/events"),
        "a NUL": (token, path.replace("/events", "%00/events")),
        "a long id": (token, f"/v1/sessions/{'a' * 5000}/events"),
    }
    said = _refused(stage, ((what, given, "GET", url, None) for what, (given, url) in wrong.items()))
    require(not stage.box.files.exists(mark), "the command has run")
    require(stage.status(token, "GET", path) == 200, "the right attach is refused too")
    return said


TRIALS = (revoked_key, rotated_key, expired_key, misplaced_tokens, foreign_ids, deleted_ids, attach_urls)
