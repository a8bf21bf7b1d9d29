"""What an adapter does."""

from collections.abc import Sequence
from typing import Protocol

from sqlalchemy import Connection

from spacebox.model.fleet import Need, Reservation, Worker
from spacebox.model.sandboxes import Sandbox


class MustReserve(Exception):
    """The start has to wait for its room. Nothing was changed."""

    def __init__(self, reservation: Reservation) -> None:
        self.reservation = reservation


class Adapter(Protocol):
    vouches: bool
    """Whether a worker that joins is taken to be new. Not where every worker holds a join token."""
    tries_others: bool
    """Whether a start that its worker has no room for goes to another."""

    def choose(
        self, db: Connection, sandbox: Sandbox, need: Need, fit: Sequence[Worker], only: str | None
    ) -> Worker | None:
        """For its next generation, among those that are `fit`. With `only`, no worker that joins would do."""

    async def reserve(self, reservation: Reservation) -> None:
        """Returns once `choose` would."""

    async def run(self) -> None: ...
