"""The one error type that crosses layers, and its codes."""

from collections.abc import Mapping
from enum import StrEnum


class Code(StrEnum):
    INVALID_REQUEST = "invalid_request"
    UNAUTHORIZED = "unauthorized"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    CONFLICT = "conflict"
    IDEMPOTENCY_CONFLICT = "idempotency_conflict"
    FAILED_PRECONDITION = "failed_precondition"
    RATE_LIMITED = "rate_limited"
    QUOTA_EXCEEDED = "quota_exceeded"
    UPSTREAM_ERROR = "upstream_error"
    CAPACITY_UNAVAILABLE = "capacity_unavailable"
    SERVICE_UNAVAILABLE = "service_unavailable"
    NOT_READY = "not_ready"
    INTERNAL = "internal"
    OPERATION_FAILED = "operation_failed"


_STATUS = {
    Code.INVALID_REQUEST: 400,
    Code.UNAUTHORIZED: 401,
    Code.FORBIDDEN: 403,
    Code.NOT_FOUND: 404,
    Code.CONFLICT: 409,
    Code.IDEMPOTENCY_CONFLICT: 409,
    Code.FAILED_PRECONDITION: 412,
    Code.RATE_LIMITED: 429,
    Code.QUOTA_EXCEEDED: 429,
    Code.UPSTREAM_ERROR: 502,
    Code.CAPACITY_UNAVAILABLE: 503,
    Code.SERVICE_UNAVAILABLE: 503,
    Code.NOT_READY: 503,
    Code.INTERNAL: 500,
    Code.OPERATION_FAILED: 500,
}
_RETRYABLE = {
    Code.RATE_LIMITED,
    Code.CAPACITY_UNAVAILABLE,
    Code.SERVICE_UNAVAILABLE,
    Code.NOT_READY,
    Code.INTERNAL,
}


class SpaceError(Exception):
    """A refusal or a failure. Its message says what happened and, where there is one, what to do next."""

    def __init__(
        self,
        code: Code,
        message: str,
        details: Mapping[str, str] | None = None,
        *,
        status: int | None = None,
        retryable: bool | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.details = dict(details or {})
        self.status = status or _STATUS[code]
        self.retryable = code in _RETRYABLE if retryable is None else retryable
        self.retry_after = retry_after


def invalid(message: str, field: str | None = None) -> SpaceError:
    return SpaceError(Code.INVALID_REQUEST, message, {"field": field} if field else None)


def forbidden(message: str) -> SpaceError:
    return SpaceError(Code.FORBIDDEN, message)


def not_found(what: str) -> SpaceError:
    return SpaceError(Code.NOT_FOUND, f"{what} was not found")


def unmet(message: str, reason: str | None = None) -> SpaceError:
    """A precondition does not hold, and nothing was changed."""
    return SpaceError(Code.FAILED_PRECONDITION, message, {"reason": reason} if reason else None)


def excerpt(text: str) -> str:
    """Quote someone's input for a message: short, on one line and with no control character."""
    return repr(text if len(text) <= 80 else text[:77] + "...")
