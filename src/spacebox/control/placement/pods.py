"""The reservations' pods, and the Secret with the workers' token, on Kubernetes' API."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, cast

import httpx2
from lightkube import ApiError, AsyncClient, ConfigError, KubeConfig
from lightkube.resources.core_v1 import ConfigMap, Pod, Secret
from lightkube.types import PatchType

from spacebox.host.settings import Settings
from spacebox.model.errors import Code, SpaceError
from spacebox.model.fleet import Reservation

_LABEL, _FINALIZER = "spacebox.dev/reserves", "spacebox.dev/move"
_PAGE = 500


@dataclass(frozen=True)
class Standing:
    node: str | None = None
    ending: bool = False
    problem: str | None = None
    """The scheduler's."""
    held: bool = True
    """By the finalizer."""


def _standing(pod: Pod) -> Standing:
    assert pod.metadata and pod.spec
    conditions = (pod.status and pod.status.conditions) or []
    refusals = (each.message for each in conditions if (each.type, each.status) == ("PodScheduled", "False"))
    ending = bool(
        pod.metadata.deletionTimestamp or (pod.status and pod.status.phase in ("Failed", "Succeeded"))
    )
    return Standing(
        pod.spec.nodeName, ending, next(refusals, None), _FINALIZER in (pod.metadata.finalizers or ())
    )


@contextmanager
def _calling(*harmless: int) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status.code not in harmless:
            raise SpaceError(
                Code.SERVICE_UNAVAILABLE, f"Kubernetes refuses: {error.status.message}"
            ) from None
    except (httpx2.HTTPError, ConfigError, OSError, KeyError, ValueError) as error:
        raise SpaceError(Code.SERVICE_UNAVAILABLE, f"Kubernetes cannot be used: {error!r}") from None


class Pods:
    def __init__(self, settings: Settings, client: AsyncClient) -> None:
        self._settings = settings
        self._name = settings.kubernetes_name
        self._client = client
        self._version = self._owner = self._spec = ""
        self.known: dict[str, Standing] = {}

    async def read_template(self) -> None:
        with _calling():
            found = await self._client.get(ConfigMap, self._name)
            assert found.metadata and found.metadata.uid
            self._owner, self._spec = found.metadata.uid, (found.data or {})["pod.json"]

    async def read_all(self) -> None:
        with _calling():
            listing = self._client.list(Pod, labels={_LABEL: self._name}, chunk_size=_PAGE)
            self.known = {str(pod.metadata and pod.metadata.name): _standing(pod) async for pod in listing}
            self._version = listing.resourceVersion

    async def watch(self, changed: Callable[[], None]) -> None:
        """Ends only by an error."""
        with _calling():
            events = self._client.watch(Pod, labels={_LABEL: self._name}, resource_version=self._version)
            async for kind, pod in events:
                if kind not in ("ADDED", "MODIFIED", "DELETED"):
                    raise ValueError(f"the watch has ended with {kind}")
                name = str(pod.metadata and pod.metadata.name)
                if kind == "DELETED":
                    self.known.pop(name, None)
                else:
                    self.known[name] = _standing(pod)
                changed()

    def _pod(self, reservation: Reservation) -> Pod:
        spec = json.loads(self._spec)
        cpu = max(1, round(1000 * reservation.vcpu / self._settings.kubernetes_cpu_overcommit))
        amounts = {"cpu": f"{cpu}m", "memory": f"{reservation.memory_mib}Mi"}
        spec["containers"][0]["resources"] = {"requests": amounts, "limits": amounts}
        # The API takes one name in each of these.
        rules = (
            [("In", reservation.only_on)]
            if reservation.only_on
            else [("NotIn", each) for each in reservation.not_on]
        )
        if fields := [{"key": "metadata.name", "operator": verb, "values": [name]} for verb, name in rules]:
            affinity = spec.setdefault("affinity", {}).setdefault("nodeAffinity", {})
            required = affinity.setdefault("requiredDuringSchedulingIgnoredDuringExecution", {})
            for term in required.setdefault("nodeSelectorTerms", [{}]):
                term.setdefault("matchFields", []).extend(fields)
        owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": self._name, "uid": self._owner}
        metadata: dict[str, Any] = {"name": reservation.name, "labels": {_LABEL: self._name}}
        metadata |= {"finalizers": [_FINALIZER], "ownerReferences": [owner | {"controller": True}]}
        metadata |= {"annotations": {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}}
        return cast(Pod, Pod.from_dict({"metadata": metadata, "spec": spec}))

    async def make(self, reservation: Reservation) -> None:
        with _calling(409):
            await self._client.create(self._pod(reservation))
        self.known.setdefault(reservation.name, Standing())

    async def remove(self, name: str) -> None:
        with _calling(404):
            await self._client.delete(Pod, name, grace_period=0)
            await self._client.patch(
                Pod, name, {"metadata": {"$deleteFromPrimitiveList/finalizers": [_FINALIZER]}}
            )
        self.known.pop(name, None)

    async def put_token(self, token: str) -> None:
        with _calling():
            change = {"stringData": {"token": token}}
            await self._client.patch(Secret, f"{self._name}-join", change, patch_type=PatchType.MERGE)


@asynccontextmanager
async def connect(settings: Settings) -> AsyncIterator[Pods]:
    with _calling():
        client = AsyncClient(KubeConfig.from_service_account(), trust_env=False)
    try:
        yield Pods(settings, client)
    finally:
        await client.close()


async def _remove_all(name: str) -> None:
    async with connect(Settings(kubernetes_name=name)) as cluster:
        await cluster.read_all()
        for each in list(cluster.known):
            await cluster.remove(each)


if __name__ == "__main__":  # the chart's job, after an uninstall
    asyncio.run(_remove_all(sys.argv[1]))
