"""Runs E2B's own test suites, unmodified, with stand-ins for the hosts that they address.

Not collected unless it is named. docs/e2b.md says what the folder `E2B_SUITES` holds.
"""

import json
import os
import socket
import subprocess
import threading
from contextlib import closing
from pathlib import Path

import pytest
from harness import world_services
from harness.facts import FACTS
from harness.images import OPEN, Layout, Registry
from harness.world import HOST, LINK, RESOLVER, World, covered
from harness.world_origin import Origin

from spacebox.worker import network
from spacebox.worker.installed import Installed, folder_of

DOMAIN, FRONT = "boxes.test", "203.0.113.40"
STATUSES = {"1.1.1.1": 301, "8.8.8.8": 302, "203.0.113.41": 204}

HTTPBIN = """
import json
from http.server import BaseHTTPRequestHandler, HTTPServer

class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"headers": {n: self.headers.get_all(n) for n in self.headers}}).encode())

HTTPServer(("", 8080), Echo).serve_forever()
"""
BUILD_HTTPBIN = """
import base64, sys
from e2b import Template, wait_for_port
start = f"echo {base64.b64encode(sys.argv[1].encode()).decode()} | base64 -d | python3"
Template.build(Template().from_template("base").set_start_cmd(start, wait_for_port(8080)), "httpbin")
"""


class Wildcard(dict):
    def get(self, name, default=None):
        return FRONT if name.endswith(f".{DOMAIN}") else super().get(name, default)


class StandIn(Origin):
    def _serve_echo(self, request, _):
        self._send(STATUSES[request.connection.address], {}, b"")


class Outside(World):
    """Its port 443 leads to the server at one address, and to stand-ins at the others."""

    def _listen(self, port, handle, tls=False, logged=True):
        if port == 443:
            handle, tls = self._answer, False
        super()._listen(port, handle, tls, logged)

    def _answer(self, sock, connection, _):
        if connection.address != FRONT:
            with self.authority.accept(sock) as stream:
                StandIn(stream, connection, self)
            return
        with socket.create_connection((HOST, 443)) as server:
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=world_services.pump, args=[sock, server], daemon=True).start()
            world_services.pump(server, sock)

    def start(self):
        super().start()
        network.ip(*(f"route replace {each} via 198.51.100.2 dev {LINK}" for each in STATUSES))
        with self.entered():
            network.ip(*(f"route replace local {each} dev lo" for each in STATUSES))
        self.resolver.records = Wildcard(self.resolver.records)
        self.resolver.records["connectivitycheck.gstatic.com"] = "203.0.113.41"
        return self


@pytest.fixture(scope="module")
def outside(sealed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outside")
    (resolver := folder / "resolv.conf").write_text(f"nameserver {RESOLVER}\n")
    with closing(Outside(folder)) as world, covered("/etc/resolv.conf", resolver):
        yield world.start()


@pytest.fixture
def registry(outside, tmp_path):
    with closing(Registry(outside, tmp_path)) as registry:
        yield registry


def root_of(server, template):
    (digest,) = Installed.load(server.home).templates[template].release.image.layers
    return folder_of(server.home.layers, digest)


def trust_in_base(server, authority):
    """As the real hosts' authorities are. The file is a link to another home's, so it is replaced."""
    bundle = root_of(server, "base") / "etc/ssl/certs/ca-certificates.crt"
    trusted = bundle.read_bytes() + authority.read_bytes()
    bundle.unlink()
    bundle.write_bytes(trusted)


def push_seed_as_ubuntu(server, registry, folder):
    layer = subprocess.check_output(["tar", "-c", "-C", root_of(server, "seed"), "."])
    layout = Layout(folder)
    registry.push(layout.finish(layout.manifest([layer], "+zstd")), "library/ubuntu:22.04")


@pytest.fixture
def front(new_server, workbench_home, outside, registry, tmp_path):
    """A server as in production: on one port, with a wildcard domain and the operator's certificate."""
    outside.authority.write_leaf(f"*.{DOMAIN}", leaf := tmp_path / "wildcard.pem")
    server = new_server(
        set_up=workbench_home,
        base_snapshots_mib=65536,
        listen=f"{HOST}:443",
        public_url=f"https://api.{DOMAIN}",
        preview_domain=DOMAIN,
        tls_certificate=leaf,
        image_mirrors=OPEN,
        **outside.settings,
    )
    trust_in_base(server, outside.authority.file)
    push_seed_as_ubuntu(server, registry, tmp_path / "layout")
    return server.start()


def passes(suite, variables):
    python = suite / "venv/bin/python"
    if "httpbin" in (suite / "tests/conftest.py").read_text():
        subprocess.run([python, "-c", BUILD_HTTPBIN, HTTPBIN], env=variables, check=True)
    options = (suite / "options").read_text().splitlines() if (suite / "options").exists() else []
    with (suite / "report").open("w") as report:
        argv = [python, "-m", "pytest", "-v", "--tb=short", "-n0", *options]
        return not subprocess.run(argv, cwd=suite, env=variables, stdout=report, stderr=report).returncode


@pytest.mark.timeout(4 * 3600)
def test_every_suite_passes(front, outside, tmp_path):
    variables = json.loads(front.cli("env", "--json").stdout)
    variables |= {"SSL_CERT_FILE": outside.authority.file, "PATH": os.environ["PATH"], "HOME": tmp_path}
    suites = sorted(path.parent for path in Path(FACTS["passed_on"]["E2B_SUITES"]).glob("*/pytest.ini"))
    assert suites
    assert [suite / "report" for suite in suites if not passes(suite, variables)] == []
