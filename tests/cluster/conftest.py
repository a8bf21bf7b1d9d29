"""Fleets on a real PostgreSQL and a real S3 server."""

from contextlib import ExitStack, closing

import pytest
from harness.fleet import Fleet, Host
from harness.stores import S3, Postgresql


def _on_a_host(kind, folder):
    with closing(Host()) as host, closing(kind(folder, host.address, host.prefix)) as service:
        service.machine = host
        yield service.start()


@pytest.fixture(scope="session")
def postgresql_host(sealed, tmp_path_factory):
    yield from _on_a_host(Postgresql, tmp_path_factory.mktemp("postgresql"))


@pytest.fixture(scope="module")
def s3_host(sealed, tmp_path_factory):
    """Once killed and started again, SeaweedFS can spin for good, and would starve the tests that follow."""
    yield from _on_a_host(S3, tmp_path_factory.mktemp("s3"))


@pytest.fixture
def new_fleet(postgresql_host, s3_host, tmp_path_factory):
    """Makes one with no member yet."""
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(
            closing(Fleet(tmp_path_factory.mktemp("fleet"), postgresql_host, s3_host, **settings))
        )


@pytest.fixture(scope="module")
def shared_fleet(postgresql_host, s3_host, tmp_path_factory):
    with closing(Fleet(tmp_path_factory.mktemp("fleet"), postgresql_host, s3_host)) as fleet:
        for _ in range(2):
            fleet.add_control()
        for name in ("one", "two"):
            fleet.add_worker(name)
        yield fleet


@pytest.fixture
def fleet(shared_fleet):
    """Two replicas, and the workers `one` and `two`."""
    yield shared_fleet
    for member in (*shared_fleet.controls, *shared_fleet.workers.values()):
        member.host.reconnect()
    for control in shared_fleet.controls:
        if control.process.poll() is not None:
            control.start()
    for name, worker in shared_fleet.workers.items():
        if worker.process.poll() is not None:
            shared_fleet.bring_back(name)
        shared_fleet.set_mode(name, "uncordon")
        shared_fleet.await_worker(name, reachable=True)
    shared_fleet.check_empty()
