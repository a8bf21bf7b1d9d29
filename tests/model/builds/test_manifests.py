"""Manifests that a registry may send, and the operator's rules on where an image comes from."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spacebox.model.builds import images, manifests, registries
from spacebox.model.errors import SpaceError

DIGEST = "sha256:" + "a" * 64
BLOB = {"digest": DIGEST, "size": 1, "mediaType": "application/vnd.oci.image.layer.v1.tar+zstd"}
MANIFEST = {"schemaVersion": 2, "config": BLOB, "layers": [BLOB]}
WORDS = "manifests schemaVersion config layers digest size platform rootfs diff_ids Env User Config Layers"
DOCUMENTS = st.recursive(
    st.sampled_from([None, 2, -1, True, "", "A=b", DIGEST, BLOB]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(WORDS.split()), inner),
    max_leaves=8,
)


@pytest.mark.parametrize(
    ("document", "words"),
    [
        (MANIFEST | {"schemaVersion": 1}, "schema 2"),
        (MANIFEST | {"layers": [BLOB] * 128}, "128 layers"),
        (MANIFEST | {"layers": [BLOB | {"digest": "sha256:../../etc"}]}, "only SHA-256"),
        (MANIFEST | {"layers": [BLOB | {"size": -1}]}, "impossible size"),
        (MANIFEST | {"layers": [BLOB | {"mediaType": "application/wasm"}]}, "no file system"),
        ({"manifests": [BLOB | {"platform": {"architecture": "arm64"}}]}, "linux/arm64"),
    ],
)
def test_a_manifest_that_cannot_be_used_says_why(document, words):
    with pytest.raises(SpaceError, match=words):
        manifests.read(json.dumps(document).encode())


@given(
    DOCUMENTS,
    st.sampled_from([manifests.read, manifests.read_saved, lambda data, _: manifests.read_config(data)]),
)
def test_any_document_is_read_or_refused_as_a_bad_image(document, read):
    try:
        assert read(json.dumps(document).encode(), None)
    except SpaceError as error:
        assert error.details["reason"] == "bad_image"


def test_an_archives_image_is_found_by_its_short_name_unless_two_have_it():
    names = ["one.test/library/a:latest", "one.test/b:1", "two.test/b:1"]
    listing = json.dumps([{"Config": name, "RepoTags": [name]} for name in names]).encode()
    assert manifests.read_saved(listing, "a").config == names[0]
    with pytest.raises(SpaceError, match="name one of"):
        manifests.read_saved(listing, "b:1")


def test_a_configuration_that_names_nothing_runs_as_root_at_the_root():
    image = manifests.read_config(json.dumps({"rootfs": {"diff_ids": [DIGEST]}, "config": None}).encode())
    assert (image.layers, image.user, image.workdir, image.env) == ((DIGEST,), "root", "/", {})


@pytest.mark.parametrize(
    ("name", "allowed", "mirrors", "place", "trusted"),
    [
        ("python", None, None, "python:1", False),
        ("one.test/a/b", None, None, "one.test/a/b:1", False),
        ("one.test/team/b", ["one.test/team"], None, "one.test/team/b:1", True),
        ("python", None, ["near.test/hub"], "near.test/hub/library/python:1", True),
        ("one.test/a", None, ["near.test"], "one.test/a:1", False),
        ("one.test/a", None, ["one.test=http://near.test:81/one"], "near.test:81/one/a:1", True),
    ],
)
def test_only_a_registry_that_the_operator_names_may_be_private(name, allowed, mirrors, place, trusted):
    route = registries.route(images.parse(name), allowed, mirrors)
    assert (route.to("1"), bool(route.trusted)) == (place, trusted)


@pytest.mark.parametrize("name", ["python", "one.test/teams/b", "one.test:444/team/b", "one.test.two/team/b"])
def test_a_name_that_only_resembles_an_allowed_one_is_refused(name):
    with pytest.raises(SpaceError, match="SPACE_IMAGE_REGISTRIES"):
        registries.route(images.parse(name), ["one.test/team"], ["near.test"])
