"""A plain client of the HTTP API that shares no code with the product's own."""

import base64
import json
import uuid
from contextlib import contextmanager
from dataclasses import dataclass

import httpx

from harness.facts import PATIENCE

SSE = {"Accept": "text/event-stream"}


def key():
    return {"Idempotency-Key": uuid.uuid4().hex}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def events(response):
    """The frames of an SSE reply. An event's id, if it has one, is put into its frame as `_id`."""
    fields = {}
    for line in response.iter_lines():
        if line and not line.startswith(":"):
            name, _, value = line.partition(": ")
            fields[name] = value
        elif not line and fields:
            frame = json.loads(fields["data"])
            assert fields["event"] == frame.get("type", frame.get("event_type"))
            yield frame | ({"_id": int(fields["id"])} if "id" in fields else {})
            fields = {}


def output(frames, kind="stdout"):
    return b"".join(base64.b64decode(f["data_base64"], validate=True) for f in frames if f["type"] == kind)


def read_until(frames, text):
    """The frames up to the one that completes `text` on stdout."""
    seen = []
    for frame in frames:
        seen.append(frame)
        if text in output(seen):
            return seen
    raise AssertionError(f"the stream ended without {text!r}: {seen}")


@dataclass
class Result:
    frames: list

    @property
    def stdout(self):
        return output(self.frames).decode(errors="replace")

    @property
    def stderr(self):
        return output(self.frames, "stderr").decode(errors="replace")

    @property
    def exit(self):
        exits = [frame for frame in self.frames if frame["type"] == "process_exited"]
        assert len(exits) == 1, self.frames[-3:]
        return exits[0]

    @property
    def code(self):
        return self.exit["exit_code"]


class Api(httpx.Client):
    def __init__(self, api_url, data_plane_url, token):
        super().__init__(base_url=api_url, headers=bearer(token), timeout=120 * PATIENCE, verify=False)
        self.data_plane_url = data_plane_url

    def finish(self, accepted):
        """The ended operation, from the reply that accepted it."""
        assert accepted.status_code == 202, accepted.text
        path = f"/v1/operations/{accepted.json()['operation_id']}"
        self.get(f"{path}/events", headers=SSE).raise_for_status()
        return self.get(path).json()

    def try_create(self, **fields):
        return self.finish(self.post("/v1/sandboxes", json={"template": "seed", **fields}, headers=key()))

    def create(self, **fields):
        operation = self.try_create(**fields)
        assert operation["state"] == "succeeded", operation["terminal_error"]
        return Box(self, operation["target_id"])


class Box:
    """A sandbox. A command is an argument list, or a line for bash."""

    def __init__(self, api, sandbox_id):
        self.api = api
        self.id = sandbox_id
        self.path = f"/v1/sandboxes/{sandbox_id}"

    def read(self):
        return self.api.get(self.path).raise_for_status().json()

    @property
    def state(self):
        return self.read()["state"]

    @property
    def start_path(self):
        return self.read()["start"]["path"]

    def submit(self, action, **body):
        if action == "delete":
            return self.api.delete(self.path, headers=key())
        return self.api.post(f"{self.path}:{action}", json=body or None, headers=key())

    def attempt(self, action, **body):
        return self.api.finish(self.submit(action, **body))

    def result(self, action, **body):
        operation = self.attempt(action, **body)
        assert operation["state"] == "succeeded", operation["terminal_error"]
        return operation["result"]

    def checkpoint(self, **body):
        return self.result("checkpoint", **body)["controller_response"]["snapshot_id"]

    def fork(self, count=1):
        results = self.result("fork", count=count)["results"]
        assert all("sandbox_id" in each for each in results), results
        return [Box(self.api, each["sandbox_id"]) for each in results]

    def snapshots(self):
        return self.api.get(f"{self.path}/snapshots").raise_for_status().json()["data"]

    def patch(self, **body):
        return self.api.patch(self.path, json=body, headers=key())

    def session(self, kind, **body):
        response = self.api.post(f"{self.path}/{kind}-sessions", json=body, headers=key())
        assert response.status_code == 201, response.text
        return response.json()

    def act(self, *actions):
        for action in actions:
            operation = self.attempt(action)
            assert operation["state"] == "succeeded", operation["terminal_error"]

    def try_policy(self, policy):
        """None resets it to the template's."""
        change = {"mode": "inherit_template_default"} if policy is None else {"mode": "set", "policy": policy}
        return self.api.patch(self.path, json={"network_policy": change}, headers=key())

    def set_policy(self, policy):
        operation = self.api.finish(self.try_policy(policy))
        assert operation["state"] == "succeeded", operation["terminal_error"]

    def egress_events(self, **query):
        """All pages."""
        found = []
        while True:
            page = self.api.get(f"{self.path}/egress-events", params=query).raise_for_status().json()
            found += page["data"]
            if not page["next_cursor"]:
                return found
            query["cursor"] = page["next_cursor"]

    def post_command(self, command, headers=None, **fields):
        argv = ["bash", "-c", command] if isinstance(command, str) else command
        return self.api.post(
            f"{self.path}/commands", json={"command": argv, **fields}, headers=headers or key()
        )

    def command(self, command, **fields):
        """Created, and not started."""
        response = self.post_command(command, **fields)
        assert response.status_code == 201, response.text
        return response.json()

    @contextmanager
    def attach_raw(self, command, last_id=None):
        headers = SSE | bearer(command["attach"]["token"])
        headers |= {} if last_id is None else {"Last-Event-ID": str(last_id)}
        with self.api.stream(
            "GET", self.api.data_plane_url + command["attach"]["events_url"], headers=headers
        ) as response:
            if not response.is_success:
                response.read()
            yield response

    @contextmanager
    def attach(self, command, last_id=None):
        with self.attach_raw(command, last_id) as response:
            assert response.status_code == 200, response.text
            yield events(response)

    def collect(self, command, last_id=None):
        with self.attach(command, last_id) as frames:
            return Result(list(frames))

    def run(self, command, **fields):
        return self.collect(self.command(command, **fields))

    def sh(self, command, **fields):
        """The stdout of a command that must succeed."""
        result = self.run(command, **fields)
        assert result.code == 0, (result.exit, result.stdout[-2000:], result.stderr[-2000:])
        return result.stdout.strip()

    def python(self, code, **fields):
        return self.run(["python3", "-c", code], **fields)

    def start(self, command, **fields):
        """Started, and left with no reader."""
        created = self.command(command, **fields)
        with self.attach(created) as frames:
            next(frame for frame in frames if frame["type"] == "process_started")
        return created

    def process(self, command):
        return self.api.get(f"{self.path}/processes/{command['process_id']}").raise_for_status().json()

    def kill(self, command):
        self.api.post(f"{self.path}/processes/{command['process_id']}:kill").raise_for_status()
