"""Writes policies, and tries them from inside a guest."""

import json
import uuid
from dataclasses import dataclass

from harness.facts import PATIENCE
from harness.waiting import until

PATIENT = f"""
import socket
socket.setdefaulttimeout({60 * PATIENCE})
"""
"""Opens a guest's script, so that a hang is a failure of its own kind."""

_TALK = f"""{PATIENT}
import json, sys
def talk(host, port, text):
    heard = b""
    try:
        with socket.create_connection((host, port)) as sock:
            if text:
                sock.sendall(text.encode())
            while not heard.endswith(b"\\n") and (more := sock.recv(4096)):
                heard += more
    except socket.gaierror:
        return "unknown"
    except ConnectionError:
        return "refused"
    return heard.decode()
print(json.dumps([talk(*each) for each in json.loads(sys.argv[1])]))
"""


def _entry(spec):
    if isinstance(spec, dict):
        return spec
    if spec[-1].isdigit():
        return {"cidr" if "/" in spec else "ip": spec}
    return {"wildcard_domain" if spec.startswith("*") else "domain": spec}


def policy(*allow, deny=(), default="deny", **fields):
    """An entry is a document, or a name, address or range."""
    egress = {"default_action": default, "allow": list(map(_entry, allow)), "deny": list(map(_entry, deny))}
    return {"egress": egress, **fields}


def any_tcp(name, *ports):
    return {"domain": name, "protocol": "tcp"} | ({"ports": list(ports)} if ports else {})


def intercepting(*allow, exempt=(), rules=(), **fields):
    return policy(
        *allow,
        tls_interception="on",
        tls_interception_exemptions=list(map(_entry, exempt)),
        network_credential_rules=list(rules),
        **fields,
    )


def rule(reference, host, *, port=443, prefix=None, methods=None, **binding):
    return {
        "rule_id": f"{host}:{port}{prefix or ''}",
        "destination": {"exact_host": host, "port": port, "path_prefix": prefix},
        "credential_header_bindings": [
            {"header_name": "authorization", "credential_reference_id": reference, **binding}
        ],
        "supported_http_methods": methods,
    }


def try_secret(api, value, name=None, request_id=None):
    body = {"provider": "local", "name": name or uuid.uuid4().hex, "value": value}
    return api.post("/v1/credential-references", json=body | {"request_id": request_id or uuid.uuid4().hex})


def add_secret(api, value):
    response = try_secret(api, value)
    assert response.status_code == 201, response.text
    return response.json()["credential_reference_id"]


@dataclass
class Reply:
    exit: int
    status: int
    """0 where none came."""
    reason: str
    """The gateway's, if the reply is its own."""
    body: str

    def json(self):
        return json.loads(self.body)


def curl(box, *arguments):
    shown = "\n%{http_code} %header{x-spacebox-reason}"
    result = box.run(["curl", "-sS", "-m", str(60 * PATIENCE), "-w", shown, *arguments])
    assert result.code != 28, "it hung"
    body, _, last = result.stdout.rpartition("\n")
    status, _, reason = last.partition(" ")
    return Reply(result.code, int(status), reason, body)


def statuses(box, *urls):
    """From one curl, which reuses its connections. It takes any certificate."""
    options = ["-sk", "--path-as-is", "-m", str(60 * PATIENCE), "-w", "%{http_code} %{exitcode}\n"]
    lines = box.run(["curl", *options, *(word for url in urls for word in ("-o", "/dev/null", url))]).stdout
    pairs = [tuple(map(int, line.split())) for line in lines.splitlines()]
    assert all(code != 28 for _, code in pairs), "it hung"
    return [status for status, _ in pairs]


def talk(box, *calls):
    """Each is a host, a port and what to say. Gives the line that was heard, "refused" or "unknown"."""
    return json.loads(box.sh(["python3", "-c", _TALK, json.dumps(calls)]))


def recorded(box, **wanted):
    """The events that have these fields, once there is one."""
    return until(lambda: [each for each in box.egress_events() if wanted.items() <= each.items()])


def put(box, path, text):
    box.sh(["sh", "-c", 'mkdir -p "${1%/*}"; printf %s "$2" > "$1"', "sh", path, text], user="root")


def asking(document, *entries, **more):
    return document | {"egress": document["egress"] | {"ask": list(map(_entry, entries)), **more}}


def pending(box, count=1):
    """Its pending approvals, oldest first, once there are that many."""
    query = {"state": "pending", "sandbox_id": box.id}

    def look():
        found = box.api.get("/v1/approvals", params=query).json()["data"]
        return len(found) == count and [found[::-1]]

    return until(look)[0]


def decide(api, approval, verb, **body):
    return api.post(f"/v1/approvals/{approval['id']}:{verb}", json=body or None)
