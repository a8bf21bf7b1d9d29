"""Reads the audit log, and writes the entries that no transaction of their request has."""

import logging
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

from spacebox.model import limits, occasions
from spacebox.model.accounts import Caller, Role
from spacebox.model.audit import Entry, Filter
from spacebox.model.errors import SpaceError, forbidden
from spacebox.model.pages import Page
from spacebox.store import audit
from spacebox.store.database import Database

log = logging.getLogger(__name__)

_REFUSED = (401, 403)


def _visible(caller: Caller, wanted: Filter) -> Filter:
    if caller.operator:
        return wanted
    if wanted.org_id not in (None, caller.org_id):
        raise forbidden("only the operator can read another organization's audit log")
    if caller.role is not Role.ADMIN and not wanted.sandbox_id:
        raise forbidden("only an organization_admin can read more of the audit log than one sandbox's")
    return replace(wanted, org_id=caller.org_id)


class Audit:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def settle(self, status: int) -> None:
        """Before the reply. A mistake that has changed nothing is left out, unless it was one of rights."""
        occasion, failed = occasions.current(), status >= 400
        if not ((deed := occasion.deed) and self._db.audits):
            return
        if failed if deed.recorded else (not failed or status in _REFUSED):
            entry, deed.recorded = occasion.entry(status if failed else None), True
            try:
                await self._db.write(partial(audit.conclude, entry=entry), entry.id)
            except SpaceError as error:
                log.warning("the audit log lacks %s: %s", entry.action, error.message)

    async def page(
        self, caller: Caller, wanted: Filter, last: str, limit: int, *, oldest_first: bool = False
    ) -> Page[Entry]:
        read = partial(audit.matching, wanted=_visible(caller, wanted), last=last, count=limit + 1)
        return Page.cut(await self._db.read(partial(read, oldest_first=oldest_first)), limit)

    def export(self, caller: Caller, wanted: Filter) -> AsyncIterator[Page[Entry]]:
        """Oldest first. A refusal comes at once."""

        async def pages(last: str) -> AsyncIterator[Page[Entry]]:
            while (
                page := await self.page(caller, wanted, last, limits.PAGE_DEFAULT, oldest_first=True)
            ).items:
                yield page
                last = page.items[-1].id

        _visible(caller, wanted)
        return pages("")
