"""Templates and sandboxes from images: in a registry, in an OCI layout, and from `docker save`."""

import os
import subprocess
import tarfile
import uuid
from pathlib import Path

import pytest
from harness import files
from harness.api import Box, key
from harness.builds import build, layer_folder, release, submit, upload
from harness.contract import refused
from harness.images import GUARDED, OPEN, PASSWORD, PLAIN, USER, Layout, digest, layer, member, with_shell
from harness.waiting import until


def fresh():
    return layer(member("mark", uuid.uuid4().bytes))


def packed(made):
    return subprocess.check_output(["tar", "-c", "-C", made.folder, "."])


def test_a_sandbox_from_an_image_has_its_files_and_settings(api, registry, layout):
    lower = layer(*(member(name, b"old") for name in ("gone", "d/old", "e/old", "f/old")))
    upper = layer(
        *(member(".wh.gone"), member("d/"), member("d/new"), member("d/.wh..wh..opq")),
        *(member(".wh.e"), member("e/"), member("e/new"), member("f/new", b"mine", uid=7, gid=8, mode=0o600)),
        member("f/twin", type=tarfile.LNKTYPE, linkname="f/new"),
    )
    config = {"User": "7:8", "Env": ["PATH=/bin", "A=b=c"], "WorkingDir": "/work"}
    registry.push(layout(with_shell(), layer(), lower, layer(), upper, packing="+zstd", **config), "whole:1")
    box = api.create(template=None, image=f"{OPEN}/whole:1")
    assert box.sh(
        ["sh", "-c", "echo $A $PWD /gon? /[def]/*; test -O /f/new -a -G /f/new -a /f/new -ef /f/twin"]
    ) == ("b=c /work /gon? /d/new /e/new /f/new /f/old /f/twin")
    assert (box.read()["template"], box.read()["image"]) == (None, f"{OPEN}/whole:1")


@pytest.mark.slow
def test_an_image_needs_no_shell_and_no_libc(server, registry, layout):
    registry.push(layout(layer(member("static", Path("/sbin/ldconfig").read_bytes()))), "bare")
    result = server.cli("run", "--image", f"{OPEN}/bare", "--", "/static", "--version")
    assert (result.returncode, result.stdout[:8]) == (0, "ldconfig"), result.stderr


@pytest.mark.slow
def test_a_layer_that_images_share_is_pulled_and_stored_once(server, api, registry, layout, tenant):
    shared = fresh()
    first, second = layout(shared, fresh()), layout(shared, fresh())
    registry.push(first, "share:1")
    registry.push(second, "share:2", "--format=v2s2")
    for tag in "12":
        assert build(api, image=f"{OPEN}/share:{tag}", template=f"app:{tag}").reference
    assert [registry.fetches_of(each) for each in second.layers] == [1, 1]
    assert build(tenant.api, image=f"{OPEN}/share:1").reference
    assert registry.fetches_of(first.layers[0]) == 2  # another organization has to show that it can get it
    found = release(api, version="1"), release(api, version="2"), release(tenant.api)
    assert {each["layers"][0] for each in found} == {digest(shared)}


@pytest.mark.slow
def test_a_tag_is_looked_up_again_only_when_asked(api, registry, layout):
    def built(**fields):
        return build(api, f"FROM {OPEN}/moving", **fields).reference

    registry.push(layout(fresh()), "moving")
    first = built()
    registry.push(layout(fresh()), "moving")
    assert built() == first != built(pull=True)


@pytest.mark.slow
def test_a_base_with_no_registry_can_be_pinned_by_tag_and_digest(api):
    error = build(api, f"FROM base:1@sha256:{'0' * 64}").error
    assert (error["reason"], error["line"]) == ("pull_failed", 1)


@pytest.mark.slow
def test_this_hosts_platform_is_taken_from_an_index(api, registry, tmp_path, layout):
    made, ours = Layout(tmp_path / "both"), fresh()
    made.finish(made.index(made.manifest([fresh()], arch="arm64"), made.manifest([ours])))
    registry.push(made, "both")
    for source in ({"image": f"{OPEN}/both@{made.digest}"}, {"archive": upload(api, packed(made))}):
        assert build(api, **source).reference
        assert release(api)["layers"] == [digest(ours)]
    registry.push(layout(fresh(), arch="arm64"), "other")
    assert "linux/arm64" in build(api, image=f"{OPEN}/other").error["message"]


@pytest.mark.slow
def test_a_login_serves_its_own_organization_alone(server, api, registry, layout, tenant):
    registry.push(layout(fresh()), "private")
    message = build(api, image=f"{GUARDED}/private").error["message"]
    assert ("registry login" in message, "parsing" in message) == (True, False)
    assert server.cli("registry", "login", GUARDED, "-u", USER, input=f"{PASSWORD}\n").returncode == 0
    assert build(api, image=f"{GUARDED}/private").reference
    assert build(tenant.api, image=f"{GUARDED}/private").error["reason"] == "pull_failed"
    listed = server.cli("registry", "ls").stdout
    assert (USER in listed, PASSWORD in listed) == (True, False)
    assert not any(PASSWORD.encode() in path.read_bytes() for path in server.home.control.iterdir())
    assert server.cli("registry", "logout", GUARDED).returncode == 0
    assert build(api, image=f"{GUARDED}/private").error["reason"] == "pull_failed"


