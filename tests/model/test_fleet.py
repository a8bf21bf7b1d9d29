"""The rule that chooses a worker."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from spacebox.model import fleet
from spacebox.model.fleet import Load, Mode, Need, Offer, Pooled, Worker
from spacebox.model.shapes import RuntimeName, Shape, Size

SIZE, LAYER = Size(1, 512, 4096), "sha256:" + "a" * 64
OFFER = Offer("host", "1", (RuntimeName.GVISOR,), {}, ("apps",), Size(2, 1024, 4096), "this machine", {})
NEED = Need(Shape(RuntimeName.GVISOR, SIZE), frozenset(), (LAYER,), ("kind",))


def worker(name, **load):
    since = datetime(2027, 1, 5, tzinfo=UTC)
    return Worker(name, since, reachable=True, offer=OFFER, load=Load(10_000, **load), programs=("own",))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shape": Shape(RuntimeName.FIRECRACKER, SIZE)}, "cannot run firecracker"),
        ({"features": frozenset(["apps", "of a later version"])}, "lacks the feature of a later version"),
        ({"shape": Shape(RuntimeName.GVISOR, Size(3, 512, 1))}, "takes no sandbox of that size"),
        ({"machine": "another"}, "has another CPU or kernel than the snapshot"),
        ({"programs": ("own", "other")}, "lacks the runtime's version that made the snapshot"),
        ({"features": frozenset(["apps"]), "machine": "this machine", "programs": ("own",)}, None),
    ],
)
def test_a_worker_gets_only_what_it_can_honour(changes, cause):
    assert fleet.hindrance(worker("a"), replace(NEED, **changes)) == cause


def test_a_refusal_names_each_cause_and_no_worker():
    away, closed = (
        replace(worker("secret-a"), reachable=False),
        replace(worker("secret-b"), mode=Mode.CORDONED),
    )
    message = fleet.no_worker([away, closed, closed], NEED).message
    assert message == "no worker can take the sandbox: each one is cordoned, or is unreachable"


@pytest.mark.parametrize(
    ("winner", "loser"),
    [
        ({"promised_mib": 1000}, {"promised_mib": 2000}),
        ({"promised_mib": 500, "layers": (fleet.short(LAYER),)}, {}),
        ({"promised_mib": 1000, "pools": (Pooled("kind", SIZE, 1),)}, {"pools": (Pooled("kind", SIZE, 0),)}),
        ({"promised_mib": 1000}, {"promised_mib": 1001, "pools": (Pooled("other", SIZE, 1),)}),
        ({}, {"promised_mib": 5000, "pools": (Pooled("kind", SIZE, 1),)}),
        ({"promised_mib": 9400}, {"promised_mib": 9600, "pools": (Pooled("kind", SIZE, 1),)}),
        ({"promised_mib": 9000}, {"is_short": True}),
    ],
)
def test_room_and_what_is_warm_are_weighed(winner, loser):
    assert fleet.best([worker("loser", **loser), worker("winner", **winner)], NEED).id == "winner"


def test_a_wake_stays_with_its_snapshot_unless_that_worker_is_much_fuller():
    need = replace(NEED, holder="holder")
    chosen = [
        fleet.best([worker("empty"), worker("holder", promised_mib=mib)], need).id for mib in (4000, 6000)
    ]
    assert chosen == ["holder", "empty"]
