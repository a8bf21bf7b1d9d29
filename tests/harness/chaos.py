"""A client that does random things to its sandboxes, and keeps a model of what each must hold."""

import json
import random
import time
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, field

import httpx

from harness.api import Box, Result, events, key

DEADLINE = 120
# With these an operation may fail while the disk is full. It then has changed nothing.
SCARCITY = ("capacity_unavailable", "service_unavailable", "no space left on device")


@dataclass
class Content:
    files: dict = field(default_factory=dict)
    certain: set = field(default_factory=set)
    """The lines of the commands whose exit was seen."""
    possible: set = field(default_factory=set)


@dataclass
class Model:
    box: Box
    content: Content = field(default_factory=Content)
    state: str = "running"
    checkpoint: tuple | None = None


def insist(attempt):
    """Repeats what gives None or loses its connection. Nothing may hang."""
    deadline = time.monotonic() + DEADLINE
    while True:
        try:
            if (result := attempt()) is not None:
                return result
        except httpx.TransportError:
            pass
        assert time.monotonic() < deadline, f"no answer within {DEADLINE} s"
        time.sleep(0.1)


def final(response):
    if response.is_success:
        return response
    error = response.json().get("error") or response.json()
    assert error["retryable"] and response.status_code != 500, (response.request, response.text)
    return None


class Client:
    def __init__(self, api, seed):
        self.api = api
        self.chance = random.Random(seed)
        self.models = []
        self.done = Counter()
        self.surprises = []
        """Failures with another cause. The run goes on, so that a long one shows them all."""

    def request(self, method, path, **options):
        headers = key()
        return insist(lambda: final(self.api.request(method, path, headers=headers, **options)))

    def operate(self, method, path, **body):
        """None if it has failed for want of room."""
        path = f"/v1/operations/{self.request(method, path, json=body or None).json()['operation_id']}"

        def ended():
            found = self.request("GET", path).json()
            return None if found["state"] in ("queued", "running") else found

        operation = insist(ended)
        if operation["state"] != "succeeded":
            error = json.dumps(operation["terminal_error"])
            self.surprises += [error] * (not any(each in error.lower() for each in SCARCITY))
            self.done["refused"] += 1
        return operation

    def act(self, model, action, goal=None, **body):
        operation = self.operate("POST", f"{model.box.path}:{action}", **body)
        state = self.request("GET", model.box.path).json()["state"]
        if operation["state"] == "succeeded":
            assert state == (goal or model.state), (action, state)
        assert state in ("running", "paused", "suspended", "stopped"), json.dumps(operation)
        model.state = state
        return operation["result"] if operation["state"] == "succeeded" else None

    def run(self, model, script):
        """A replay with the same key leads to the same command."""
        headers = key()

        def attempt():
            if (made := final(model.box.post_command(script, headers))) is None:
                return None
            with model.box.attach_raw(made.json()) as response:
                frames = list(events(response)) if final(response) else []
            return Result(frames) if any(each["type"] == "process_exited" for each in frames) else None

        return insist(attempt)

    def create(self, _):
        operation = self.operate("POST", "/v1/sandboxes", template="seed", resources={"memory_mib": 128})
        self.models.append(model := Model(Box(self.api, operation["target_id"])))
        if operation["state"] != "succeeded":
            self.delete(model)

    def delete(self, model):
        assert self.operate("DELETE", model.box.path)["state"] == "succeeded"
        self.models.remove(model)
        self.forget(model)

    def forget(self, model):
        if model.checkpoint:
            path = f"/v1/snapshots/{model.checkpoint[0]}"
            insist(lambda: (response := self.api.delete(path)).status_code == 404 or final(response))

    def command(self, model):
        result = self.run(model, f"echo {(line := self.chance.randbytes(8).hex())} >> log")
        assert result.code == 0 or result.exit["status"] == "unknown", result.frames
        (model.content.possible if result.code else model.content.certain).add(line)

    def write(self, model):
        name, data = f"file{self.chance.randrange(4)}", self.chance.randbytes(self.chance.randrange(200_000))
        self.request("PUT", f"{model.box.path}/files/content", params={"path": name}, content=data)
        model.content.files[name] = data

    def compare(self, model):
        for name, data in model.content.files.items():
            assert (
                self.request("GET", f"{model.box.path}/files/content", params={"path": name}).content == data
            )
        result = insist(lambda: None if (got := self.run(model, "touch log; cat log")).code else got)
        lines, content = result.stdout.split(), model.content
        assert len(lines) == len(set(lines)), "a command has run twice"
        assert content.certain <= set(lines) <= content.certain | content.possible

    def pause(self, model):
        self.act(model, "pause", "paused")

    def suspend(self, model):
        self.act(model, "suspend", "suspended")

    def stop(self, model):
        self.act(model, "stop", "stopped")

    def revive(self, model):
        if self.act(model, "start" if model.state == "stopped" else "wake", "running") is not None:
            self.compare(model)

    def checkpoint(self, model):
        if result := self.act(model, "checkpoint"):
            self.forget(model)
            model.checkpoint = result["controller_response"]["snapshot_id"], deepcopy(model.content)

    def rollback(self, model):
        if model.checkpoint and self.act(model, "rollback", "suspended", snapshot_name=model.checkpoint[0]):
            model.content = deepcopy(model.checkpoint[1])

    def fork(self, model):
        for each in (self.act(model, "fork", count=1) or {}).get("results", ()):
            if "sandbox_id" in each:
                self.models.append(child := Model(Box(self.api, each["sandbox_id"]), deepcopy(model.content)))
                self.compare(child)

    def step(self):
        model = self.chance.choice(self.models) if self.models else None
        if model is None:
            choices = [self.create]
        elif model.state != "running":
            choices = [self.revive] * 8 + [self.delete, self.rollback]
        else:
            choices = [self.command, self.write] * 4 + [self.compare, self.pause, self.suspend, self.stop]
            choices += [self.checkpoint, self.rollback, self.delete]
            choices += [self.create, self.fork] * (len(self.models) < 3)
        (chosen := self.chance.choice(choices))(model)
        self.done[chosen.__name__] += 1

    def finish(self):
        for model in list(self.models):
            self.compare(model) if model.state == "running" else self.revive(model)
            assert model.state == "running"
            self.delete(model)
