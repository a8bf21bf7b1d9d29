"""Fixtures. Every test that has a server ends with a check for what it left behind."""

import os

import pytest

pytest.register_assert_rewrite("harness")

from harness.server import FACTS, Server  # noqa: E402

RUNTIMES = ["gvisor"]


@pytest.fixture(scope="session")
def sealed():
    if not FACTS:
        reason = os.environ.get("SPACEBOX_TEST_UNFIT", "this needs the seal that bin/test sets up")
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture(scope="session")
def shared_server(sealed, tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("shared"), runtime_fallback="gvisor")
    yield server.start()
    server.close()


@pytest.fixture
def server(shared_server):
    """Shared by most tests, which must leave it running."""
    shared_server.log.write_text("")
    yield shared_server
    shared_server.delete_all()
    shared_server.check_clean()


@pytest.fixture
def new_server(sealed, tmp_path_factory):
    """Makes a server of the test's own, not yet started."""
    made = []

    def make(**settings):
        made.append(Server(tmp_path_factory.mktemp("own"), **settings))
        return made[-1]

    yield make
    for server in made:
        server.close()


@pytest.fixture
def api(server):
    return server.api


@pytest.fixture(params=RUNTIMES)
def runtime(request):
    """Whatever uses this is the conformance suite: it must hold on every runtime."""
    return request.param


@pytest.fixture
def box(api, runtime):
    return api.create(runtime=runtime)
