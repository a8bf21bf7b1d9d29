"""Builds through the HTTP API, plainly."""

from dataclasses import dataclass

from harness.api import SSE, events, key
from harness.images import layer, member


@dataclass
class Built:
    shown: dict
    log: str

    @property
    def reference(self):
        assert self.shown["state"] == "succeeded", self.log
        return self.shown["reference"]

    @property
    def error(self):
        assert self.shown["state"] == "failed", self.log
        return self.shown["error"]


def upload(api, data):
    response = api.post("/v1/uploads", content=data)
    assert response.status_code == 201, response.text
    return response.json()["id"]


def submit(api, dockerfile=None, files=None, template="app", **fields):
    """`files` are texts by name, or the members of a tar."""
    members = (
        [member(name, text.encode(), mode=0o644) for name, text in files.items()]
        if isinstance(files, dict)
        else files
    )
    context = upload(api, layer(*members)) if files else None
    body = {"template": template, "dockerfile": dockerfile, "context": context, **fields}
    return api.post("/v1/builds", json=body, headers=key())


def start(api, *arguments, **fields):
    response = submit(api, *arguments, **fields)
    assert response.status_code == 202, response.text
    return f"/v1/builds/{response.json()['id']}"


def finish(api, path):
    with api.stream("GET", f"{path}/logs", headers=SSE) as response:
        *entries, end = events(response)
    return Built(end["build"], "".join(each["text"] for each in entries))


def build(api, *arguments, **fields):
    return finish(api, start(api, *arguments, **fields))


def await_output(api, path, text):
    with api.stream("GET", f"{path}/logs", headers=SSE) as response:
        assert any(f"\n{text}\n" in f"\n{each.get('text')}" for each in events(response))


def release(api, name="app", version="latest"):
    return api.get(f"/v1/templates/{name}/releases/{version}").raise_for_status().json()


def layer_folder(server, digest):
    return server.home.layers / digest.removeprefix("sha256:")
