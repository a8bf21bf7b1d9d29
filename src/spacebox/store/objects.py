"""The blob store: a bucket or a folder."""

import asyncio
import hashlib
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from spacebox.host import files
from spacebox.model.errors import unmet
from spacebox.model.limits import MIB
from spacebox.model.parcels import store_away

log = logging.getLogger(__name__)

_RANGE_BYTES = 8 * MIB
_PART_BYTES = 16 * MIB  # of 10,000 at most
_PARTS_AT_ONCE = 3


class Objects(ABC):
    _faults: tuple[type[Exception], ...] = (OSError,)

    @abstractmethod
    async def _put(self, key: str, chunks: AsyncIterator[bytes]) -> None: ...

    @abstractmethod
    async def _read(self, key: str, start: int, size: int) -> bytes: ...

    @abstractmethod
    async def _delete(self, key: str) -> None: ...

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except self._faults as error:
            log.warning("the blob store: %s", " ".join(str(error).split())[:400])  # it names hosts
            raise store_away("it has failed, or does not answer") from None

    async def put(self, key: str, chunks: AsyncIterator[bytes]) -> tuple[str, int]:
        """Returns its checksum and size."""
        digest, size, faults = hashlib.sha256(), 0, []

        async def counted() -> AsyncIterator[bytes]:
            nonlocal size
            try:
                async for chunk in chunks:
                    digest.update(chunk)
                    size += len(chunk)
                    yield chunk
            except Exception as error:  # which the library would pass off as its own
                faults.append(error)
                raise

        with self._reaching():
            try:
                await self._put(key, counted())
            except Exception:
                if not faults:
                    raise
        if faults:
            raise faults[0]
        return f"sha256:{digest.hexdigest()}", size

    async def get(self, key: str, size: int) -> AsyncIterator[bytes]:
        """In ranges, so that a fault costs one of them."""
        for start in range(0, size, _RANGE_BYTES):
            with self._reaching():
                try:
                    chunk = await self._read(key, start, min(_RANGE_BYTES, size - start))
                except FileNotFoundError:
                    raise unmet(f"the object {key} is gone from the blob store", "blob_lost") from None
            yield chunk

    async def delete(self, key: str) -> None:
        with self._reaching():
            await self._delete(key)

    async def probe(self) -> None:
        async def content() -> AsyncIterator[bytes]:
            yield b"spacebox"

        await self.put(key := f"probes/{os.urandom(8).hex()}", content())
        await self.delete(key)


class Folder(Objects):
    def __init__(self, root: Path) -> None:
        self._root = root

    async def _put(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        files.make_folder((path := self._root / key).parent)
        with path.open("xb") as file:
            async for chunk in chunks:
                await asyncio.to_thread(file.write, chunk)
        for each in (path, path.parent, self._root):
            await asyncio.to_thread(files.sync, each)

    async def _read(self, key: str, start: int, size: int) -> bytes:
        with (self._root / key).open("rb") as file:
            return await asyncio.to_thread(os.pread, file.fileno(), size, start)

    async def _delete(self, key: str) -> None:
        await asyncio.to_thread((self._root / key).unlink, missing_ok=True)


class Bucket(Objects):
    def __init__(self, url: str) -> None:
        from obstore.exceptions import BaseError
        from obstore.store import S3Store

        self._faults = (OSError, BaseError)
        parts = urlsplit(url)
        config: Any = dict(parse_qsl(parts.query))
        if parts.username:
            config |= {"access_key_id": unquote(parts.username)}
            config |= {"secret_access_key": unquote(parts.password or "")}
        plain = config.get("endpoint", os.environ.get("AWS_ENDPOINT_URL", "")).startswith("http:")
        backoff: Any = {
            "init_backoff": timedelta(seconds=0.1),
            "max_backoff": timedelta(seconds=2),
            "base": 2,
        }
        self._store = S3Store(
            parts.hostname,
            prefix=unquote(parts.path).strip("/") or None,
            config=config,
            client_options={"allow_http": plain, "connect_timeout": "3s", "timeout": "60s"},
            retry_config={"backoff": backoff, "max_retries": 6, "retry_timeout": timedelta(seconds=10)},
        )

    async def _put(self, key: str, chunks: AsyncIterator[bytes]) -> None:
        await self._store.put_async(key, chunks, chunk_size=_PART_BYTES, max_concurrency=_PARTS_AT_ONCE)

    async def _read(self, key: str, start: int, size: int) -> bytes:
        return bytes(await self._store.get_range_async(key, start=start, length=size))

    async def _delete(self, key: str) -> None:
        await self._store.delete_async(key)


def folder_of(url: str | None) -> Path | None:
    return Path(unquote(urlsplit(url).path)) if url and url.startswith("file:") else None


def at(url: str) -> Objects:
    return Folder(folder) if (folder := folder_of(url)) else Bucket(url)
