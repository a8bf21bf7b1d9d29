"""Fixtures. Every test that has a server ends with a check for what it left behind."""

import os
import shutil
import uuid
from collections import deque
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness.api import Api  # noqa: E402
from harness.facts import FACTS, FIRECRACKER, IN_RIG  # noqa: E402
from harness.selection import *  # noqa: E402, F403
from harness.server import Server  # noqa: E402

# Under emulation even an idle server slows the others, so one is closed after this many loans of others.
IDLE_LOANS = 12


@dataclass
class Tenant:
    path: str
    """Of its administration."""
    admin: dict
    api: Api


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, default=1, help="of the endurance tests")
    parser.addoption("--kills", type=int, default=6, help="how many roles the chaos test kills")
    parser.addoption("--sandboxes", type=int, default=100, help="how many the soak makes")
    parser.addoption("--store-home", help="write a home of this version to that path")
    parser.addoption("--fuzz", type=int, default=1, help="how many times as long the fuzzers run")


def pytest_itemcollected(item):
    if item.get_closest_marker("slow") and not (IN_RIG or item.get_closest_marker("timeout")):
        item.add_marker(pytest.mark.timeout(600))  # they share the host with a rig, which has its own limit


def pytest_runtest_logreport(report):
    if report.failed and (IN_RIG or os.environ.get("CI") == "true"):  # the summary may be an hour away
        print(f"\n{report.longreprtext}", flush=True)


@pytest.fixture(scope="session")
def sealed():
    if not FACTS:
        reason = os.environ.get("SPACEBOX_TEST_UNFIT", "this needs the seal that bin/test sets up")
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@pytest.fixture
def host_settings(request):
    """A test that is not marked for Firecracker finds a host without it, also where it works."""
    marked = request.node.get_closest_marker("firecracker")
    return {"runtimes": "gvisor"} if FACTS.get("firecracker") and not marked else {}


@pytest.fixture(scope="session")
def shared_servers(sealed, tmp_path_factory):
    """One for each set of settings, started when it is first asked for."""
    started, recent = {}, deque(maxlen=IDLE_LOANS if IN_RIG else None)

    def get(**settings):
        recent.append(key := repr(settings))
        for idle in started.keys() - recent:
            started.pop(idle).close()
        if key not in started:
            server = Server(tmp_path_factory.mktemp("shared"), **settings)
            stack.callback(server.close)
            started[key] = server.start()
        return started[key]

    with ExitStack() as stack:
        yield get


@pytest.fixture
def shared_server(shared_servers, host_settings):
    """Lends one, whose settings the test must leave as they are."""
    lent = []

    def lend(**settings):
        lent.append(shared_servers(**host_settings, **settings))
        lent[-1].log.write_text("")
        return lent[-1]

    yield lend
    for server in lent:
        if server.process.poll() is not None:
            server.start()
        server.delete_all()
        server.check_clean()


@pytest.fixture
def server(shared_server):
    """As by default, most of its sandboxes come from a base snapshot."""
    return shared_server(runtime_fallback="gvisor", base_snapshots_mib=65536)


@pytest.fixture
def new_server(sealed, tmp_path_factory, host_settings):
    """Makes a server of the test's own, not yet started."""

    def make(folder=None, **settings):
        server = Server(folder or tmp_path_factory.mktemp("own"), **host_settings | settings)
        stack.callback(server.close)
        return server

    with ExitStack() as stack:
        yield make


@pytest.fixture(scope="session")
def shared_world(sealed, tmp_path_factory):
    from harness.world import World  # whose libraries take the rig seconds to import

    with closing(World(tmp_path_factory.mktemp("world"))) as world:
        yield world.start()


@pytest.fixture
def world(shared_world):
    """With empty logs and its first records. A server finds it by `**world.settings`."""
    shared_world.reset()
    yield shared_world
    shared_world.released.set()


@pytest.fixture
def workbench_home(sealed):
    """It has the templates `base` and `code-interpreter-v1`."""
    return "workbench"


@pytest.fixture
def workbench(shared_server, workbench_home):
    return shared_server(set_up=workbench_home, base_snapshots_mib=65536)


@pytest.fixture
def node_archive(sealed):
    """A tar of Node and npm, to unpack at a guest's root."""
    return Path(FACTS["node"])


@pytest.fixture
def vite_archive(sealed):
    """A tar of a project's node_modules with Vite."""
    return Path(FACTS["vite"])


@pytest.fixture
def chromium(sealed):
    return shutil.which("chromium")


@pytest.fixture
def page(chromium):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium).new_page()


@pytest.fixture
def nginx(sealed):
    return FACTS["nginx"]


@pytest.fixture
def api(server):
    return server.api


@pytest.fixture
def tenant(server):
    """A second organization, with an admin and a service key."""
    name = uuid.uuid4().hex

    def add(path, **fields):
        response = server.operator.post(path, json=fields)
        assert response.status_code == 201, response.text
        return response.json()

    path = f"/admin/api/v1/orgs/{add('/admin/api/v1/orgs', name=name)['id']}"
    admin = add(f"{path}/users", email=f"admin@{name}", role="organization_admin")
    made = add(f"{path}/api-keys", name="first", allowed_surfaces=["native"], user_id=admin["id"])
    with server.client(made["secret"]) as api:
        yield Tenant(path, admin, api)
        server.delete_all(api)
    assert server.operator.delete(path).status_code == 204


@pytest.fixture(params=["gvisor", FIRECRACKER])
def runtime(request):
    """Whatever uses this is the conformance suite: it must hold on every runtime."""
    return request.param


@pytest.fixture
def box(server, api, runtime):
    box = api.create(runtime=runtime)
    assert box.read()["runtime"] == runtime
    server.await_bases()
    return box
