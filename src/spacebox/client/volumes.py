"""A volume, on asyncio."""

from typing import Literal, Self, Unpack
from urllib.parse import quote

from spacebox.client import discovery
from spacebox.client.discovery import Where
from spacebox.client.link import Json, Link, new_key

Runtime = Literal["firecracker", "gvisor"]

_PATH = "/v1/volumes"


class AsyncVolume:
    """Its attributes are those of the moment at which it was read."""

    def __init__(self, link: Link, shown: Json) -> None:
        self._link = link
        self.id: str = shown["id"]
        self.name: str = shown["name"]
        self.size_mib: int = shown["size_mib"]
        self.runtime: Runtime = shown["runtime"]
        self.writer: str | None = shown["writer"]
        self.readers: list[str] = shown["readers"]

    @classmethod
    async def made(cls, link: Link, name: str, size_mib: int, runtime: str | None) -> Self:
        body = {"name": name, "size_mib": size_mib, "runtime": runtime}
        return cls(link, await link.call("POST", _PATH, body, headers=new_key()))

    @classmethod
    async def named(cls, link: Link, name: str) -> Self:
        return cls(link, await link.call("GET", f"{_PATH}/{quote(name, safe='')}"))

    @classmethod
    async def listed(cls, link: Link) -> list[Self]:
        return [cls(link, each) for each in await link.items(_PATH)]

    @classmethod
    async def create(
        cls, name: str, size_mib: int = 1024, runtime: Runtime | None = None, **where: Unpack[Where]
    ) -> Self:
        return await cls.made(discovery.asyncio_link(where), name, size_mib, runtime)

    @classmethod
    async def get(cls, name: str, **where: Unpack[Where]) -> Self:
        return await cls.named(discovery.asyncio_link(where), name)

    @classmethod
    async def find(cls, **where: Unpack[Where]) -> list[Self]:
        return await cls.listed(discovery.asyncio_link(where))

    async def delete(self) -> None:
        await self._link.call("DELETE", f"{_PATH}/{self.id}")
