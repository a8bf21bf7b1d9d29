"""The tables of workers, replicas and blobs. A change here needs a migration."""

from sqlalchemy import BigInteger, Boolean, Column, Index, Table, Text

from spacebox.model.fleet import Load, Mode, Offer
from spacebox.model.parcels import Saved
from spacebox.store.columns import Document, Moment, Word, owner, required
from spacebox.store.schema import metadata as metadata

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    required("created_at", Moment),
    required("address", Text),
    required("public_key", Text),
    required("mode", Word(Mode)),
    required("reachable", Boolean),
    Column("offer", Document(Offer)),
    required("load", Document(Load)),
    required("programs", Document(tuple[str, ...])),
)

join_tokens = Table(
    "join_tokens",
    metadata,
    Column("id", Text, primary_key=True),
    required("uses", BigInteger),
    required("expires_at", Moment),
)

# Each row is a lease, by the database's own clock.
replicas = Table("replicas", metadata, Column("id", Text, primary_key=True), required("seen_at", Moment))

claims = Table(
    "claims",
    metadata,
    Column("name", Text, primary_key=True),
    owner("replica_id", "replicas.id"),
    Index(None, "replica_id"),
)

# What replicas must agree on, sealed with the master key.
shared_keys = Table("shared_keys", metadata, Column("name", Text, primary_key=True), required("sealed", Text))

blobs = Table(
    "blobs",
    metadata,
    Column("key", Text, primary_key=True),
    required("created_at", Moment),
    Column("parcel", Text, unique=True),
    required("checksum", Text),
    required("size_bytes", BigInteger),
    Column("sandbox_id", Text),
    Column("saved", Document(Saved)),
    Column("drop_at", Moment),
    Column("vouched", Boolean, nullable=False, index=True),
    Index(None, "sandbox_id"),
    Index(None, "drop_at"),
)

blob_needs = Table(
    "blob_needs",
    metadata,
    owner("key", "blobs.key", key=True),
    Column("parcel", Text, primary_key=True),
    Index(None, "parcel"),
)

reservations = Table(
    "reservations",
    metadata,
    Column("name", Text, primary_key=True),
    required("vcpu", BigInteger),
    required("memory_mib", BigInteger),
    Column("only_on", Text),
    required("not_on", Document(tuple[str, ...])),
    Column("sandbox_id", Text),
    required("generation", BigInteger),
    required("made", Boolean),
    Column("worker_id", Text),
    Column("problem", Text),
    required("evicted", Boolean),
    Index(None, "sandbox_id"),
)
