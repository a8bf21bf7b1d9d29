"""Chooses by runtime, free room, and what a worker has cached or pooled."""

from collections.abc import Sequence

from sqlalchemy import Connection

from spacebox.model import fleet
from spacebox.model.fleet import Need, Reservation, Worker
from spacebox.model.sandboxes import Sandbox


class Direct:
    """It reserves nothing: the worker admits a start or refuses it."""

    vouches = True
    tries_others = True

    def choose(
        self, db: Connection, sandbox: Sandbox, need: Need, fit: Sequence[Worker], only: str | None
    ) -> Worker | None:
        return fleet.best(fit, need) if fit else None

    async def reserve(self, reservation: Reservation) -> None:
        return

    async def run(self) -> None:
        return
