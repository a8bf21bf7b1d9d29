"""Hands each instance's listeners and policy to the gateway, and notices when that has to be done again."""

import asyncio
import errno
import socket
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.model.egress.packages import PackageSources
from spacebox.model.egress.policy import ranges
from spacebox.model.egress.verdict import Rules
from spacebox.model.errors import Code, SpaceError
from spacebox.wire import gateway as wire
from spacebox.wire.grants import Grant
from spacebox.worker import network
from spacebox.worker.declared_secrets import DeclaredSecrets
from spacebox.worker.equipment import Equipment
from spacebox.worker.gateway_link import GatewayLink
from spacebox.worker.installed import Installed
from spacebox.worker.package_indexes import PackageIndexes

_GATEWAY_SECONDS = 30
_RETRY_SECONDS = 0.05
_SECRET_SECONDS = 2


class Enclosed(Protocol):
    """An instance, or a program of the host that fetches for a tenant."""

    @property
    def folder(self) -> Path: ...

    @property
    def netns(self) -> Path: ...


@dataclass(frozen=True)
class _InForce:
    version: int
    declared: dict[str, int]
    """A hash of each value, by name."""


class Egress:
    """It keeps no policy and no secret. Where `version` is not the store's, control sends them again."""

    def __init__(self, task: Task, installed: Installed, announce: Callable[[], None]) -> None:
        self._settings = settings = task.settings
        self._announce = announce
        self._seconds = max(_GATEWAY_SECONDS, settings.kvm_trial_seconds)
        self.link = GatewayLink(Home(settings.home).gateway_socket, self._seconds)
        self._secrets = DeclaredSecrets(settings.declared_secrets, task.secret_variables)
        self._in_force: dict[str, _InForce | None] = {}
        self._attended = asyncio.Event()
        self._gateways = 0
        self.indexes = PackageIndexes(task, installed)

    def adopt(self, instance: Enclosed) -> None:
        """Its connections go on under the policy that the gateway has."""
        self._in_force.setdefault(instance.folder.name, None)

    def version(self, instance: Enclosed) -> int | None:
        in_force = self._in_force.get(instance.folder.name)
        return in_force.version if in_force else None

    async def follow_gateway(self) -> None:
        while True:
            with suppress(OSError):
                async with self.link.retaining(list(self._in_force)) as channel:
                    self._attended.set()
                    await channel.hung_up()
            self._attended.clear()
            self._gateways += 1
            self._in_force = dict.fromkeys(self._in_force)
            self._announce()
            await asyncio.sleep(_RETRY_SECONDS)

    async def follow_secrets(self) -> None:
        while self._settings.declared_secrets:
            await asyncio.sleep(_SECRET_SECONDS)
            names = {name for each in self._in_force.values() if each for name in each.declared}
            hashes = {name: hash(await asyncio.to_thread(self._secrets.read, name)) for name in names}
            for instance, each in self._in_force.items():
                if each and any(hashes.get(name, known) != known for name, known in each.declared.items()):
                    self._in_force[instance] = None
                    self._announce()

    async def packages_for(self, grant: Grant) -> PackageSources:
        wanted = grant.policy.allow_packages and self._settings.egress_packages
        return await self.indexes.sources() if wanted else PackageSources()

    async def _admit(self, instance: Enclosed, charter: wire.Charter) -> None:
        with ExitStack() as stack:
            listeners: list[socket.socket] = []
            try:
                listeners = [stack.enter_context(each) for each in network.listen(instance.netns)]
            except OSError as error:
                if error.errno != errno.EADDRINUSE:  # which says that a gateway has them
                    raise
            await self.link.admit(wire.Admit(instance.folder.name, charter), listeners)

    async def govern(self, instance: Enclosed, sandbox_id: str, grant: Grant) -> Equipment:
        """Returns once the gateway has acknowledged it."""
        settings, policy = self._settings, grant.policy
        packages = await self.packages_for(grant)
        values = {name: await asyncio.to_thread(self._secrets.read, name) for name in grant.declared.values()}
        secrets = grant.secrets | {
            key: value for key, name in grant.declared.items() if (value := values[name])
        }
        opened = ranges(settings.egress_private_ranges) + grant.opened
        refused = ranges(settings.egress_refused_ranges)
        rules = Rules(policy, opened, refused, packages.destinations + grant.trusted)
        authority = grant.authority
        charter = wire.Charter(
            sandbox_id, rules, secrets, authority.key + authority.certificate if authority else None
        )
        self._in_force[instance.folder.name] = None
        cause = "it did not answer"
        with suppress(TimeoutError):
            async with asyncio.timeout(self._seconds):
                while True:
                    await self._attended.wait()
                    gateway = self._gateways
                    try:
                        await self._admit(instance, charter)
                    except OSError as error:
                        cause = repr(error)
                    else:
                        if gateway == self._gateways:
                            hashes = {name: hash(value) for name, value in values.items()}
                            self._in_force[instance.folder.name] = _InForce(grant.version, hashes)
                            return Equipment.of(policy, authority, packages)
                    await asyncio.sleep(_RETRY_SECONDS)
        raise SpaceError(Code.SERVICE_UNAVAILABLE, f"the gateway did not take the policy: {cause}")

    async def release(self, instance: Enclosed) -> None:
        if (name := instance.folder.name) in self._in_force:
            del self._in_force[name]
            with suppress(OSError):  # a dead gateway holds nothing
                await self.link.release(name)
