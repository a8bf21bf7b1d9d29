"""The console's main journeys, in Chromium."""

import json
import re
from pathlib import Path

import pytest
from harness.api import Box
from harness.egress import asking, curl, policy
from harness.files import read, write
from harness.server import PASSWORD
from harness.waiting import until
from playwright.sync_api import expect

pytestmark = [pytest.mark.browser, pytest.mark.slow]

HOSTILE = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=30_000)


@pytest.fixture
def server(shared_server, world):
    return shared_server(runtime_fallback="gvisor", **world.settings)


def log_in(page, email="root@local", password=PASSWORD):
    page.get_by_label("Email").fill(email)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")


@pytest.fixture
def console(page, server):
    """Logged in. No script fails, the content security policy blocks nothing, and nothing goes elsewhere."""
    faults = []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on(
        "console",
        lambda note: note.type == "error" and "Failed to load" not in note.text and faults.append(note),
    )
    page.on("request", lambda request: server.api_url in request.url or faults.append(request))
    page.goto(server.api_url)
    log_in(page)
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    yield page
    assert faults == []


def visit(page, path):
    page.goto(re.sub(r"/console/.*", f"/console/{path}", page.url))


def press(place, name):
    place.get_by_role("button", name=name, exact=True).click()


def answer(page, verb, **fields):
    dialog = page.get_by_role("dialog").first
    title = dialog.get_attribute("aria-label")
    for name, value in fields.items():
        dialog.locator(f"[name={name}]").fill(value)
    press(dialog, verb)
    expect(page.get_by_role("dialog", name=title, exact=True)).to_be_hidden()


def row(page, text):
    return page.get_by_role("row").filter(has_text=text).first


def test_from_the_first_snippet_through_a_sandboxs_whole_life(console, api):
    expect(console.get_by_text("spacebox create --name first")).to_be_visible()
    assert console.evaluate("document.cookie") == ""
    press(console, "Create one here")
    console.get_by_label("Memory, MiB").fill("1")
    press(console, "Create")
    expect(console.get_by_role("alert")).to_contain_text("memory_mib")
    answer(console, "Create", name="first", memory_mib="256", allow="origin.test")
    title = console.get_by_role("heading", level=1)
    expect(title).to_have_text("first running")
    expect(console.get_by_role("img", name="Memory")).to_be_visible()
    box = Box(api, console.url.rpartition("/")[2])
    assert curl(box, "http://origin.test/").status == 200

    for action, state in (("Pause", "paused"), ("Resume", "running"), ("Suspend", "suspended")):
        press(console, action)
        expect(title).to_have_text(f"first {state}")
    console.get_by_role("link", name="Files").click()
    expect(console.get_by_text("The sandbox is not running")).to_be_visible()
    press(console, "Wake")
    expect(console.get_by_role("button", name="Upload")).to_be_visible()
    press(console, "Stop")
    answer(console, "Stop")
    press(console, "Start")
    expect(title).to_have_text("first running")

    console.get_by_role("link", name="Snapshots").click()
    press(console, "Take a checkpoint")
    answer(console, "Take it", label="clean")
    box.sh("touch later")
    press(row(console, "clean"), "Roll back")
    answer(console, "Roll back")
    assert box.run("ls later").code
    press(console, "Fork")
    answer(console, "Fork")
    expect(row(console, "sbx_")).to_contain_text("running")
    console.get_by_role("link", name="Timeline").click()
    expect(console.get_by_role("listitem").filter(has_text="Rollback")).to_contain_text("root@local")

    visit(console, "")
    expect(console.get_by_role("img", name="Start times")).to_be_visible()
    console.get_by_role("link", name="Sandboxes").click()
    expect(console.get_by_role("row")).to_have_count(3)
    console.keyboard.type("/FIR")
    expect(console.get_by_role("row")).to_have_count(2)
    console.reload()
    press(row(console, "first"), "Delete")
    answer(console, "Delete")
    expect(console.get_by_text("No sandbox matches")).to_be_visible()
    visit(console, f"sandboxes/{box.id}")
    expect(console.get_by_role("alert")).to_contain_text("was not found")


