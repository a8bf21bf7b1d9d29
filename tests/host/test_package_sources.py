"""What is learned from real pip, npm and apt, which are pointed at stand-in indexes on loopback."""

import base64
import datetime
import io
import json
import os
import pwd
import shutil
import socket
import sys
import tarfile
import tempfile
import threading
import zipfile
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from spacebox.host.package_clients import asking, urls
from spacebox.host.package_sources import client_environment, learn
from spacebox.model.egress.policy import Destination, Kind

WHEEL = "/six-1.0-py3-none-any.whl"
PASSWORD = "hunter2hunter2"
LOGIN = "Basic " + base64.b64encode(f"ada:{PASSWORD}".encode()).decode()


def need(present, reason):
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


class Reply(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        status, headers, body = self.server.pages.get(self.path.partition("?")[0], (404, {}, b"{}"))
        if self.server.login not in (None, self.headers["Authorization"]):
            status, headers, body = 401, {}, b"{}"
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    def start(pages, login=None):
        server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Reply))
        server.pages, server.login, server.requests = pages, login, []
        server.at = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        stack.callback(server.shutdown)
        return server

    with ExitStack() as stack:
        yield start


def wheel():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("six-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: six\nVersion: 1.0\n")
        archive.writestr("six-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any\n")
    return 200, {}, data.getvalue()


def tarball():
    manifest = b'{"name": "ms", "version": "1.0.0"}'
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(manifest)
        archive.addfile(entry, io.BytesIO(manifest))
    return 200, {}, data.getvalue()


def simple_page(files):
    link = f'<!DOCTYPE html><a href="http://{files}{WHEEL}">{WHEEL[1:]}</a>'
    return 200, {"Content-Type": "text/html"}, link.encode()


