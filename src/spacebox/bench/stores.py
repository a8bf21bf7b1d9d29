"""PostgreSQL against SQLite, and a full database against an empty one."""

import os
import signal
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path

from sqlalchemy import Connection

from spacebox.bench.figures import Row, compare, timed
from spacebox.bench.ours import Ours
from spacebox.bench.twins import beside, warm_create
from spacebox.host import tasks
from spacebox.model import ids
from spacebox.model.parcels import Blob, Kind, Saved
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import State
from spacebox.store import fleet_schema, postgresql, sandboxes, schema

_NOBODY = 65534
_PAGE, _BATCH, _READS = 100, 5000, 5
_CREATE, _GET, _LIST = "a create from a pool", "a get", f"a page of {_PAGE}"


@contextmanager
def _server(programs: Path) -> Iterator[str]:
    """As it comes, so every commit is synced. This network namespace is the benchmark's own."""
    with tempfile.TemporaryDirectory(prefix="spacebox-", dir="/var/tmp") as folder:
        os.chown(folder, _NOBODY, _NOBODY)
        # It gets past the closed folders above its programs, and dies with the benchmark.
        reading = [f"--{kind}=-all,+dac_read_search" for kind in ("inh-caps", "ambient-caps")]
        reading += ["--securebits=+no_setuid_fixup"]  # or access() would go without it
        become = [
            "setpriv",
            f"--reuid={_NOBODY}",
            f"--regid={_NOBODY}",
            "--clear-groups",
            "--pdeathsig=KILL",
            *reading,
        ]
        quiet = partial(subprocess.Popen, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        if quiet(
            [*become, programs / "initdb", "-N", "-Ubench", "-Atrust", "-EUTF8", "--no-locale", "data"]
        ).wait():
            raise OSError(f"{programs}/initdb has failed")
        with quiet(
            [*become, programs / "postgres", "-Ddata", "-k", folder, "-h127.0.0.1", "-p5432"]
        ) as server:
            try:
                while quiet([programs / "pg_isready", "-h127.0.0.1"]).wait():
                    if server.poll() is not None:
                        raise OSError(f"{programs}/postgres did not start")
                    time.sleep(0.1)
                yield "postgresql://bench@127.0.0.1:5432/"
            finally:
                server.send_signal(signal.SIGINT)


def _store(db: Connection, model: Sandbox, count: int) -> None:
    """Suspended ones, each with its snapshot in the blob store. Neither is real."""
    saved = Saved(1, 1, True, True, "", (), ())
    for start in range(0, count, _BATCH):
        made = [
            replace(
                model,
                id=ids.mint(ids.Prefix.SANDBOX),
                snapshot_id=ids.mint(ids.Prefix.SNAPSHOT),
                created_at=model.created_at - timedelta(seconds=number),
            )
            for number in range(start, min(count, start + _BATCH))
        ]
        rows = [{column.name: getattr(each, column.name) for column in schema.sandboxes.c} for each in made]
        db.execute(schema.sandboxes.insert(), rows)
        stored = (
            Blob(each.id, each.created_at, Kind.SNAPSHOT.of(str(each.snapshot_id)), "", 1, each.id, saved)
            for each in made
        )
        db.execute(fleet_schema.blobs.insert(), list(map(vars, stored)))


def _fill(ours: Ours, url: str, count: int) -> None:
    name = ours.create_with(ours.disk_mib)
    with postgresql.open_engine(url).connect() as db:
        model = sandboxes.get(db, name)
        assert model
        db.exec_driver_sql("BEGIN")
        _store(db, replace(model, state=State.SUSPENDED, worker_id=None, node_id=None), count)
        db.commit()
        db.exec_driver_sql("VACUUM ANALYZE")
        db.exec_driver_sql("CHECKPOINT")
    ours.delete(name)


def _sample(subjects: Sequence[Ours], count: int) -> list[dict[str, list[float]]]:
    found: list[dict[str, list[float]]] = [defaultdict(list) for _ in subjects]
    for _ in range(count):
        for ours, samples in zip(subjects, found, strict=True):
            name, length = warm_create(ours)
            samples[_CREATE].append(length)
            for measure, path in ((_GET, f"/v1/sandboxes/{name}"), (_LIST, f"/v1/sandboxes?limit={_PAGE}")):
                samples[measure] += [timed(partial(ours.client.call, "GET", path)) for _ in range(_READS)]
            ours.delete(name)
    return found


def run(task: tasks.Task, on_sqlite: Ours, programs: Path, stored: int, count: int) -> Row:
    """The empty database has one page of sandboxes, so that its list has as much to show."""
    with ExitStack() as stack:
        server, subjects = stack.enter_context(_server(programs)), {}
        for name in ("empty", "full"):
            with postgresql.open_engine(f"{server}postgres").connect() as db:
                db.exec_driver_sql(f"CREATE DATABASE bench_{name}")
            subjects[name] = stack.enter_context(
                beside(task, on_sqlite, name, database_url=f"{server}bench_{name}")
            )
        empty, full = subjects.values()
        mine, theirs = _sample([empty, on_sqlite], count)
        measures = [compare(f"{_CREATE} on PostgreSQL", "ms", mine[_CREATE], theirs[_CREATE], 1.5)]
        _fill(empty, f"{server}bench_empty", _PAGE)
        for before, now in ((0, stored // 10), (stored // 10, stored)):
            _fill(full, f"{server}bench_full", now - before)
            mine, theirs = _sample([full, empty], count)
            measures += [
                compare(f"{name} among {now}", "ms", its, theirs[name], 1.2) for name, its in mine.items()
            ]
    return {"stores": measures}
