"""The tables as they are today. A change here needs a migration."""

from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
)

from spacebox.model.accounts import Ability, Role, Surface
from spacebox.model.commands import Exit
from spacebox.model.egress.credentials import Provider
from spacebox.model.egress.events import Event
from spacebox.model.egress.policy import Egress, Policy
from spacebox.model.operations import Arguments, EventType, Fault, OperationState, Outcome
from spacebox.model.quotas import Quotas
from spacebox.model.sandboxes import SandboxSpec
from spacebox.model.schedule import Clocks
from spacebox.model.sessions import Kind, Spec
from spacebox.model.shapes import RuntimeName, Shape
from spacebox.model.snapshots import Origin, Retention
from spacebox.model.states import Action, Failure, State
from spacebox.model.templates import Image, Release
from spacebox.wire import codec

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)


class Moment(TypeDecorator[datetime]):
    """Microseconds since 1970, which every database compares alike."""

    impl = BigInteger
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> int | None:
        return None if value is None else (value - _EPOCH) // _MICROSECOND

    def process_result_value(self, value: int | None, dialect: Dialect) -> datetime | None:
        return None if value is None else _EPOCH + value * _MICROSECOND


class Document(TypeDecorator[Any]):
    """A value of the model, as JSON. No query looks inside one."""

    impl = Text
    cache_ok = True

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: object, dialect: Dialect) -> str | None:
        return None if value is None else codec.encode(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> object:
        return None if value is None else codec.decode(self.kind, value)


class Word(TypeDecorator[Any]):
    """An enum as text, so that a new member needs no migration."""

    impl = Text
    cache_ok = True

    def __init__(self, kind: type[StrEnum]) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: object, dialect: Dialect) -> str | None:
        return None if value is None else str(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> object:
        return None if value is None else self.kind(value)


def _required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


def _owner(name: str, target: str, *, key: bool = False) -> Column[str]:
    return Column(name, Text, ForeignKey(target, ondelete="CASCADE"), nullable=False, primary_key=key)


metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)

organizations = Table(
    "organizations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    _required("created_at", Moment),
    Column("quotas", Document(Quotas), nullable=False, server_default="{}"),
)

users = Table(
    "users",
    metadata,
    Column("id", Text, primary_key=True),
    _owner("org_id", "organizations.id"),
    Column("email", Text, nullable=False, unique=True),
    _required("role", Word(Role)),
    _required("operator", Boolean),
    Column("password_hash", Text),
    _required("created_at", Moment),
    Index(None, "org_id"),
)

logins = Table(
    "logins",
    metadata,
    Column("token_hash", Text, primary_key=True),
    _owner("user_id", "users.id"),
    _required("expires_at", Moment),
    Index(None, "user_id"),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Text, primary_key=True),
    _owner("org_id", "organizations.id"),
    _owner("user_id", "users.id"),
    _required("name", Text),
    _required("surfaces", Document(tuple[Surface, ...])),
    _required("operator", Boolean),
    Column("token_hash", Text, nullable=False, unique=True),
    _required("created_at", Moment),
    _required("updated_at", Moment),
    Column("last_used_at", Moment),
    Column("revoked_at", Moment),
    Index(None, "org_id"),
)

templates = Table(
    "templates",
    metadata,
    Column("id", Text, primary_key=True),
    # An organization's id, or "" for the operator's. NULL would escape the unique constraint.
    _required("scope", Text),
    _required("name", Text),
    _required("description", Text),
    _required("created_at", Moment),
    _required("updated_at", Moment),
    Column("network_policy", Document(Policy)),
    Column("restore_hook", Document(tuple[str, ...])),
    UniqueConstraint("scope", "name"),
)

releases = Table(
    "releases",
    metadata,
    _owner("template_id", "templates.id", key=True),
    Column("digest", Text, primary_key=True),
    _required("content", Document(Release)),
)

tags = Table(
    "tags",
    metadata,
    _owner("template_id", "templates.id", key=True),
    Column("tag", Text, primary_key=True),
    _required("digest", Text),
)

sandboxes = Table(
    "sandboxes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("org_id", Text, ForeignKey("organizations.id"), nullable=False),
    _required("spec", Document(SandboxSpec)),
    _required("state", Word(State)),
    _required("generation", BigInteger),
    Column("image", Document(Image)),
    Column("shape", Document(Shape)),
    Column("node_id", Text),
    Column("snapshot_id", Text),
    Column("failure", Document(Failure)),
    Column("due_at", Moment),
    _required("created_at", Moment),
    _required("updated_at", Moment),
    Column("egress", Document(Egress), nullable=False, server_default="{}"),
    Column("clocks", Document(Clocks)),
    Column("memory_mib", BigInteger, nullable=False, server_default="0"),
    Column("snapshot_bytes", BigInteger, nullable=False, server_default="0"),
    Index(None, "org_id", "created_at", "id"),
    Index(None, "org_id", "state", "created_at", "id"),
    Index(None, "due_at"),
    Index(None, "snapshot_id"),
)

# The sandboxes' metadata once more, in a form that a filter can use.
labels = Table(
    "labels",
    metadata,
    _owner("sandbox_id", "sandboxes.id", key=True),
    Column("key", Text, primary_key=True),
    _required("value", Text),
    Index(None, "key", "value"),
)

