"""The reply to a request that has become an operation."""

from typing import Annotated, Any

from fastapi import Header
from pydantic import BaseModel, Field

from spacebox.api.native.operations import Operation, show_operation
from spacebox.control.service import Control
from spacebox.model import limits, operations
from spacebox.model.operations import OPEN

ACCEPTING: dict[str, Any] = {"status_code": 202, "response_model_exclude_unset": True}

Prefer = Annotated[
    str | None,
    Header(
        alias="Prefer",
        description="`wait=SECONDS` (at most 60) holds the reply until the operation has ended.",
    ),
]


class Accepted(BaseModel):
    operation_id: str
    sandbox_id: str
    operation: Operation | None = Field(
        default=None, description="Present if the operation had ended by the reply."
    )


def _seconds_to_wait(prefer: str | None) -> int:
    for entry in (prefer or "").lower().replace(" ", "").split(","):
        name, _, value = entry.partition("=")
        if name == "wait" and value.isascii() and value.isdigit():
            return min(int(value[:9]), limits.HELD_REPLY_SECONDS)
    return 0


async def accepted(control: Control, operation: operations.Operation, prefer: str | None) -> Accepted:
    reply = Accepted(operation_id=operation.id, sandbox_id=operation.sandbox_id)
    if seconds := _seconds_to_wait(prefer):
        operation = await control.operations.wait(operation.org_id, operation.id, seconds)
        if operation.state not in OPEN:
            reply.operation = show_operation(operation)
    return reply