@pytest.mark.slow
def test_a_pull_obeys_the_gateways_address_rules(api, registry, layout):
    registry.push(layout(fresh()), "inner")
    operation = api.try_create(template=None, image=f"{PLAIN}/inner")
    assert "the address is private" in operation["terminal_error"]["message"]
    assert Box(api, operation["target_id"]).state == "failed"


@pytest.mark.slow
def test_the_operator_chooses_the_registries_and_their_mirrors(new_server, world, registry, layout):
    lists = {"image_registries": f"default,{OPEN}/team", "image_mirrors": f"http://{PLAIN}/cache"}
    api = new_server(**world.settings, **lists).start().api
    for name in ("cache/library/tool", "team/tool", "teammate/tool"):
        registry.push(layout(fresh()), name)
    assert build(api, "FROM tool").reference != build(api, image=f"{OPEN}/team/tool").reference
    refused(submit(api, image=f"{OPEN}/teammate/tool"), 403, "forbidden")
    refused(
        api.post("/v1/sandboxes", json={"image": f"{GUARDED}/team/tool"}, headers=key()), 403, "forbidden"
    )
    assert build(api, f"FROM {OPEN}/teammate/tool").error["code"] == "forbidden"


@pytest.mark.slow
def test_a_layer_that_does_not_match_its_digest_is_refused(api, registry, layout):
    registry.push(altered := layout(content := fresh(), packing=""), "altered")
    for file in (registry.file_of(altered.layers[0]), altered.path(altered.layers[0])):
        file.write_bytes(content[:512] + b"x" + content[513:])
    registry.push(lying := layout(fresh(), diff_ids=release(api, "seed")["layers"]), "lying")
    sources = [{"image": f"{OPEN}/{name}"} for name in ("altered", "lying")]
    for source in (*sources, *({"archive": upload(api, packed(each))} for each in (altered, lying))):
        assert "digest" in build(api, **source).error["message"].lower()
    refused(api.get("/v1/templates/app"), 404, "not_found")


@pytest.mark.slow
def test_a_layout_and_a_saved_archive_give_the_same_release(server, api, layout, tmp_path):
    noted = member("noted", b"text", pax_headers={"SCHILY.xattr.user.note": "kept"})
    made = layout(layer(noted), fresh(), Env=["A=1"])
    saving = [f"oci:{made.folder}", f"docker-archive:{tmp_path}/saved.tar:tool:1"]
    subprocess.run(["skopeo", "--insecure-policy", "copy", "-q", *saving], check=True)
    subprocess.run(["gzip", tmp_path / "saved.tar"], check=True)
    results = [
        server.cli("template", "import", "-t", "app", path)
        for path in (made.folder, tmp_path / "saved.tar.gz")
    ]
    with (tmp_path / "saved.tar.gz").open("rb") as piped:
        results.append(server.cli("template", "import", "-t", "app", "--image", "tool:1", "-", stdin=piped))
    assert {each.stdout for each in results} == {release(api)["reference"] + "\n"}, results
    assert "from an archive" in server.cli("template", "import", "-t", "app", "--image", "a", "b").stderr
    assert os.getxattr(layer_folder(server, release(api)["layers"][0]) / "noted", "user.note") == b"kept"
    assert files.read(api.create(template="app"), "/noted") == b"text"


@pytest.mark.slow
def test_a_layer_past_the_limit_is_refused_and_leaves_nothing(new_server, world, registry, layout):
    server = new_server(max_layer_mib=2, **world.settings).start()
    registry.push(layout(swelling := layer(member("zeros", bytes(3 << 20)))), "swelling")
    assert "more than 2097152 bytes" in build(server.api, image=f"{OPEN}/swelling").error["message"]
    for body in (swelling, b"no tar", swelling[:1000]):
        refused(server.api.post("/v1/uploads", content=body), 400)
    assert (len(list(server.home.layers.iterdir())), list(server.home.unfinished.iterdir())) == (1, [])


@pytest.mark.slow
def test_a_delete_ends_a_create_whose_registry_is_silent(server, api, world):
    world.resolver.records["origin.test"] = None
    accepted = api.post("/v1/sandboxes", json={"image": "origin.test/silent"}, headers=key())
    until(lambda: any(server.home.unfinished.iterdir()))
    Box(api, accepted.json()["sandbox_id"]).act("delete")
    assert api.finish(accepted)["terminal_error"]["reason"] == "canceled"
    until(lambda: not any(server.home.unfinished.iterdir()))
