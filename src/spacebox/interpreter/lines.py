"""From a kernel's messages to the lines that a client reads."""

import json
import re
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]

_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "application/x-columns+json": "data",
    "application/x-chart+json": "chart",
}


def _result(bundle: Json, is_main: bool) -> Json:
    line = {_FORMATS[kind]: value for kind, value in bundle.items() if kind in _FORMATS}
    text = line.get("text")
    if isinstance(text, str) and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        line["text"] = text[1:-1]
    extra = {kind: value for kind, value in bundle.items() if kind not in _FORMATS}
    return {"type": "result", "is_main_result": is_main, **line, **({"extra": extra} if extra else {})}


def error(name: str, value: str, traceback: str = "") -> Json:
    return {"type": "error", "name": name, "value": value, "traceback": _COLOUR.sub("", traceback)}


def of(kind: str, content: Json) -> Json | None:
    if kind == "stream":
        return {"type": content["name"], "text": content["text"], "timestamp": datetime.now(UTC).isoformat()}
    if kind in ("execute_result", "display_data", "update_display_data"):
        return _result(content["data"], kind == "execute_result")
    if kind == "error":
        return error(content["ename"], content["evalue"], "\n".join(content["traceback"]))
    return None


def encode(line: Json) -> str:
    """JavaScript cannot read a NaN."""
    return json.dumps(json.loads(json.dumps(line), parse_constant=lambda _: None)) + "\n"
