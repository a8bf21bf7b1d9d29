"""Fixtures of the tests on templates."""

import itertools
from contextlib import closing

import pytest


@pytest.fixture
def runtime():
    """Control and the worker make layers alike for both. What goes through a guest is run on each."""
    return "gvisor"


@pytest.fixture
def server(shared_server, world):
    return shared_server(runtime_fallback="gvisor", **world.settings)


@pytest.fixture(scope="session")
def registry(shared_world, tmp_path_factory):
    from harness.images import Registry

    with closing(Registry(shared_world, tmp_path_factory.mktemp("registry"))) as started:
        yield started


@pytest.fixture
def layout(tmp_path):
    """Makes one with a single image."""
    from harness.images import Layout

    numbers = itertools.count()

    def make(*layers, **options):
        made = Layout(tmp_path / f"layout-{next(numbers)}")
        return made.finish(made.manifest(layers, **options))

    return make
