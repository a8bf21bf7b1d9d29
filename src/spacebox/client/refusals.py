"""The server's errors, and the failure to reach it, as SpaceError."""

import json
from typing import Any

from spacebox.model.errors import Code, SpaceError


class Unreachable(SpaceError):
    def __init__(self, url: str, cause: object) -> None:
        untrusted = "CERTIFICATE_VERIFY_FAILED" in str(cause)
        hint = ". `spacebox login` or SPACE_API_CA_FILE makes a certificate trusted" if untrusted else ""
        message = f"cannot reach the server at {url}: {cause}{hint}"
        super().__init__(Code.SERVICE_UNAVAILABLE, message, retryable=not untrusted)


def error_from(content: dict[str, Any], status: int | None = None) -> SpaceError:
    """From either envelope, or from an `error` frame."""
    content = content["error"] if isinstance(content.get("error"), dict) else content
    code = next((Code(c) for c in (content.get("reason"), content["code"]) if c in set(Code)), Code.INTERNAL)
    details = {pair["key"]: pair["value"] for pair in content.get("details", ())}
    return SpaceError(code, content["message"], details, status=status, retryable=content["retryable"])


def refusal(url: object, status: int, body: bytes) -> SpaceError:
    try:
        return error_from(json.loads(body), status)
    except (ValueError, KeyError, TypeError, AttributeError):
        message = f"{url} answered {status}, and not as spacebox does"
        return SpaceError(Code.INTERNAL, message, retryable=status in (502, 503, 504))
