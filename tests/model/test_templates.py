"""Template references, and the digests that name releases."""

import hashlib
from dataclasses import dataclass, replace

import pytest

from spacebox.model.errors import SpaceError
from spacebox.model.templates import Image, Reference, check_name, parse_reference

IMAGE = Image(("sha256:aa", "sha256:bb"), "user", {"LANG": "é", "A": ""}, sudo=True)


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("seed", ("seed", "latest", None)),
        ("My.app-2_:_v1.0-rc", ("My.app-2_", "_v1.0-rc", None)),
        ("...", ("...", "latest", None)),
        ("seed@sha256:" + "a" * 12, ("seed", None, "sha256:" + "a" * 12)),
        ("seed@sha256:" + "0" * 64, ("seed", None, "sha256:" + "0" * 64)),
        pytest.param("n" * 255 + ":" + "t" * 128, ("n" * 255, "t" * 128, None), id="longest"),
    ],
)
def test_a_reference_is_a_name_with_a_tag_or_a_digest(text, parts):
    assert parse_reference(text) == Reference(*parts)


@pytest.mark.parametrize(
    "text",
    [
        *("", ".", "..", "..:v1", ".@sha256:" + "a" * 12, "a/b", "é", "seed\n", " seed", "n" * 256),
        *("seed:", ":v1", "seed:.v", "seed:-v", "seed:a:b", "seed:" + "t" * 129, "seed:v@sha256:" + "a" * 12),
        *("seed@sha256:" + digits for digits in ("a" * 11, "a" * 65, "A" * 12)),
        "seed@" + "a" * 12,
    ],
    ids=lambda text: text[:30],
)
def test_any_other_reference_is_refused(text):
    with pytest.raises(SpaceError) as refusal:
        parse_reference(text)
    assert (refusal.value.status, refusal.value.details) == (400, {"field": "template"})


@pytest.mark.parametrize("text", ["", "..", "seed:latest", "a/b"])
def test_a_name_alone_takes_no_tag_or_path(text):
    with pytest.raises(SpaceError, match="not a template name"):
        check_name(text)


def test_the_digest_is_of_a_text_that_must_never_change():
    text = rb'{"env": {"A": "", "LANG": "\u00e9"}, "layers": ["sha256:aa", "sha256:bb"], "sudo": true, "user": "user"}'  # noqa: E501
    assert IMAGE.digest == "sha256:" + hashlib.sha256(text).hexdigest()


def test_the_order_of_variables_does_not_change_the_digest():
    assert replace(IMAGE, env=dict(reversed(IMAGE.env.items()))).digest == IMAGE.digest


def test_a_setting_added_later_does_not_change_the_digest():
    @dataclass(frozen=True)
    class Later(Image):
        ports: tuple[int, ...] = ()

    assert Later(**vars(IMAGE)).digest == IMAGE.digest


@pytest.mark.parametrize(
    "change",
    [
        {"layers": IMAGE.layers[::-1]},
        {"user": "root"},
        {"env": {"LANG": "é"}},
        {"workdir": "/"},
        {"sudo": False},
    ],
    ids=lambda change: next(iter(change)),
)
def test_whatever_a_guest_would_notice_changes_the_digest(change):
    assert replace(IMAGE, **change).digest != IMAGE.digest
