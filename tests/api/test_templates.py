"""Reading templates, and naming one in a create."""

from harness.contract import moment, pages, post_sandbox, refused


def test_the_seed_template_records_its_digest_and_packages(api):
    seed = api.get("/v1/templates/seed").json()
    assert pages(api, "/v1/templates", limit=1) == [[seed]]
    assert set(seed) == {
        "name",
        "description",
        "system",
        "auto_lifecycle",
        "variants",
        "created_at",
        "updated_at",
    }
    (variant,) = seed["variants"]
    assert set(variant) == {
        *("reference", "content_hash", "runtime", "arch", "built_at", "artifact_size_bytes", "resources"),
        *("has_base_snapshot", "base_snapshot_size_bytes", "snapshots", "tags", "packages"),
    }
    assert variant["reference"] == f"seed@{variant['content_hash']}"
    assert (variant["runtime"], variant["tags"]) == ("gvisor", ["latest"])
    assert moment(variant["built_at"]) <= moment(seed["updated_at"])
    assert variant["packages"]["bash"]


def test_a_template_is_named_by_its_name_alone(api):
    refused(api.get("/v1/templates/no-such-template"), 404, "not_found")
    refused(api.get("/v1/templates/a b"), 400)
    refused(api.post("/v1/templates", json={}), 405)


def test_a_release_can_be_named_by_its_digest_or_a_prefix_of_it(api):
    digest = api.get("/v1/templates/seed").json()["variants"][0]["content_hash"]
    for reference in (f"seed@{digest}", f"seed@{digest[:19]}"):
        assert api.create(template=reference).read()["template_digest"] == digest


def test_a_malformed_reference_is_400(api):
    names = ("", ".", "..", "a/b", "a" * 256, "seed:", "seed:-x", "seed:" + "t" * 129, "seed\n")
    for reference in (*names, *(f"seed@sha256:{digits}" for digits in ("a" * 11, "a" * 65, "A" * 12))):
        refused(post_sandbox(api, template=reference), 400)


def test_a_reference_to_nothing_fails_the_operation(api):
    assert api.try_create(template="no-such-template")["terminal_error_code"] == "not_found"
    for reference in ("seed:old", "seed@sha256:" + "0" * 12):
        operation = api.try_create(template=reference)
        assert operation["terminal_error_code"] == "failed_precondition"
        assert operation["terminal_error"]["reason"] == "template_release_not_found"