def packument(files):
    version = {"name": "ms", "version": "1.0.0", "dist": {"tarball": f"http://{files}/ms.tgz"}}
    document = {"name": "ms", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    return 200, {"Content-Type": "application/json"}, json.dumps(document).encode()


def redirect(url):
    return 302, {"Location": url}, b""


class Host:
    """Has only the clients that a test gives it. Whatever is not for loopback goes to a proxy there."""

    def __init__(self, folder, proxy):
        self.home, self.bin, self.cache, self.proxy = folder, folder / "bin", folder / "cache.json", proxy
        self.bin.mkdir()
        self.environment = {
            "HOME": str(folder),
            "PATH": str(self.bin),
            "PIP_CONFIG_FILE": os.devnull,
            "npm_config_globalconfig": str(folder / "no-npmrc"),
            **dict.fromkeys(("http_proxy", "https_proxy"), f"http://{proxy.at}"),
            "no_proxy": "127.0.0.1",
        }
        self.script("pip", "")  # says nothing, which is quicker than the real one

    def script(self, name, text):
        (self.bin / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.bin / name).chmod(0o755)

    def install(self, *programs):
        for program in programs:
            need(shutil.which(program), f"this needs {program}")
            (self.bin / program).symlink_to(shutil.which(program))

    def use_pip(self, configuration=None):
        self.script("pip", f'exec "{sys.executable}" -m pip "$@"')
        if configuration is not None:
            (self.home / "pip.conf").write_text(configuration)
            self.environment["PIP_CONFIG_FILE"] = str(self.home / "pip.conf")
            # These outrank what the machine's own files may say.
            self.environment |= {"PIP_NO_INDEX": "0"}

    def learn(self, roots=(), **variables):
        return learn(self.environment | variables, (os.geteuid(), os.getegid()), roots, self.cache)


@pytest.fixture
def host(tmp_path, serve):
    return Host(tmp_path, serve({}))


def places(sources):
    return {f"{each.value}:{port}" for each in sources.destinations for port in each.ports}


def doubts(sources, word):
    return [each for each in sources.doubts if word in each]


def test_only_the_variables_that_the_clients_need_are_passed_on():
    kept = ("PATH", "HOME", "XDG_CONFIG_HOME", "PIP_INDEX_URL", "npm_config_registry", "NPM_CONFIG_CAFILE")
    kept += ("https_proxy", "NO_PROXY", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "APT_CONFIG")
    others = ("SPACE_API_TOKEN", "AWS_SECRET_ACCESS_KEY", "LD_PRELOAD", "PYTHONPATH", "NODE_OPTIONS")
    assert client_environment(dict.fromkeys(kept + others, "x")) == dict.fromkeys(kept, "x")


def test_pips_indexes_are_learned_with_every_host_on_the_way_to_a_file_and_no_credential(host, serve):
    storage = serve({WHEEL: wheel()})
    files = serve({WHEEL: redirect(f"http://{storage.at}{WHEEL}?signature={PASSWORD}")})
    index, extra = serve({"/simple/six/": simple_page(files.at)}, LOGIN), serve({})
    host.use_pip(
        "[global]\nindex-url = http://overruled.test/simple\nquiet = 1\nrequire-hashes = true\n"
        f"[install]\nindex-url = http://ada:{PASSWORD}@{index.at}/simple\n"
        f"extra-index-url =\n  file:///srv/simple\n  http://{extra.at}/team\n"
        f"trusted-host = links.test:8443 unrelated.test\n"
    )
    links = f"/srv/wheels https://Links.test:8443/wheels?token={PASSWORD}"
    sources = host.learn(PIP_FIND_LINKS=links)
    assert places(sources) == {index.at, files.at, storage.at, extra.at, "links.test:8443"}
    assert Destination(Kind.DOMAIN, "links.test", (8443,)) in sources.destinations
    assert Destination(Kind.IP, "127.0.0.1", (index.server_port,)) in sources.destinations
    assert sources.pip_conf == (
        f"[global]\nindex-url = http://{index.at}/simple\nextra-index-url = http://{extra.at}/team\n"
        "find-links = https://links.test:8443/wheels\ntrusted-host = links.test:8443\n"
    )
    assert extra.at in doubts(sources, "lacks six")[0]
    assert index.at in doubts(sources, "loopback")[0]
    assert PASSWORD not in repr(sources) + host.cache.read_text()

    asked = len(index.requests + extra.requests)
    assert host.learn(PIP_FIND_LINKS=links) == sources
    assert len(index.requests + extra.requests) == asked


def test_a_failure_is_not_kept_and_an_answer_only_for_a_day(host, serve):
    files, index = serve({WHEEL: wheel()}), serve({"/six/": (403, {}, b"")})
    host.use_pip()
    host.environment["PIP_INDEX_URL"] = f"http://ada:{PASSWORD}@{index.at}/"
    host.cache.write_text('{"half": [')
    failed = host.learn()
    assert places(failed) == {index.at}
    assert doubts(failed, "status 403") and PASSWORD not in repr(failed)

    index.pages["/six/"] = simple_page(files.at)
    assert places(host.learn()) == {index.at, files.at}

    moved = serve({WHEEL: wheel()})
    index.pages["/six/"] = simple_page(moved.at)
    kept = json.loads(host.cache.read_text())
    host.cache.write_text(
        json.dumps({key: each | {"time": each["time"] - 86401} for key, each in kept.items()})
    )
    assert places(host.learn()) == {index.at, moved.at}


def test_with_no_pip_on_the_path_the_interpreters_own_names_the_default_index(host):
    (host.bin / "pip").unlink()
    sources = host.learn()
    (default,) = sources.destinations
    assert (default.kind, default.ports) == (Kind.DOMAIN, (443,))
    assert sources.pip_conf.startswith(f"[global]\nindex-url = https://{default.value}/")
    assert doubts(sources, "pip got no reply")  # the proxy opens no tunnel


def test_a_proxy_is_not_taken_for_an_index(host):
    host.use_pip()
    host.proxy.pages["http://index.test/six/"] = simple_page("files.test:81")
    host.proxy.pages[f"http://files.test:81{WHEEL}"] = wheel()
    sources = host.learn(PIP_INDEX_URL="http://index.test/", PIP_TRUSTED_HOST="index.test files.test")
    assert places(sources) == {"index.test:80", "files.test:81"}


@pytest.mark.parametrize(
    "token", ["kQzTwPbnRxGhLmVc", "0a1b2c3d4e5f6a7b8c9d", "5b0c7a52-3f1e-4c55-9d0a-6e2f8b1c4d77"]
)
def test_an_index_with_a_token_in_its_path_is_left_out(host, token):
    plain = "https://links.test/artifactory/api/internationalization-2024/"
    host.script(
        "pip", f"echo \"global.no-index='1'\"; echo \"global.find-links='https://a.test/{token}/ {plain}'\""
    )
    sources = host.learn()
    assert (token in repr(sources), plain in sources.pip_conf) == (False, True)
    assert doubts(sources, "token in its path")


def test_a_pip_that_uses_no_index_opens_none(host):
    host.use_pip()
    sources = host.learn(PIP_NO_INDEX="1", PIP_FIND_LINKS="http://links.test/\n[install]\nproxy=x")
    assert places(sources) == {"links.test:80"}
    assert sources.pip_conf == "[global]\nno-index = true\nfind-links = http://links.test/\n"


def test_npms_registries_are_learned_with_the_tarballs_host_and_no_credential(host, serve):
    host.install("npm", "node")
    storage = serve({"/blob": tarball()})
    files = serve({"/ms.tgz": redirect(f"http://{storage.at}/blob?signature={PASSWORD}")})
    registry = serve({"/npm/ms": packument(files.at)}, f"Bearer {PASSWORD}")
    authority, _ = certificate("npm")
    (host.home / "npm.pem").write_text(authority)
    (host.home / ".npmrc").write_text(
        f"registry=http://{registry.at}/npm/\n//{registry.at}/npm/:_authToken={PASSWORD}\n"
        f"@team:registry=https://team.test/npm/?token={PASSWORD}\ncafile={host.home}/npm.pem\n"
        '@odd:registry="https://odd.test/\\nscript-shell=/bin/evil"\n'
    )
    sources = host.learn()
    assert places(sources) == {registry.at, files.at, storage.at, "team.test:443"}
    assert sorted(sources.npmrc.splitlines()) == [
        "@team:registry=https://team.test/npm/",
        f"registry=http://{registry.at}/npm/",
    ]
    assert doubts(sources, "@odd:registry")
    assert authority in sources.certificates
    assert PASSWORD not in repr(sources) + host.cache.read_text()
    assert not (host.home / ".npm").exists()

    asked = len(registry.requests)
    assert host.learn() == sources
    assert len(registry.requests) == asked


def test_a_password_in_npms_registry_is_left_behind(host, serve):
    host.install("npm", "node")
    registry = serve({}, LOGIN)
    sources = host.learn(NPM_CONFIG_REGISTRY=f"http://ada:{PASSWORD}@{registry.at}/")
    assert sources.npmrc == f"registry=http://{registry.at}/\n"
    assert doubts(sources, "lacks ms") and PASSWORD not in repr(sources)


def test_apt_is_asked_for_the_hosts_sources(host):
    host.install("apt-get")
    (host.home / "mirrors.txt").write_text("# near\nhttps://near.test/debian\tpriority:1\n")
    (host.home / "sources.list").write_text(
        f"deb http://ada:{PASSWORD}@mirror.test:3142/debian stable main\ndeb file:/srv/debs ./\n"
        f"deb mirror+file:{host.home}/mirrors.txt stable main\n# deb http://old.test/debian stable main\n"
    )
    (host.home / "apt.conf").write_text(f'Dir::Etc "{host.home}";\n')
    sources = host.learn(APT_CONFIG=str(host.home / "apt.conf"))
    assert places(sources) == {"mirror.test:3142", "near.test:443"}


def test_a_templates_mirrors_are_read_without_leaving_its_root(host):
    lower, upper, linked = (host.home / name for name in ("lower", "upper", "linked"))
    for root in (lower, upper):
        (root / "etc/apt/sources.list.d").mkdir(parents=True)
    (lower / "etc/apt/sources.list").write_text(
        "deb [arch=amd64 trusted=yes] http://one.test/debian stable main\n#deb http://old.test/ stable main\n"
    )
    (upper / "etc/apt/sources.list.d/more.sources").write_text(
        "Types: deb\n# URIs: http://old.test/\nURIs: https://two.test/a\n http://10.1.2.3:8081/b\n\n"
        "Types: deb\nURIs: http://off.test/\nEnabled: no\n"
    )
    (upper / "etc/apt/sources.list.d/more.list.disabled").write_text("deb http://off.test/ stable main\n")
    (host.home / "apt").mkdir()
    (host.home / "apt/sources.list").write_text("deb http://outside.test/ stable main\n")
    (upper / "etc/apt/sources.list.d/out.list").symlink_to(host.home / "apt/sources.list")
    os.mkfifo(upper / "etc/apt/sources.list")
    linked.mkdir()
    (linked / "etc").symlink_to("..")
    sources = host.learn([lower, upper, linked, host.home / "gone"])
    assert places(sources) == {"one.test:80", "two.test:443", "10.1.2.3:8081"}


def certificate(name):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    made = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now, now + datetime.timedelta(1))
    pem = serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return made.sign(key, hashes.SHA256()).public_bytes(pem).decode(), secret.decode()


