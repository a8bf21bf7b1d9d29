"""Turns an image into layers: one in a registry, an OCI layout, or an archive of `docker save`."""

import asyncio
import posixpath
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from weakref import WeakValueDictionary

from spacebox.control.builds.logins import Logins
from spacebox.control.builds.workshop import Workshop, key_of, stacked
from spacebox.control.egress_events import EgressEvents
from spacebox.host.settings import Settings
from spacebox.model import limits
from spacebox.model.builds import manifests, registries
from spacebox.model.builds.images import ImageName
from spacebox.model.builds.manifests import Blob, Manifest, bad_image
from spacebox.model.builds.requests import Cached
from spacebox.model.egress.policy import Policy
from spacebox.model.errors import SpaceError, excerpt, unmet
from spacebox.model.quotas import whole_mib
from spacebox.wire import layers as wire
from spacebox.wire.grants import Grant

_INDEXES = 4  # Limit on templates: The nesting of an image's indexes
_WANTS_LOGIN = re.compile(r"unauthorized|authentication required|invalid username|denied")


async def _descend(
    data: bytes, fetch: Callable[[Blob], Awaitable[bytes]], wanted: str | None = None
) -> tuple[Manifest, str]:
    """From an index to this platform's manifest, and its digest."""
    for _ in range(_INDEXES):
        if isinstance(found := manifests.read(data, wanted), Manifest):
            return found, manifests.digest_of(data)
        data, wanted = manifests.verified(await fetch(found), found.digest, "manifest"), None
    raise bad_image(f"the image has more than {_INDEXES} indexes inside each other")


async def _finished(shop: Workshop, config: bytes, stack: wire.Stack, digest: str) -> Cached:
    image = manifests.read_config(config)
    if image.layers != stack:
        raise bad_image("the image's layers do not match the digests in its configuration")
    if image.workdir and image.workdir != "/":  # as Docker does when it runs one
        made = await shop.copy(wire.Copy(shop.holder.name, stack, posixpath.normpath(image.workdir)))
        image = replace(image, layers=stacked(stack, made))
    return Cached(image, digest, manifests.has_triggers(config))


async def from_archive(shop: Workshop, archive: str, wanted: str | None) -> Cached:
    async def read(path: str) -> bytes:
        limits.check_text(path, limits.PATH_BYTES, "archive", "a path in the archive")
        if (data := await shop.read((archive,), path)) is None:
            raise bad_image(f"the archive lacks its file {excerpt(path)}")
        return data

    parts: list[tuple[str, str | None]]
    if listing := await shop.read((archive,), "manifest.json"):
        saved = manifests.read_saved(listing, wanted)
        config, parts = await read(saved.config), [(path, None) for path in saved.layers]
        if named := re.search(r"[0-9a-f]{64}", saved.config):
            manifests.verified(config, f"sha256:{named[0]}", "configuration")
        digest = manifests.digest_of(config)
    elif index := await shop.read((archive,), "index.json"):
        manifest, digest = await _descend(index, lambda blob: read(blob.path), wanted)
        config = manifests.verified(await read(manifest.config.path), manifest.config.digest, "configuration")
        parts = [(blob.path, blob.digest) for blob in manifest.layers]
    else:
        raise bad_image("the archive is neither an OCI layout nor one of `docker save`")
    manifests.read_config(config)
    stack = [await shop.make(wire.Extract(shop.holder.name, archive, *part)) for part in parts]
    return await _finished(shop, config, tuple(stack), digest)


class Images:
    def __init__(self, settings: Settings, logins: Logins, events: EgressEvents) -> None:
        self._settings = settings
        self._logins = logins
        self._events = events
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def route(self, name: ImageName) -> registries.Route:
        return registries.route(name, self._settings.image_registries, self._settings.image_mirrors)

    def key(self, name: ImageName) -> str:
        return key_of("image", self.route(name).to(name.digest or name.tag or "latest"))

    def _turn(self, name: str, at_once: int) -> asyncio.Semaphore:
        return self._turns.setdefault(name, asyncio.Semaphore(at_once))

    async def _pull(self, shop: Workshop, name: ImageName, sealed_login: str | None) -> Cached:
        route = self.route(name)
        grant = Grant(1, Policy(allow_by_default=True), trusted=(route.trusted,) if route.trusted else ())
        logins = await self._logins.to(shop.org_id, route.registry, sealed_login)

        def remote(version: str) -> wire.Remote:
            return wire.Remote(route.to(version), route.plain, logins, grant, shop.logged_as)

        async def look(version: str) -> bytes:
            return (await shop.ask(wire.Look(remote(version)), wire.Content)).data

        top = await look(name.digest or name.tag or "latest")
        manifests.verified(top, top_digest := name.digest or manifests.digest_of(top), "manifest")
        if same := await shop.recall(key_of("manifest", top_digest)):
            return same
        manifest, digest = await _descend(top, lambda blob: look(blob.digest))
        # Only what this scope has pulled itself: naming a digest must not be enough to get another's layer.
        found = {blob.digest: await shop.recall(key_of("blob", blob.digest)) for blob in manifest.layers}
        known = {blob: cached.image.layers[0] for blob, cached in found.items() if cached}
        size = whole_mib(sum(blob.size_bytes for blob in manifest.layers if blob.digest not in known))
        shop.say(f"pulling {len(found) - len(known)} of the {len(found)} layers of {name}, {size} MiB")
        pulled = await shop.ask(
            wire.Pull(shop.holder.name, remote(digest), manifest, tuple(known)), wire.Pulled
        )
        for blob, layer in pulled.layers.items():
            known[blob] = await shop.take(layer)
            await shop.remember(key_of("blob", blob), Cached.of((layer.digest,)))
        config = manifests.verified(pulled.config.data, manifest.config.digest, "configuration")
        cached = await _finished(
            shop, config, tuple(known[blob.digest] for blob in manifest.layers), top_digest
        )
        await shop.remember(key_of("manifest", top_digest), cached)
        return cached

    async def obtain(
        self, shop: Workshop, name: ImageName, *, anew: bool = False, sealed_login: str | None = None
    ) -> Cached:
        async with self._turn(f"{shop.scope} {(key := self.key(name))}", 1):
            if not anew and (cached := await shop.recall(key)):
                return cached
            try:
                async with self._turn(shop.org_id, limits.BUILDS_AT_ONCE):
                    cached = await self._pull(shop, name, sealed_login)
            except SpaceError as error:
                if error.details.get("reason") != "refused":
                    raise
                hint = await self._events.last_denial(shop.org_id, shop.logged_as, shop.worker_id)
                if not hint and _WANTS_LOGIN.search(error.message):
                    hint = ". If it exists, it may need `spacebox registry login`"
                raise unmet(f"cannot pull {name}: {error.message}{hint}", "pull_failed") from None
            await shop.remember(key, cached)
            return cached
