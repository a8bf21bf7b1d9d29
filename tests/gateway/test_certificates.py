"""The certificates that an intercepted guest is shown, as a strict client sees them."""

import os
import ssl
from contextlib import suppress
from datetime import timedelta

import pytest
from cryptography import x509

from spacebox.control import gateway_authority
from spacebox.gateway.certificates import Issuer
from spacebox.model import times

NAME = "api.shop.test"


@pytest.fixture(scope="module")
def authority():
    return gateway_authority.read_authority(gateway_authority.new_authority())


@pytest.fixture
def issuer(authority):
    return Issuer(authority.key + authority.certificate)


def shake_hands(server_context, host, authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.load_verify_locations(cadata=authority.certificate)
    context.set_alpn_protocols(["h2", "http/1.1"])
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client, server = context.wrap_bio(down, up, False, host), server_context.wrap_bio(up, down, True)
    for side in client, server:
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    client.do_handshake()
    server.do_handshake()
    return client


@pytest.mark.parametrize(
    "host",
    [NAME, "mirror", "198.51.100.9", pytest.param(".".join(["a" * 63] * 3 + ["a" * 61]), id="253 bytes")],
)
def test_a_client_that_trusts_the_authority_accepts_the_host_and_is_offered_http_1_1(issuer, authority, host):
    assert shake_hands(issuer.context(host), host, authority).selected_alpn_protocol() == "http/1.1"


@pytest.mark.parametrize("other", ["shop.test", f"a.{NAME}", "www.shop.test", "198.51.100.9"])
def test_a_certificate_is_good_for_no_other_host(issuer, authority, other):
    with pytest.raises(ssl.SSLCertVerificationError, match="mismatch"):
        shake_hands(issuer.context(NAME), other, authority)


def test_another_installations_guest_does_not_trust_it(issuer):
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(
            issuer.context(NAME), NAME, gateway_authority.read_authority(gateway_authority.new_authority())
        )


def test_a_certificate_can_sign_nothing_and_has_not_the_authoritys_key(issuer, authority):
    shown = shake_hands(issuer.context(NAME), NAME, authority).getpeercert(binary_form=True)
    leaf = x509.load_der_x509_certificate(shown)
    assert not leaf.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    assert leaf.public_key() != x509.load_pem_x509_certificate(authority.certificate.encode()).public_key()


def test_a_gateway_that_has_run_for_a_year_shows_no_expired_certificate(issuer, authority, monkeypatch):
    a_year_ago = times.now() - timedelta(days=365)
    with monkeypatch.context() as patch:
        patch.setattr(times, "now", lambda: a_year_ago)
        old = issuer.context(NAME)
    with pytest.raises(ssl.SSLCertVerificationError, match="expired"):
        shake_hands(old, NAME, authority)
    assert shake_hands(issuer.context(NAME), NAME, authority).getpeercert()


def test_many_names_push_out_the_unused_ones_and_leave_no_file_open(issuer, monkeypatch):
    now = times.now()
    monkeypatch.setattr(times, "now", lambda: now)
    busy, idle = issuer.context(NAME), issuer.context("idle.test")
    descriptors = set(os.listdir("/proc/self/fd"))
    for number in range(100):
        issuer.context(f"n{number}.test")
        assert issuer.context(NAME) is busy
    assert issuer.context("idle.test") is not idle
    assert len(os.listdir("/proc/self/fd")) <= len(descriptors)
