"""Brings a database to today's schema."""

from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Connection, inspect, text

from spacebox.model.errors import unmet

if TYPE_CHECKING:
    from alembic.config import Config

_MIGRATIONS = Path(__file__).parent / "migrations"


def revisions() -> list[str]:
    """A migration's file is named after its revision."""
    return sorted(file.name.partition("_")[0] for file in (_MIGRATIONS / "versions").glob("[0-9]*.py"))


def alembic_config(connection: Connection) -> "Config":
    from alembic.config import Config  # slow to import, and most starts have nothing to migrate

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    return config


def revision_of(connection: Connection) -> str | None:
    found = inspect(connection).has_table("alembic_version")
    return connection.scalar(text("SELECT version_num FROM alembic_version")) if found else None


def to(connection: Connection, revision: str) -> None:
    from alembic.command import upgrade

    upgrade(alembic_config(connection), revision)


def to_latest(connection: Connection) -> None:
    if (current := revision_of(connection)) not in (None, *revisions()):
        raise unmet(f"a newer spacebox wrote this home's database (revision {current}); use that version")
    if current != revisions()[-1]:
        to(connection, "head")
