"""Code that runs in a sandbox's Jupyter kernels."""

import io
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from spacebox.client.link import Json, Link
from spacebox.model.errors import Code, SpaceError, invalid
from spacebox.model.limits import MIB

_MOST_BYTES = 256 * MIB


@dataclass(frozen=True)
class CodeContext:
    id: str
    language: str
    cwd: str


@dataclass(frozen=True)
class CodeError:
    name: str
    value: str
    traceback: str


@dataclass(frozen=True)
class CodeResult:
    formats: dict[str, Any]
    """Any of text, html, markdown, latex, svg, png, jpeg, pdf, json, javascript, data, chart and extra."""
    is_main: bool
    """It is the value of the last expression, and not something that was displayed."""


@dataclass
class Execution:
    stdout: str = ""
    stderr: str = ""
    results: list[CodeResult] = field(default_factory=list)
    error: CodeError | None = None
    count: int | None = None

    @property
    def text(self) -> str | None:
        return next((each.formats.get("text") for each in self.results if each.is_main), None)


def _broken() -> SpaceError:
    return SpaceError(Code.UPSTREAM_ERROR, "the sandbox's interpreter broke off, or broke its protocol")


def _take(execution: Execution, streams: dict[str, io.StringIO], text: bytes) -> Json:
    try:
        line: Json = json.loads(text)
        if (kind := line["type"]) in streams:
            streams[kind].write(line["text"])
        elif kind == "result":
            formats = {name: value for name, value in line.items() if name not in ("type", "is_main_result")}
            execution.results.append(CodeResult(formats, bool(line["is_main_result"])))
        elif kind == "error":
            execution.error = CodeError(line["name"], line["value"], line["traceback"])
        elif kind == "number_of_executions":
            execution.count = int(line["execution_count"])
    except (ValueError, TypeError, KeyError, RecursionError):
        raise _broken() from None
    return line


async def run(
    link: Link,
    path: str,
    code: str,
    language: str | None,
    context: CodeContext | None,
    env: Mapping[str, str] | None,
    on_event: Callable[[Json], object] | None,
    most_bytes: int = _MOST_BYTES,
) -> Execution:
    body = {
        "code": code,
        "language": language,
        "context_id": context and context.id,
        "env_vars": dict(env or {}),
    }
    execution, rest, size, ended = Execution(), [b""], 0, False
    streams = {"stdout": io.StringIO(), "stderr": io.StringIO()}
    async with link.stream("POST", f"{path}/code", body) as response:
        async for chunk in link.transport.chunks(response):
            if (size := size + len(chunk)) > most_bytes:
                raise invalid(f"the execution gave more than {most_bytes} bytes")
            *whole, unfinished = chunk.split(b"\n")
            for text in whole:
                line, rest = _take(execution, streams, b"".join(rest) + text), []
                ended = line["type"] == "end_of_execution"
                if on_event and line["type"] in ("stdout", "stderr", "result", "error"):
                    on_event(line)
            rest.append(unfinished)
    if not ended:
        raise _broken()
    return replace(execution, stdout=streams["stdout"].getvalue(), stderr=streams["stderr"].getvalue())


def context_of(shown: Json) -> CodeContext:
    try:
        return CodeContext(str(shown["id"]), str(shown["language"]), str(shown["cwd"]))
    except (TypeError, KeyError):
        raise _broken() from None
