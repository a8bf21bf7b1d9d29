"""Writing, locking and removing files so that a crash leaves nothing half done."""

import fcntl
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

Owner = tuple[int, int]


def sync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def replace(path: Path, data: bytes, *, owner: Owner | None = None, durable: bool = True) -> None:
    """The file is whole or absent, with mode 0600. `durable` extends that to a power cut."""
    partial = path.with_name(path.name + ".partial")
    partial.unlink(missing_ok=True)
    with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        if owner:
            os.fchown(file.fileno(), *owner)
        file.write(data)
        file.flush()
        if durable:
            os.fsync(file.fileno())
    partial.rename(path)
    if durable:
        sync(path.parent)


def make_folder(path: Path, mode: int = 0o700, owner: Owner | None = None) -> None:
    """Missing parents get the same owner. A folder that exists is left as it is."""
    if not path.is_dir():
        make_folder(path.parent, 0o755, owner)
        path.mkdir(mode, exist_ok=True)
        path.chmod(mode)
        if owner:
            os.chown(path, *owner)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        try:
            shutil.rmtree(path)
        except RecursionError:  # a tenant's layer may be that deep
            subprocess.run(["rm", "-rf", "--one-file-system", "--", path], check=True)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def _try_lock(path: Path) -> Iterator[tuple[int, bool]]:
    fd = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    try:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = True
        except BlockingIOError:
            held = False
        yield fd, held
    finally:
        os.close(fd)


@contextmanager
def lock(path: Path, when_held: Callable[[], None] = lambda: None) -> Iterator[int]:
    """Waits for the lock on a file or folder, unless `when_held` raises."""
    with _try_lock(path) as (fd, held):
        if not held:
            when_held()
            fcntl.flock(fd, fcntl.LOCK_EX)
        yield fd


@contextmanager
def lock_within(path: Path, seconds: float) -> Iterator[int]:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with _try_lock(path) as (fd, held):
            if held:
                yield fd
                return
        time.sleep(0.02)
    raise TimeoutError(f"{path} stayed locked for {seconds:.0f} s")


@contextmanager
def lock_if_free(path: Path) -> Iterator[bool]:
    with _try_lock(path) as (_, held):
        yield held


@contextmanager
def short_path(path: Path) -> Iterator[str]:
    """An address for a Unix socket whose own path may be longer than the kernel's 107 bytes."""
    folder = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