def test_added_cas_are_passed_on_once_each_without_keys_or_the_distributions_own(host):
    distributed = sorted(Path("/usr/share/ca-certificates/mozilla").glob("*.crt"))
    need(distributed, "this needs Debian's ca-certificates")
    (first, key), (second, _), (third, _) = map(certificate, ("first", "second", "third"))
    mislabelled = key.replace("PRIVATE KEY", "CERTIFICATE")
    (host.home / "a.pem").write_text(distributed[0].read_text() + key + first + mislabelled)
    (host.home / "b.pem").write_text((first + second).replace("\n", "\r\n"))
    (host.home / "c.pem").write_text(third)
    before = host.learn().certificates
    host.use_pip()
    sources = host.learn(
        PIP_NO_INDEX="1",
        PIP_CERT=str(host.home / "a.pem"),
        SSL_CERT_FILE=str(host.home / "b.pem"),
        NODE_EXTRA_CA_CERTS=str(host.home / "c.pem"),
        CURL_CA_BUNDLE=str(host.home / "gone.pem"),
    )
    assert sources.certificates == before + first + second + third
    assert distributed[0].read_text() not in before


def test_missing_broken_and_hanging_clients_become_doubts(host, monkeypatch):
    assert doubts(host.learn(), "no npm")
    monkeypatch.setattr(asking, "SECONDS", 1.0)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host.script("npm", f"echo {PASSWORD}; echo {PASSWORD} >&2; exit 3")
        held = f"import socket; socket.create_connection({listener.getsockname()}).recv(1)"
        host.script("apt-get", f'"{sys.executable}" -Sc "{held}" & wait')
        sources = host.learn()
        listener.settimeout(30)
        with listener.accept()[0] as grandchild:
            grandchild.settimeout(30)
            assert grandchild.recv(1) == b""
    assert doubts(sources, "npm ended with status 3") and doubts(sources, "apt-get did not answer")
    assert sources.destinations == () and PASSWORD not in repr(sources)


