"""The key that seals secrets, and the CA."""

import base64
import hashlib

import pytest
from cryptography import x509

from spacebox.control import gateway_authority
from spacebox.control.sealing import Sealer

MASTER_KEY, OTHER_KEY, VALUE = bytes(range(32)), bytes(32), "s3cret t0ken"
SEALER = Sealer(MASTER_KEY)


def sealed_bytes():
    return base64.b64decode(SEALER.seal("org", "ref", VALUE).removeprefix("v1."))


def test_a_sealed_value_opens_after_a_restart():
    assert Sealer(MASTER_KEY).open("org", "ref", SEALER.seal("org", "ref", VALUE)) == VALUE


def test_a_value_that_is_stored_already_still_opens():
    assert SEALER.open("org", "ref", "v1.hloVEa5jfBa0GYjh5UlCCE29l3I3mspbNpuqU3QE9NtnBNdhW/cWnw==") == VALUE


def test_a_sealed_value_shows_neither_itself_nor_that_it_equals_another():
    first, second = sealed_bytes(), sealed_bytes()
    assert VALUE.encode() not in first and first != second


@pytest.mark.parametrize(
    ("key", "org_id", "reference_id"),
    [
        (OTHER_KEY, "org", "ref"),
        *((MASTER_KEY, *row) for row in (("other", "ref"), ("org", "other"), ("or", "gref"))),
    ],
    ids=["key", "organization", "reference", "border between them"],
)
def test_a_value_opens_with_no_other_key_and_in_no_other_row(key, org_id, reference_id):
    assert Sealer(key).open(org_id, reference_id, SEALER.seal("org", "ref", VALUE)) is None


def test_a_value_with_any_byte_changed_lost_or_added_does_not_open():
    data = sealed_bytes()
    changed = [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in range(len(data))]
    for each in (*changed, *(data[:at] for at in range(len(data))), data + b"\0"):
        assert SEALER.open("org", "ref", "v1." + base64.b64encode(each).decode()) is None


@pytest.mark.parametrize("text", ["", "v1.", "v1.A", "v1.é", VALUE])
def test_text_that_was_never_sealed_does_not_open(text):
    assert SEALER.open("org", "ref", text) is None


def test_a_fingerprint_tells_values_apart_and_cannot_be_made_without_the_key():
    fingerprint = SEALER.fingerprint(VALUE)
    assert fingerprint == Sealer(MASTER_KEY).fingerprint(VALUE) != SEALER.fingerprint(VALUE + "x")
    assert fingerprint not in (
        Sealer(OTHER_KEY).fingerprint(VALUE),
        hashlib.sha256(VALUE.encode()).hexdigest(),
    )


def test_each_installation_has_an_authority_of_its_own_that_can_make_no_other():
    first, second = (x509.load_pem_x509_certificate(gateway_authority.new_authority()) for _ in range(2))
    assert first.public_key() != second.public_key() and first.subject != second.subject
    assert first.extensions.get_extension_for_class(x509.BasicConstraints).value == x509.BasicConstraints(
        True, 0
    )


@pytest.mark.parametrize("key_first", [True, False])
def test_what_goes_to_guests_is_the_certificate_and_nothing_else_of_the_file(key_first):
    key, begin, rest = gateway_authority.new_authority().partition(b"-----BEGIN CERTIFICATE")
    parts = [key, b"a note\n", begin + rest]
    authority = gateway_authority.read_authority(b"".join(parts if key_first else parts[::-1]))
    assert authority.certificate.encode() == begin + rest
    assert key.decode() in authority.key and "PRIVATE KEY" not in repr(authority)
