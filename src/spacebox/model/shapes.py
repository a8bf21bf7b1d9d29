"""Runtimes, sizes, and the rule that chooses a runtime."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum

from spacebox.model import limits
from spacebox.model.errors import unmet


class RuntimeName(StrEnum):
    """Strongest isolation first."""

    FIRECRACKER = "firecracker"
    CLOUD_HYPERVISOR = "cloud-hypervisor"
    GVISOR = "gvisor"

    @property
    def has_own_disk(self) -> bool:
        """Whether a sandbox's disk outlives its memory. gVisor's is part of its kernel's state."""
        return self is not RuntimeName.GVISOR

    @property
    def has_fixed_cpus(self) -> bool:
        """Whether a guest cannot use more than it was booted with."""
        return self is not RuntimeName.GVISOR


RUNTIME_SPELLINGS = {
    **{str(name): name for name in RuntimeName},
    "fc": RuntimeName.FIRECRACKER,
    "ch": RuntimeName.CLOUD_HYPERVISOR,
    "gv": RuntimeName.GVISOR,
}


@dataclass(frozen=True)
class Size:
    vcpu: int
    memory_mib: int
    disk_mib: int


@dataclass(frozen=True)
class Shape:
    runtime: RuntimeName
    size: Size


@dataclass(frozen=True)
class Resources:
    """A size as it was asked for; None stands for the installation's default."""

    vcpu: int | None = None
    memory_mib: int | None = None
    disk_mib: int | None = None

    def check(self, most: Size) -> None:
        for field, least in (("vcpu", 1), ("memory_mib", limits.MIN_MEMORY_MIB), ("disk_mib", 1)):
            if (value := getattr(self, field)) is not None:
                limits.check_range(value, least, getattr(most, field), f"resources.{field}")

    def over(self, usual: "Resources") -> "Resources":
        return Resources(**{name: value or getattr(usual, name) for name, value in vars(self).items()})

    def within(self, most: Size) -> "Resources":
        return Resources(
            **{name: value and min(value, getattr(most, name)) for name, value in vars(self).items()}
        )

    def resolve(self, default: Size) -> Size:
        return Size(
            self.vcpu or default.vcpu,
            self.memory_mib or default.memory_mib,
            self.disk_mib or default.disk_mib,
        )


def choose_runtime(
    asked: RuntimeName | None,
    available: Collection[RuntimeName],
    fallback: RuntimeName | None,
    causes: Mapping[RuntimeName, str],
) -> RuntimeName:
    """Isolation is lowered only where the operator has accepted the substitute.

    `causes` says why a runtime is not available.
    """
    for candidate in RuntimeName if asked is None else (asked, fallback):
        if candidate is not None and candidate in available:
            return candidate
    if asked is None or not available:
        raise unmet("this host has no working runtime; `spacebox doctor` says why", "runtime_unavailable")
    remedy = f"Leave `runtime` out to get {min(available, key=list(RuntimeName).index)}"
    if RuntimeName.GVISOR in available:
        remedy += ", or have the operator accept gVisor in its place with SPACE_RUNTIME_FALLBACK=gvisor"
    cause = causes.get(asked, "spacebox does not have that runtime")
    raise unmet(f"this host cannot run {asked}: {cause}. {remedy}", "runtime_unavailable")
