"""A server on one HTTPS port, and clients elsewhere."""

import json
import os
import re
import socket
import ssl
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
import pytest
from harness.ports import link, serve
from harness.server import CHECKOUT, SPACEBOX
from harness.waiting import until

pytestmark = pytest.mark.slow


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def client(home, *arguments, typed="", **variables):
    environment = {"SPACE_HOME": str(home), **variables}
    return subprocess.run(
        [*SPACEBOX, *arguments], env=environment, input=typed, capture_output=True, text=True
    )


def test_login_trusts_a_generated_certificate_by_its_fingerprint(new_server, tmp_path):
    url = f"https://localhost:{(port := free_port())}"
    server = new_server(listen=f"127.0.0.1:{port}", public_url=url, preview_domain="*.boxes.test").start()
    (fingerprint,) = re.findall(r"fingerprint is (\w+)", server.log.read_text())
    token = server.home.tenant_key.read_text()
    for extra, typed, words in (
        ((), token, "not trusted"),
        (("--fingerprint", "00"), token, "not the one"),
        (("--fingerprint", fingerprint), "wrong", "unknown"),
    ):
        assert words in client(tmp_path, "login", url, *extra, typed=typed).stderr
    assert "unencrypted" in client(tmp_path, "login", "http://boxes.test", typed=token).stderr
    assert client(tmp_path, "login", url, "--fingerprint", fingerprint, typed=token).returncode == 0
    assert (tmp_path / "login.json").stat().st_mode & 0o077 == 0
    assert client(tmp_path, "run", "cat", typed="over TLS").stdout == "over TLS"
    assert "SPACE_API_TOKEN must hold" in client(tmp_path, "ls", SPACE_API_URL="http://127.0.0.1:1").stderr

    assert server.cli("run", "echo", "local").stdout == "local\n"
    assert client(tmp_path / "other", "ls", **json.loads(server.cli("env", "--json").stdout)).returncode == 0
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{port}/healthz")

    serve(box := server.api.create(), 3000)
    address = httpx.URL(link(box, 3000)["url"])
    assert re.fullmatch(rf"3000-\w{{32}}\.boxes\.test:{port}", address.netloc.decode())
    with httpx.Client(verify=ssl.create_default_context(cafile=server.home.certificate)) as browser:
        named = {"headers": {"Host": address.netloc.decode()}, "extensions": {"sni_hostname": address.host}}
        cookie = browser.get(address.copy_with(host="127.0.0.1"), **named).headers["set-cookie"]
    assert (cookie.startswith("__Host-spacebox_preview="), "Secure" in cookie) == (True, True)

    server.stop()
    server.start()
    assert client(tmp_path, "ls").returncode == 0
    client(tmp_path, "logout")
    assert "no server is running" in client(tmp_path, "ls").stderr


def test_a_handshake_that_never_begins_counts_as_a_connection(new_server):
    url = f"https://localhost:{(port := free_port())}"
    server = new_server(listen=f"127.0.0.1:{port}", public_url=url).start()
    status = Path(f"/proc/{(pid := server.pid('control'))}/status").read_text()
    user, group = map(int, re.findall(r"^[UG]id:\s+(\d+)", status, re.M))
    subprocess.run(["prlimit", f"--pid={pid}", "--nofile=200"], user=user, group=group, check=True)
    with ExitStack() as stack:
        silent = [stack.enter_context(socket.create_connection(("127.0.0.1", port), 20)) for _ in range(300)]
        assert silent[-1].recv(1) == b""
        assert len(os.listdir(f"/proc/{pid}/fd")) < 160
    trusted = ssl.create_default_context(cafile=server.home.certificate)

    def answers():
        with suppress(httpx.TransportError):
            return httpx.get(f"{url}/healthz", verify=trusted).is_success

    until(answers)


NGINX = """
daemon off; pid {folder}/pid; error_log stderr; user root; events {{}}
http {{
    access_log off;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen 127.0.0.1:{port} ssl;
        ssl_certificate {folder}/cert.pem; ssl_certificate_key {folder}/key.pem;
        {location}
    }}
}}
"""


@pytest.fixture
def certificate(tmp_path):
    names = "subjectAltName=DNS:localhost,DNS:api.test,DNS:*.boxes.test"
    argv = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    argv += " -keyout key.pem -out cert.pem"
    subprocess.run([*argv.split(), "-addext", names], cwd=tmp_path, check=True, capture_output=True)
    return tmp_path / "cert.pem", tmp_path / "key.pem"


def test_the_operators_certificate_is_served_and_a_bad_one_stops_the_start(new_server, certificate, tmp_path):
    chain, private = certificate
    assert "SPACE_TLS_KEY" in new_server(tls_certificate=chain).cli("serve").stderr
    server = new_server(tls_certificate=chain, tls_key=private).start()
    url, token = server.api_url.replace("127.0.0.1", "localhost"), server.home.tenant_key.read_text()
    assert client(tmp_path / "home", "login", url, "--ca-file", chain, typed=token).returncode == 0


def test_all_of_it_works_behind_the_reverse_proxy_of_the_docs(new_server, certificate, nginx, tmp_path):
    port = free_port()
    server = new_server(public_url=f"https://api.test:{port}", preview_domain="boxes.test").start()
    (location,) = re.findall(r"(?s)```nginx\n(.*?)```", (CHECKOUT / "docs/remote.md").read_text())
    location = location.replace("http://127.0.0.1:8080", server.api_url)
    (tmp_path / "nginx.conf").write_text(NGINX.format(folder=tmp_path, port=port, location=location))
    trust = ssl.create_default_context(cafile=certificate[0])
    with (
        subprocess.Popen([nginx, "-e", "stderr", "-c", tmp_path / "nginx.conf"]) as proxy,
        httpx.Client(verify=trust) as browser,
    ):
        try:
            until((tmp_path / "pid").exists)
            url, token = f"https://localhost:{port}", server.home.tenant_key.read_text().strip()
            variables = {
                "SPACE_API_URL": url,
                "SPACE_API_TOKEN": token,
                "SPACE_API_CA_FILE": str(certificate[0]),
            }
            (tmp_path / "large").write_bytes(bytes(5_000_000))
            result = client(
                tmp_path / "home",
                "run",
                "--in",
                tmp_path / "large",
                "sh",
                "-c",
                "cat; wc -c < large",
                typed="in ",
                **variables,
            )
            assert result.stdout == "in 5000000\n", result.stderr
            ours = {
                "Host": f"api.test:{port}",
                "Origin": f"https://api.test:{port}",
                "Authorization": f"Bearer {token}",
            }
            serve(box := server.api.create(), 3000)
            made = browser.post(f"{url}{box.path}/ports/3000/links", headers=ours).json()
            origin = made["url"].partition("/?")[0]
            visitor = {
                "Host": origin[8:],
                "Origin": origin,
                "Cookie": f"__Host-spacebox_preview={made['token']}",
            }
            assert browser.get(f"{url}/status/302", headers=visitor).headers["location"] == f"{origin}/next"
        finally:
            proxy.terminate()