def test_a_person_looks_through_an_agents_work_and_all_of_it_stays_text(console, api, tmp_path):
    box = api.create(name=HOSTILE)
    write(box, f"{HOSTILE}\u202etxt.html", b"<script>alert(1)</script>")
    box.run(f"echo '{HOSTILE}' | tr a-h A-H; exit 3")
    visit(console, f"sandboxes/{box.id}/commands")
    expect(console.get_by_role("heading", level=1)).to_contain_text(HOSTILE)
    console.get_by_role("button", name="exit 3").click()
    expect(console.get_by_role("log")).to_contain_text("<imG srC=x onError=AlErt(1)>")

    console.get_by_role("link", name="Diff").click()
    console.get_by_role("button", name="‹U+202E›txt.html").click()  # noqa: RUF001
    expect(console.get_by_text("<script>alert(1)</script>")).to_be_visible()
    console.get_by_role("link", name="Files").click()
    (upload := tmp_path / "ä & b.bin").write_bytes(bytes(range(256)))
    expect(row(console, "txt.html")).to_be_visible()
    console.locator("[type=file]").set_input_files(upload)
    with console.expect_download() as download:
        press(row(console, upload.name), "Download")
    assert Path(download.value.path()).read_bytes() == read(box, upload.name) == upload.read_bytes()
    assert console.locator("main img, main script").count() == 0

    console.get_by_role("link", name="Terminal").click()
    expect(console.get_by_text("Connected")).to_be_visible()
    screen = console.frame_locator("iframe").locator(".xterm-rows")
    console.keyboard.type("x=6; echo is $((x * 7)) at $(stty size)\n")
    expect(screen).to_contain_text(re.compile(r"is 42 at \d\d \d{3}"))
    console.reload()
    expect(console.get_by_text("Connected")).to_be_visible()
    console.keyboard.type("echo still $x; exit\n")
    expect(screen).to_contain_text("still 6")
    expect(console.get_by_text("The shell has ended")).to_be_visible()

    console.get_by_role("link", name="Ports").click()
    press(console, "Open a port")
    answer(console, "Open", port="8000")
    press(row(console, "8000"), "Close")
    expect(row(console, "8000")).to_contain_text("closed")


def test_one_click_allows_a_denied_host_or_a_held_connection(console, api):
    box = api.create(name="agent", network_policy=asking(policy(), "other.test"))
    assert curl(box, "http://origin.test/").exit
    visit(console, f"sandboxes/{box.id}/network")
    press(console, "Allow origin.test")
    expect(console.get_by_text("Allowed origin.test")).to_be_visible()
    assert curl(box, "http://origin.test/").status == 200

    held = box.start("curl -sf http://other.test/")
    console.get_by_role("link", name="Approvals 1").click()
    expect(console.get_by_role("region", name="Approval")).to_contain_text(
        "agent wants to connect toother.test:80"
    )
    press(console, "Allow once")
    assert box.collect(held).code == 0
    expect(row(console, "other.test")).to_contain_text("root@local")


