"""Routes that replace the gateway's CA and the key of the secrets."""

from datetime import datetime, timedelta

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from spacebox.api.gate import caller_of
from spacebox.api.requests import WITH_BODY, Closed, Route, errors
from spacebox.control.service import Control
from spacebox.model import limits, times
from spacebox.model.errors import invalid
from spacebox.model.keyrings import Ring


class Overlap(Closed):
    overlap: str = Field(default=f"{limits.OVERLAP_SECONDS}s", description="How long the old one stays good.")

    def length(self) -> timedelta:
        return timedelta(
            seconds=times.whole_seconds(self.overlap, "overlap", limits.MOST_OVERLAP_SECONDS, zero=True)
        )


class Rotate(Overlap):
    authority: bool = False
    secrets: bool = False


class Rotated(BaseModel):
    rotated_at: datetime | None
    overlaps_until: datetime | None


class Keyring(BaseModel):
    authority: Rotated
    secrets: Rotated


def _show(ring: Ring) -> Keyring:
    return Keyring(
        authority=Rotated(rotated_at=ring.authority_rotated_at, overlaps_until=ring.authority_overlaps_until),
        secrets=Rotated(rotated_at=ring.sealing_rotated_at, overlaps_until=ring.sealing_overlaps_until),
    )


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/admin/api/v1/keyring", route_class=Route)

    @routes.get("", operation_id="getKeyring", responses=errors(403))
    async def get_keyring(request: Request) -> Keyring:
        """Read when the CA and the key of the secrets were rotated. For the operator."""
        return _show(await control.rotation.read(caller_of(request)))

    @routes.post(":rotate", operation_id="rotateKeyring", responses=errors(403, 412, 503, *WITH_BODY))
    async def rotate_keyring(request: Request, body: Rotate) -> Keyring:
        """Replace the gateway's CA, the key of the secrets, or both. For the operator."""
        if not (body.authority or body.secrets):
            raise invalid("set authority, secrets or both")
        chosen = {"authority": body.authority, "sealing": body.secrets}
        return _show(await control.rotation.rotate(caller_of(request), body.length(), **chosen))

    return routes
