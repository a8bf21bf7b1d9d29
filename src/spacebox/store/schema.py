"""The tables as they are today. A change here needs a migration."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    text,
)

from spacebox.model.accounts import Ability, Role, Surface
from spacebox.model.builds.requests import BuildState, Cached, Request
from spacebox.model.commands import Exit
from spacebox.model.egress.credentials import Provider
from spacebox.model.egress.events import Event
from spacebox.model.egress.policy import Egress, Policy
from spacebox.model.operations import Arguments, EventType, Fault, OperationState, Outcome
from spacebox.model.pools import Started
from spacebox.model.quotas import Quotas
from spacebox.model.sandboxes import SandboxSpec
from spacebox.model.schedule import Clocks
from spacebox.model.sessions import Kind, Spec
from spacebox.model.shapes import RuntimeName, Shape
from spacebox.model.snapshots import Origin, Retention
from spacebox.model.states import Action, Failure, State
from spacebox.model.templates import Defaults, Image, Input, Release
from spacebox.store.columns import Document, Moment, Word, owner, required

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
    required("created_at", Moment),
    Column("quotas", Document(Quotas), nullable=False, server_default="{}"),
)

users = Table(
    "users",
    metadata,
    Column("id", Text, primary_key=True),
    owner("org_id", "organizations.id"),
    Column("email", Text, nullable=False, unique=True),
    required("role", Word(Role)),
    required("operator", Boolean),
    Column("password_hash", Text),
    required("created_at", Moment),
    Index(None, "org_id"),
)

logins = Table(
    "logins",
    metadata,
    Column("token_hash", Text, primary_key=True),
    owner("user_id", "users.id"),
    required("expires_at", Moment),
    Index(None, "user_id"),
)

api_keys = Table(
    "api_keys",
    metadata,
    Column("id", Text, primary_key=True),
    owner("org_id", "organizations.id"),
    owner("user_id", "users.id"),
    required("name", Text),
    required("surfaces", Document(tuple[Surface, ...])),
    required("operator", Boolean),
    Column("token_hash", Text, nullable=False, unique=True),
    required("created_at", Moment),
    required("updated_at", Moment),
    Column("last_used_at", Moment),
    Column("revoked_at", Moment),
    Column("expires_at", Moment),
    Column("successor_id", Text),
    Index(None, "org_id"),
)

templates = Table(
    "templates",
    metadata,
    Column("id", Text, primary_key=True),
    # An organization's id, or "" for the operator's. NULL would escape the unique constraint.
    required("scope", Text),
    required("name", Text),
    required("description", Text),
    required("created_at", Moment),
    required("updated_at", Moment),
    Column("network_policy", Document(Policy)),
    Column("restore_hook", Document(tuple[str, ...])),
    Column("defaults", Document(Defaults)),
    UniqueConstraint("scope", "name"),
)

releases = Table(
    "releases",
    metadata,
    owner("template_id", "templates.id", key=True),
    Column("digest", Text, primary_key=True),
    required("content", Document(Release)),
    Column("inputs", Document(tuple[Input, ...])),
    Column("size_bytes", BigInteger, nullable=False, server_default="0"),
    Column("used_at", Moment, nullable=False, server_default="0"),  # when it was made, or last lost a tag
)

tags = Table(
    "tags",
    metadata,
    owner("template_id", "templates.id", key=True),
    Column("tag", Text, primary_key=True),
    required("digest", Text),
)

layers = Table(
    "layers",
    metadata,
    Column("digest", Text, primary_key=True),
    required("size_bytes", BigInteger),
    Column("used_at", Moment, nullable=False, server_default="0"),
)

build_cache = Table(
    "build_cache",
    metadata,
    Column("scope", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    required("content", Document(Cached)),
    required("used_at", Moment),
)

uploads = Table(
    "uploads",
    metadata,
    Column("id", Text, primary_key=True),
    owner("org_id", "organizations.id"),
    required("layer", Text),
    required("expires_at", Moment),
)

drafts = Table(
    "drafts",
    metadata,
    Column("id", Text, primary_key=True),
    owner("org_id", "organizations.id"),
    required("request", Document(Request)),
    required("expires_at", Moment),
)

builds = Table(
    "builds",
    metadata,
    Column("id", Text, primary_key=True),
    owner("org_id", "organizations.id"),
    required("name", Text),
    required("system", Boolean),
    required("request", Document(Request)),
    required("state", Word(BuildState)),
    required("attempts", Integer),
    Column("digest", Text),
    Column("fault", Document(Fault)),
    required("created_at", Moment),
    Column("completed_at", Moment),
    Index(None, "org_id", "id"),
    Index(None, "completed_at"),
)

build_logs = Table(
    "build_logs",
    metadata,
    owner("build_id", "builds.id", key=True),
    Column("sequence", BigInteger, primary_key=True),
    required("text", Text),
)

pools = Table(
    "pools",
    metadata,
    owner("template_id", "templates.id", key=True),
    Column("reference", Text, primary_key=True),
    Column("shape", Document(Shape), primary_key=True),
    required("slots", BigInteger),
)

registry_logins = Table(
    "registry_logins",
    metadata,
    owner("org_id", "organizations.id", key=True),
    Column("registry", Text, primary_key=True),
    required("username", Text),
    required("sealed", Text),
    required("updated_at", Moment),
)

sandboxes = Table(
    "sandboxes",
    metadata,
    Column("id", Text, primary_key=True),
    Column("org_id", Text, ForeignKey("organizations.id"), nullable=False),
    required("spec", Document(SandboxSpec)),
    required("state", Word(State)),
    required("generation", BigInteger),
    Column("image", Document(Image)),
    Column("shape", Document(Shape)),
    Column("node_id", Text),
    Column("snapshot_id", Text),
    Column("failure", Document(Failure)),
    Column("due_at", Moment),
    required("created_at", Moment),
    required("updated_at", Moment),
    Column("egress", Document(Egress), nullable=False, server_default="{}"),
    Column("clocks", Document(Clocks)),
    Column("memory_mib", BigInteger, nullable=False, server_default="0"),
    Column("snapshot_bytes", BigInteger, nullable=False, server_default="0"),
    Column("build_id", Text),
    Column("started", Document(Started)),
    Column("worker_id", Text, index=True),
    Index(None, "build_id"),
    Index(None, "org_id", "created_at", "id"),
    Index(None, "org_id", "state", "created_at", "id"),
    Index(None, "due_at"),
    Index(None, "snapshot_id"),
)

# The sandboxes' metadata once more, in a form that a filter can use.
labels = Table(
    "labels",
    metadata,
    owner("sandbox_id", "sandboxes.id", key=True),
    Column("key", Text, primary_key=True),
    required("value", Text),
    Index(None, "key", "value"),
)

operations = Table(
    "operations",
    metadata,
    # The order of acceptance, which a clock that steps back cannot disturb.
    Column("position", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    owner("org_id", "organizations.id"),
    required("action", Word(Action)),
    required("sandbox_id", Text),  # no foreign key: an operation outlives its sandbox
    required("state", Word(OperationState)),
    required("progress", Text),
    required("last_event", Integer),
    Column("fault", Document(Fault)),
    required("created_at", Moment),
    required("updated_at", Moment),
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
    owner("operation_id", "operations.id", key=True),
    Column("sequence", Integer, primary_key=True),
    required("type", Word(EventType)),
    required("message", Text),
    required("created_at", Moment),
)

_UNFINISHED = text("exit IS NULL")
sessions = Table(
    "sessions",
    metadata,
    Column("id", Text, primary_key=True),
    required("org_id", Text),
    owner("sandbox_id", "sandboxes.id"),
    required("spec", Document(Spec)),
    required("token_hash", Text),
    required("token_expires_at", Moment),
    Column("started_at", Moment),
    Column("exit", Document(Exit)),
    required("created_at", Moment),
    required("updated_at", Moment),
    required("expires_at", Moment),
    Column("kind", Word(Kind), nullable=False, server_default="process"),
    Column("revoked_at", Moment),
    Column("reconnects", BigInteger, nullable=False, server_default="0"),
    Column("scoped_by", Text),
    Index(None, "sandbox_id"),
    Index("ix_sessions_unfinished", "org_id", sqlite_where=_UNFINISHED, postgresql_where=_UNFINISHED),
    Index(None, "expires_at"),
)

scoped_tokens = Table(
    "scoped_tokens",
    metadata,
    Column("id", Text, primary_key=True),
    owner("sandbox_id", "sandboxes.id"),
    required("abilities", Document(tuple[Ability, ...])),
    Column("token_hash", Text, nullable=False, unique=True),
    required("issuer_hash", Text),
    required("created_at", Moment),
    required("expires_at", Moment),
    Index(None, "sandbox_id"),
    Index(None, "expires_at"),
)

exposures = Table(
    "exposures",
    metadata,
    owner("sandbox_id", "sandboxes.id", key=True),
    Column("port", Integer, primary_key=True),
    required("public", Boolean),
    required("open", Boolean),
    required("closings", BigInteger),
    required("created_at", Moment),
    required("updated_at", Moment),
)

snapshots = Table(
    "snapshots",
    metadata,
    Column("id", Text, primary_key=True),
    owner("org_id", "organizations.id"),
    required("sandbox_id", Text),  # no foreign key: a snapshot may outlive its sandbox
    Column("label", Text),
    required("retention", Word(Retention)),
    required("has_memory", Boolean),
    required("origin", Document(Origin)),
    required("ready", Boolean),
    required("size_bytes", BigInteger),
    required("created_at", Moment),
    Column("worker_id", Text, index=True),
    Index(None, "org_id", "id"),
    Index(None, "sandbox_id", "id"),
    Index(None, "retention"),
)

volumes = Table(
    "volumes",
    metadata,
    Column("id", Text, primary_key=True),
    owner("org_id", "organizations.id"),
    required("name", Text),
    required("size_mib", BigInteger),
    required("runtime", Word(RuntimeName)),
    required("ready", Boolean),
    required("version", BigInteger),
    required("created_at", Moment),
    Column("worker_id", Text, index=True),
    UniqueConstraint("org_id", "name"),
)

volume_uses = Table(
    "volume_uses",
    metadata,
    owner("volume_id", "volumes.id", key=True),
    owner("sandbox_id", "sandboxes.id", key=True),
    required("writable", Boolean),
    Index(None, "sandbox_id"),
)

credential_references = Table(
    "credential_references",
    metadata,
    Column("id", Text, primary_key=True),
    owner("org_id", "organizations.id"),
    required("name", Text),
    required("provider", Word(Provider)),
    required("sealed", Text),
    required("created_at", Moment),
    required("updated_at", Moment),
    Column("version", BigInteger, nullable=False, server_default="1"),
    Column("metadata", Document(dict[str, str]), nullable=False, server_default="{}"),
    UniqueConstraint("org_id", "name"),
)

credential_uses = Table(
    "credential_uses",
    metadata,
    owner("sandbox_id", "sandboxes.id", key=True),
    Column("reference_id", Text, primary_key=True),  # no foreign key: it may be one of config.toml's
    Index(None, "reference_id"),
)

egress_logs = Table(
    "egress_logs",
    metadata,
    Column("sandbox_id", Text, primary_key=True),  # no foreign key: a log outlives its sandbox
    owner("org_id", "organizations.id"),
    required("last_sequence", BigInteger),
    required("dropped", BigInteger),
    Column("last_batch", Text),
    Column("expires_at", Moment),
    Index(None, "expires_at"),
)

egress_events = Table(
    "egress_events",
    metadata,
    owner("sandbox_id", "egress_logs.sandbox_id", key=True),
    Column("sequence", BigInteger, primary_key=True),
    required("allowed", Boolean),
    required("event", Document(Event)),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("id", Text, primary_key=True),  # a hash of organization, route and key
    required("request_hash", Text),
    required("resource_id", Text),
    required("expires_at", Moment),
    Index(None, "expires_at"),
)