def test_the_operator_runs_the_installation_and_a_member_sees_their_part(console, server, api, tenant):
    console.get_by_role("link", name="Templates").click()
    press(console, "Build a template")
    answer(console, "Build", template="tool", dockerfile="FROM seed\nRUN echo early-$((1 + 1)); sleep 3")
    expect(console.get_by_role("log")).to_contain_text("early-2")
    console.get_by_role("link", name="Go to the template").click()
    press(console, "Tag")
    answer(console, "Tag", tag="stable")
    expect(row(console, "stable")).to_be_visible()

    console.get_by_role("navigation", name="Main").get_by_role("link", name="Pools").click()
    press(console, "Size a pool")
    answer(console, "Set", slots="1")
    press(row(console, "the operator"), "Resize")
    answer(console, "Set", slots="")
    console.get_by_role("link", name="Workers").click()
    expect(row(console, "local")).to_contain_text("gvisor")
    console.get_by_role("link", name="Secrets").click()
    press(console, "Add a secret")
    answer(console, "Add", name="FROM_THE_CONSOLE", value="hush")
    press(row(console, "FROM_THE_CONSOLE"), "Delete")
    answer(console, "Delete")
    console.get_by_role("link", name="Webhooks").click()
    press(console, "Add a webhook")
    answer(console, "Add", url="https://origin.test/in")
    press(console, "Done")
    press(console, "Send a test")
    expect(row(console, "webhook.test")).to_contain_text("delivered")
    press(console, "Delete")
    answer(console, "Delete")

    console.get_by_role("link", name="Organizations").click()
    name = tenant.admin["email"].partition("@")[2]
    press(row(console, name), "Quotas")
    answer(console, "Save", sandboxes="3")
    expect(row(console, name)).to_contain_text("0 of 3")
    row(console, name).get_by_role("link", name="Users").click()
    press(console, "Add a user")
    answer(console, "Add", email=f"member@{name}", password="a long password")
    visit(console, f"keys?org={tenant.admin['org_id']}")
    press(console, "Create a key")
    answer(console, "Create", name="second")
    with server.client(console.get_by_role("dialog").locator("pre").inner_text()) as keyed:
        press(console, "Done")
        assert keyed.get("/v1/sandboxes").status_code == 200
        press(row(console, "second"), "Rotate")
        answer(console, "Rotate")
        press(console, "Done")
        expect(row(console, "rotated")).to_contain_text("in 23 h")
        assert keyed.get("/v1/sandboxes").status_code == 200
        press(row(console, "rotated"), "Revoke")
        answer(console, "Revoke")
        assert keyed.get("/v1/sandboxes").status_code == 401
    console.get_by_role("link", name="Audit log").click()
    expect(row(console, "Revoke api key")).to_contain_text("name=second")
    with console.expect_download() as download:
        press(console, "Export")
    assert json.loads(Path(download.value.path()).read_text().splitlines()[-1])["action"] == "revokeApiKey"

    press(console, "Log out")
    log_in(console, f"member@{name}", "not the password")
    expect(console.get_by_role("alert")).to_contain_text("wrong")
    log_in(console, f"member@{name}", "a long password")
    expect(console.get_by_role("alert")).to_contain_text("organization_admin")
    menu = console.get_by_role("navigation", name="Main").get_by_role("link")
    expect(menu).to_have_text(["Overview", "Sandboxes", "Approvals", "Templates", "Secrets"])


def test_every_page_fits_a_phone_and_an_outage_is_shown_and_ends(console, server, api):
    box = api.create(name="a-rather-long-name-" * 4)
    box.sh(f"echo {'x' * 300} > {'y' * 200}")
    console.set_viewport_size({"width": 360, "height": 700})
    tabs = ("summary", "terminal", "commands", "files", "diff", "network", "ports", "snapshots", "timeline")
    pages = (
        "",
        "sandboxes",
        "approvals",
        "templates",
        "templates/seed",
        "secrets",
        "webhooks",
        "keys",
        "users",
    )
    for path in (
        *pages,
        "audit",
        "pools",
        "workers",
        "organizations",
        *(f"sandboxes/{box.id}/{tab}" for tab in tabs),
    ):
        visit(console, path)
        expect(console.get_by_role("heading", level=1)).to_be_visible()
        expect(console.locator(".loading, [role=alert]")).to_have_count(0)
        assert console.evaluate("document.documentElement.scrollWidth") <= 360, path

    def background():
        return console.evaluate("getComputedStyle(document.documentElement).backgroundColor")

    light = background()
    press(console, "Menu")
    press(console, "Theme")
    until(lambda: background() != light)
    visit(console, "sandboxes")
    expect(row(console, "rather")).to_be_visible()
    console.context.set_offline(True)
    expect(console.get_by_role("alert")).to_contain_text("cannot be reached")
    console.context.set_offline(False)
    expect(console.get_by_role("alert")).to_be_hidden()
    assert background() != light
