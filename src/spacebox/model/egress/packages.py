"""What a host's own package clients use, as far as a guest needs it."""

from dataclasses import dataclass

from spacebox.model.egress.policy import Destination


@dataclass(frozen=True)
class PackageSources:
    """Nothing in it is a credential."""

    destinations: tuple[Destination, ...] = ()
    """Each with its port."""
    pip_conf: str = ""
    npmrc: str = ""
    certificates: str = ""
    """In PEM: those that the host trusts beside its distribution's."""
    doubts: tuple[str, ...] = ()
    """What could not be learned, each as a sentence for the log."""

    def over(self, earlier: "PackageSources") -> "PackageSources":
        """An index that is down for a moment takes nothing away that was known."""
        if not self.doubts:
            return self
        return PackageSources(
            tuple(dict.fromkeys((*self.destinations, *earlier.destinations))),
            self.pip_conf or earlier.pip_conf,
            self.npmrc or earlier.npmrc,
            self.certificates or earlier.certificates,
            self.doubts,
        )
