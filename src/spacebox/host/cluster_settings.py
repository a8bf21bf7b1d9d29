"""The settings that make one host a fleet."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from spacebox.host import values
from spacebox.host.declaring import setting
from spacebox.host.values import Address

_BLOB_URL = "s3://[KEY:SECRET@]BUCKET[/PREFIX][?endpoint=URL&region=NAME], or file:///FOLDER"
_ENCODED = "; a /, ?, # or @ in a password is written %2F, %3F, %23 or %40"


def database_url(text: str) -> str:
    if not re.fullmatch(r"postgres(ql)?://([^\s/?#@]*@)?[^\s/?#@]*/[^\s/?#@]+(\?\S*)?", text):
        raise ValueError("postgresql://USER:PASSWORD@HOST:PORT/DATABASE" + _ENCODED)
    return text


def blob_url(text: str) -> str:
    if re.fullmatch(r"file:///[^?#]+", text):
        return text
    if not re.fullmatch(r"s3://([^\s/?#@:]+:[^\s/?#@]+@)?[a-z0-9][a-z0-9.-]+(/[^\s?#@]*)?(\?[^\s#]*)?", text):
        raise ValueError(_BLOB_URL + _ENCODED)
    options = dict(parse_qsl(urlsplit(text).query, keep_blank_values=True))
    if set(options) - {"endpoint", "region"} or not re.match(
        r"https?://.", options.get("endpoint", "http://x")
    ):
        raise ValueError(_BLOB_URL)
    return text


def _master_key(text: str) -> str:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise ValueError("64 hex digits, as from `openssl rand -hex 32`")
    return text


@dataclass(frozen=True, kw_only=True)
class ClusterSettings:
    database_url: str | None = setting(
        None, database_url, "PostgreSQL, in place of the home's SQLite. See cluster.md.", secret=True
    )
    blob_url: str | None = setting(
        None, blob_url, "The S3 bucket or the folder for layers and snapshots. See cluster.md.", secret=True
    )
    master_key: str | None = setting(
        None, _master_key, "The key that all replicas share, in hex. Else the home's own.", secret=True
    )
    placement: str = setting(
        "direct", values.choice("direct", "kubernetes"), "Who chooses workers: `direct` or `kubernetes`."
    )
    kubernetes_name: str = setting(
        "spacebox", values.host_name, "The ConfigMap that describes the pods. See kubernetes.md."
    )
    kubernetes_cpu_overcommit: float = setting(
        1.0, values.positive, "A pod asks for its sandbox's CPUs divided by this."
    )
    kubernetes_schedule_seconds: int = setting(
        120, values.whole(1, 86400), "How long a start waits for its pod to get a node with a worker."
    )
    worker_certificate_seconds: int = setting(
        7 * 86400, values.whole(10), "How long a worker's certificate lasts. It is renewed halfway."
    )
    control_url: str | None = setting(None, values.url, "For a worker: the API that it joins.")
    join_token: str | None = setting(
        None, values.token, "For a worker's first start: from `spacebox fleet token`.", secret=True
    )
    join_token_file: Path | None = setting(None, values.path, "A file with that token.")
    worker_name: str | None = setting(None, values.host_name, "A worker's name. Else its host's.")
    worker_listen: Address = setting(
        Address("0.0.0.0", 8443), values.address, "Where a worker listens for control."
    )
    worker_address: Address | None = setting(
        None, values.address, "By which control reaches it. Else its address on the way to control."
    )
    worker_cache_mib: int = setting(
        32768, values.whole(0), "Disk for a worker's idle copies of what the blob store has."
    )


# No role but control gets these, and no scratch home.
OF_CONTROL = ("database_url", "blob_url", "master_key", "metrics_token")
