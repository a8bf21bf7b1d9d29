"""What a worker tells control of itself."""

import socket
from contextlib import suppress

import spacebox
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model import fleet
from spacebox.model.fleet import Feature, Load, Offer, Pooled
from spacebox.model.parcels import HOST_PROGRAMS
from spacebox.worker.custody import Custody
from spacebox.worker.machine import Machine

_NAMED_LAYERS = 256


def offer(settings: Settings, custody: Custody) -> Offer:
    features = [each for each in Feature if each is not Feature.PACKAGES or settings.egress_packages]
    return Offer(
        settings.worker_name or socket.gethostname(),
        spacebox.__version__,
        tuple(name for name in custody.instances.runtimes if name not in custody.lacking),
        custody.lacking,
        (*features, *map(fleet.secret_feature, settings.declared_secrets)),
        settings.largest_size,
        Machine.this().kind,
        {name: part.digest for name, part in custody.installed.parts.items() if name in HOST_PROGRAMS},
    )


def layers(home: Home) -> tuple[str, ...]:
    """The newest first."""
    times = {}
    for folder in home.layers.iterdir():
        with suppress(FileNotFoundError):
            times[f"sha256:{folder.name}"] = folder.stat().st_ctime
    return tuple(sorted(times, key=times.__getitem__, reverse=True))


def load(settings: Settings, custody: Custody) -> Load:
    capacity = custody.instances.capacity
    return Load(
        capacity.most_promised_mib,
        custody.instances.promised_mib,
        capacity.is_tight(),
        tuple(
            Pooled(each.key, each.shape.size, each.ready)
            for each in custody.pools.reports()
            if each.base_bytes
        ),
        tuple(map(fleet.short, layers(Home(settings.home))[:_NAMED_LAYERS])),
    )
