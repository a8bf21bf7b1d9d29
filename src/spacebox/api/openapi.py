"""The two OpenAPI documents, made from the routes."""

import copy
import json
import re
from typing import Any

Document = dict[str, Any]

SUPPORTED = (
    *("createSandbox", "listSandboxes", "getSandbox", "deleteSandbox"),
    *("pauseSandbox", "suspendSandbox", "wakeSandbox", "getOperation", "createCommand"),
    *("listProcesses", "getProcess", "killProcess", "signalProcess", "streamSessionEvents"),
)


def _without_unused_schemas(document: Document) -> Document:
    schemas, used = document["components"]["schemas"], dict[str, Any]()
    waiting = [document["paths"]]
    while waiting:
        for name in set(re.findall(r"#/components/schemas/([\w.-]+)", json.dumps(waiting.pop()))) - set(used):
            used[name] = schemas[name]
            waiting.append(schemas[name])
    document["components"]["schemas"] = dict(sorted(used.items()))
    return document


def _select(generated: Document, only: tuple[str, ...] | None) -> Document:
    document = copy.deepcopy(generated)
    paths: Document = {}
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            if only is None or operation["operationId"] in only:
                if "HTTPValidationError" in json.dumps(operation["responses"].get("422")):  # FastAPI's guess
                    del operation["responses"]["422"]
                short = path.removeprefix("/v1")
                paths.setdefault(short, {} if short != path else {"servers": [{"url": "/"}]})[method] = (
                    operation
                )
    bearer = {"type": "http", "scheme": "bearer"}
    document["components"]["securitySchemes"] = {"managementToken": bearer, "attachmentToken": bearer}
    document |= {"paths": paths, "servers": [{"url": "/v1"}], "security": [{"managementToken": []}]}
    return _without_unused_schemas(document)


def supported(generated: Document) -> Document:
    return _select(generated, SUPPORTED)


def whole(generated: Document) -> Document:
    return _select(generated, None)
