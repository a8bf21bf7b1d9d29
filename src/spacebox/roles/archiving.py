"""The tasks on an installation's stores: migrate, backup and restore. As root, each becomes control first."""

import asyncio
import json
import os
import signal
import zipfile
import zlib
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.model.errors import invalid, unmet
from spacebox.model.keyrings import Ring
from spacebox.roles import provisions, unprivileged
from spacebox.wire import codec

T = TypeVar("T")

_SETTINGS, _RESTORED_SETTINGS = "config.toml", "config.restored.toml"


def _carried(home: Home) -> dict[str, Path]:
    paths = (
        home.operator_key,
        home.tenant_key,
        home.console_password,
        home.certificate_key,
        home.root / _SETTINGS,
    )
    return {str(path.relative_to(home.root)): path for path in paths}


def _as_control(task: Task, work: Callable[[], Awaitable[object]]) -> object:
    """In a child, whose result comes back as JSON."""
    home = Home(task.settings.home)
    files.make_folder(home.root, owner=task.owner)
    files.make_folder(home.run, 0o755)
    files.make_folder(home.stage)
    uid = provisions.control_uid(task.settings, home, home.control)
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            unprivileged.confine_control(task, uid)
            outcome = {"result": asyncio.run(_awaited(work))}
        except BaseException as error:
            outcome = {"error": str(error) or repr(error)}
        with open(writing, "w") as file:
            json.dump(outcome, file)
        os._exit(0)
    os.close(writing)
    try:
        with open(reading) as file:
            outcome = json.loads(file.read() or '{"error": "it was killed"}')
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    if "error" in outcome:
        raise unmet(str(outcome["error"]))
    return outcome["result"]


async def _awaited(work: Callable[[], Awaitable[T]]) -> T:
    return await work()


def migrate(task: Task) -> None:
    async def work() -> None:
        from spacebox.control import installation

        await installation.open_database(task.settings).upgrade()

    _as_control(task, work)


def check_revision(task: Task) -> None:
    async def work() -> None:
        from spacebox.control import backups, installation

        await installation.open_database(task.settings).read(backups.require_current)

    _as_control(task, work)


def backup(task: Task) -> None:
    home = Home(task.settings.home)
    carried = {name: path.read_text("latin-1") for name, path in _carried(home).items() if path.exists()}

    async def work() -> object:
        from spacebox.control import backups, installation

        db = installation.open_database(task.settings)
        parts = await installation.open_parts(task.settings, db, apart=task.arguments["apart"])
        return await backups.write(parts, out, carried, live=task.arguments["live"])

    with open(os.open(task.arguments["path"], os.O_WRONLY | os.O_NOFOLLOW), "wb", buffering=0) as out:
        counts = _as_control(task, work)
        os.fsync(out.fileno())
    print(json.dumps(counts))


def _put_files(task: Task, carried: dict[str, str]) -> None:
    home = Home(task.settings.home)
    for name, path in _carried(home).items():
        if name in carried:
            owner = None if path == home.certificate_key else task.owner
            files.make_folder(path.parent, owner=owner)
            target = path.with_name(_RESTORED_SETTINGS) if name == _SETTINGS else path
            files.replace(target, carried[name].encode("latin-1"), owner=owner)


def restore(task: Task) -> None:
    settings, home = task.settings, Home(task.settings.home)
    if home.admission.exists() or any(
        any(each.glob("*")) for each in (home.instances, home.snapshots, home.volumes)
    ):
        raise unmet(f"{home.root} holds sandboxes; restore into a new SPACE_HOME")

    async def work() -> object:
        from spacebox.control import installation, restoring
        from spacebox.store import objects

        def keep_keys() -> None:
            files.replace(home.master_key, bytes.fromhex(manifest.master_key))
            if not settings.database_url:
                files.replace(home.authority, manifest.authority.encode())
                files.replace(home.keyring, codec.encode(manifest.ring or Ring()))

        try:
            with zipfile.ZipFile(source) as archive:
                manifest = restoring.read_manifest(archive)
                if (settings.master_key or manifest.master_key).lower() != manifest.master_key:
                    raise unmet(
                        "SPACE_MASTER_KEY is not the backup's; unset it, and the restore says where that is"
                    )
                store = installation.open_objects(settings, apart=False)[0]
                db, shared = installation.open_database(settings), bool(settings.database_url)
                counts = await restoring.restore(
                    db, store or objects.Folder(home.blobs), archive, manifest, shared, keep_keys
                )
                db.close()
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError, zlib.error) as error:
            raise invalid(f"{task.arguments['path']} is no backup, or is damaged: {error}") from None
        return counts, manifest.files

    def refuse() -> None:
        raise unmet("this home's server is running; stop it first")

    files.make_folder(home.root, owner=task.owner)
    files.make_folder(home.run, 0o755)
    with open(task.arguments["path"], "rb") as source, files.lock(home.server_lock, refuse):
        result = _as_control(task, work)
        assert isinstance(result, list)
        _put_files(task, result[1])
    print(json.dumps(result[0]))