operations = Table(
    "operations",
    metadata,
    # The order of acceptance, which a clock that steps back cannot disturb.
    Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    _owner("org_id", "organizations.id"),
    _required("action", Word(Action)),
    _required("sandbox_id", Text),  # no foreign key: an operation outlives its sandbox
    _required("state", Word(OperationState)),
    _required("progress", Text),
    _required("last_event", Integer),
    Column("fault", Document(Fault)),
    _required("created_at", Moment),
    _required("updated_at", Moment),
    Column("started_at", Moment),
    Column("completed_at", Moment),
    Column("found_state", Word(State)),
    Column("arguments", Document(Arguments), nullable=False, server_default="{}"),
    Column("outcome", Document(Outcome), nullable=False, server_default="{}"),
    Index(None, "sandbox_id", "completed_at", "position"),
    Index(None, "completed_at"),
)

operation_events = Table(
    "operation_events",
    metadata,
    _owner("operation_id", "operations.id", key=True),
    Column("sequence", Integer, primary_key=True),
    _required("type", Word(EventType)),
    _required("message", Text),
    _required("created_at", Moment),
)

sessions = Table(
    "sessions",
    metadata,
    Column("id", Text, primary_key=True),
    _required("org_id", Text),
    _owner("sandbox_id", "sandboxes.id"),
    _required("spec", Document(Spec)),
    _required("token_hash", Text),
    _required("token_expires_at", Moment),
    Column("started_at", Moment),
    Column("exit", Document(Exit)),
    _required("created_at", Moment),
    _required("updated_at", Moment),
    _required("expires_at", Moment),
    Column("kind", Word(Kind), nullable=False, server_default="process"),
    Column("revoked_at", Moment),
    Column("reconnects", BigInteger, nullable=False, server_default="0"),
    Column("scoped_by", Text),
    Index(None, "sandbox_id"),
    Index(None, "expires_at"),
)

scoped_tokens = Table(
    "scoped_tokens",
    metadata,
    Column("id", Text, primary_key=True),
    _owner("sandbox_id", "sandboxes.id"),
    _required("abilities", Document(tuple[Ability, ...])),
    Column("token_hash", Text, nullable=False, unique=True),
    _required("issuer_hash", Text),
    _required("created_at", Moment),
    _required("expires_at", Moment),
    Index(None, "sandbox_id"),
    Index(None, "expires_at"),
)

exposures = Table(
    "exposures",
    metadata,
    _owner("sandbox_id", "sandboxes.id", key=True),
    Column("port", Integer, primary_key=True),
    _required("public", Boolean),
    _required("open", Boolean),
    _required("closings", BigInteger),
    _required("created_at", Moment),
    _required("updated_at", Moment),
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("id", Text, primary_key=True),
    _owner("org_id", "organizations.id"),
    _required("sandbox_id", Text),  # no foreign key: a snapshot may outlive its sandbox
    Column("label", Text),
    _required("retention", Word(Retention)),
    _required("has_memory", Boolean),
    _required("origin", Document(Origin)),
    _required("ready", Boolean),
    _required("size_bytes", BigInteger),
    _required("created_at", Moment),
    Index(None, "org_id", "id"),
    Index(None, "sandbox_id", "id"),
    Index(None, "retention"),
)

volumes = Table(
    "volumes",
    metadata,
    Column("id", Text, primary_key=True),
    _owner("org_id", "organizations.id"),
    _required("name", Text),
    _required("size_mib", BigInteger),
    _required("runtime", Word(RuntimeName)),
    _required("ready", Boolean),
    _required("version", BigInteger),
    _required("created_at", Moment),
    UniqueConstraint("org_id", "name"),
)

volume_uses = Table(
    "volume_uses",
    metadata,
    _owner("volume_id", "volumes.id", key=True),
    _owner("sandbox_id", "sandboxes.id", key=True),
    _required("writable", Boolean),
    Index(None, "sandbox_id"),
)

credential_references = Table(
    "credential_references",
    metadata,
    Column("id", Text, primary_key=True),
    _owner("org_id", "organizations.id"),
    _required("name", Text),
    _required("provider", Word(Provider)),
    _required("sealed", Text),
    _required("created_at", Moment),
    _required("updated_at", Moment),
    UniqueConstraint("org_id", "name"),
)

credential_uses = Table(
    "credential_uses",
    metadata,
    _owner("sandbox_id", "sandboxes.id", key=True),
    Column("reference_id", Text, primary_key=True),  # no foreign key: it may be one of config.toml's
    Index(None, "reference_id"),
)

egress_logs = Table(
    "egress_logs",
    metadata,
    Column("sandbox_id", Text, primary_key=True),  # no foreign key: a log outlives its sandbox
    _owner("org_id", "organizations.id"),
    _required("last_sequence", BigInteger),
    _required("dropped", BigInteger),
    Column("last_batch", Text),
    Column("expires_at", Moment),
    Index(None, "expires_at"),
)

egress_events = Table(
    "egress_events",
    metadata,
    _owner("sandbox_id", "egress_logs.sandbox_id", key=True),
    Column("sequence", BigInteger, primary_key=True),
    _required("allowed", Boolean),
    _required("event", Document(Event)),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("id", Text, primary_key=True),  # a hash of organization, route and key
    _required("request_hash", Text),
    _required("resource_id", Text),
    _required("expires_at", Moment),
    Index(None, "expires_at"),
)
