"""Servers that things happen to."""

from contextlib import closing

import pytest
from harness.scarcity import SmallDisk


@pytest.fixture
def own(shared_server, runtime):
    """One that may be stopped and killed."""
    return shared_server(runtimes=runtime)


@pytest.fixture
def snapshot_disk(own):
    with closing(SmallDisk(own.home.snapshots)) as disk:
        yield disk
        own.delete_all()
        own.await_collection()