def test_under_sudo_the_clients_run_as_the_user_with_that_users_home(serve):
    need(os.geteuid() == 0, "this needs root")
    nobody = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        host = Host(Path(folder), serve({}))
        facts = "$(/usr/bin/id -u)/$(/usr/bin/id -G)$HOME/in$PWD"
        host.script("npm", f'echo "{{\\"@who:registry\\": \\"http://who.test/{facts}\\"}}"')
        (host.home / "roots.pem").write_text(authority := certificate("root's")[0])
        (host.home / "roots.pem").chmod(0o600)
        environment = host.environment | {"SSL_CERT_FILE": str(host.home / "roots.pem")}
        sources = learn(environment, (nobody.pw_uid, nobody.pw_gid), [], host.cache)
    assert (
        sources.npmrc == f"@who:registry=http://who.test/{nobody.pw_uid}/{nobody.pw_gid}{nobody.pw_dir}/in/\n"
    )
    assert authority not in sources.certificates


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("HTTPS://u:p@ss@Index.TEST.:443/a?t=1#f", "https://index.test/a"),
        ("http://nexus:8081/a;b/${HOME}/@scope/", "http://nexus:8081/a%3Bb/%24%7BHOME%7D/@scope/"),
        ("http://[2001:db8::1]:81/", "http://[2001:db8::1]:81/"),
        ("https://bücher.test/", "https://xn--bcher-kva.test/"),
        ("https://token/rest@index.test/", None),
        ("https://ada:12/34@index.test/", None),
        ("https://index.test/\nproxy = x", None),
        ("https://index.test:99999/", None),
        ("https:///simple", None),
        ("ftp://index.test/", None),
    ],
)
def test_a_url_keeps_only_what_is_safe_to_hand_to_a_guest(text, kept):
    url = urls.parse(text)
    assert (url and str(url)) == kept
