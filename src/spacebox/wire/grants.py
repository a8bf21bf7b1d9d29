"""A policy on its way to the gateway, with the secrets that it needs."""

from dataclasses import dataclass, field

from spacebox.model.egress.policy import Destination, Policy


@dataclass(frozen=True)
class Authority:
    """The CA that the gateway intercepts with, in PEM."""

    certificate: str
    key: str = field(repr=False)
    successor: str = ""
    """A certificate that guests are to trust already, ahead of a rotation."""
    retired: str = ""
    """Those that they are to trust no more."""


@dataclass(frozen=True)
class Grant:
    """What a sandbox may reach. The worker passes it on, and never writes it down."""

    version: int
    policy: Policy
    opened: tuple[Destination, ...] = ()
    authority: Authority | None = None
    secrets: dict[str, str] = field(default_factory=dict, repr=False)
    """Values by reference."""
    declared: dict[str, str] = field(default_factory=dict)
    """Names by reference, of the secrets that the worker reads itself."""
    trusted: tuple[Destination, ...] = ()
    """The operator's registries, which are allowed on private addresses too."""
