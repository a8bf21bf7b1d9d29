"""What the client trusts."""

import subprocess

import pytest

from spacebox.client import discovery
from spacebox.model.errors import SpaceError


@pytest.fixture
def trusted_with(tmp_path):
    make = "openssl req -x509 -newkey ed25519 -nodes -keyout /dev/null -subj /CN=ours"
    pem = subprocess.run(make.split(), capture_output=True, check=True).stdout

    def read(change):
        (file := tmp_path / "ca.pem").write_bytes(change(pem))
        server = discovery.find({"api_url": "https://boxes.example", "token": "key", "ca_file": file})
        return [each["subject"] for each in server.tls().get_ca_certs()]

    return read


@pytest.mark.parametrize("lead", [b"", b"\xef\xbb\xbf", "# Főtanúsítvány\n".encode(), b"# caf\xe9\n"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_file_of_certificates_is_trusted_alone_however_it_was_saved(trusted_with, lead, newline):
    assert trusted_with(lambda pem: (lead + pem).replace(b"\n", newline)) == [((("commonName", "ours"),),)]


@pytest.mark.parametrize("content", [b"", b"\xef\xbb\xbf", b"words"])
def test_a_file_with_no_certificate_does_not_fall_back_on_the_usual_ones(trusted_with, content):
    with pytest.raises(SpaceError, match="cannot be read"):
        trusted_with(lambda _: content)
