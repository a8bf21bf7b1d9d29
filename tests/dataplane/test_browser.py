"""A stock Vite dev server, through a preview link, in Chromium."""

import pytest
from harness.files import write
from harness.ports import link
from harness.waiting import until

pytestmark = [pytest.mark.browser, pytest.mark.slow, pytest.mark.timeout(600)]

# It replaces itself without a reload, which would lose `window.loads`.
MODULE = 'document.querySelector("h1").textContent = "%s"; import.meta.hot.accept();'
PAGE = '<h1></h1><script>window.loads = Math.random()</script><script type="module" src="/main.js"></script>'


def test_a_link_opens_a_vite_app_and_a_change_reloads_it_hot(api, node_archive, vite_archive, page):
    box = api.create(resources={"memory_mib": 1024})
    for archive, path in ((node_archive, "/tmp/node.tar"), (vite_archive, "/tmp/vite.tar")):
        with archive.open("rb") as content:
            api.put(f"{box.path}/files/content", params={"path": path}, content=content).raise_for_status()
    box.sh("mkdir app; tar -xf /tmp/vite.tar -C app; sudo tar -xf /tmp/node.tar --skip-old-files -C /")
    write(box, "app/index.html", PAGE.encode())
    write(box, "app/main.js", (MODULE % "first").encode())
    box.start(["node", "node_modules/.bin/vite"], cwd="app")
    until(lambda: box.run("curl -s localhost:5173").code == 0)

    made = link(box, 5173)
    plain = made["url"].partition("?")[0]
    assert page.goto(plain).status == 401
    with page.expect_console_message(lambda message: "[vite] connected" in message.text):
        page.goto(made["url"])
    page.get_by_text("first").wait_for()
    assert (page.url, page.evaluate("document.cookie")) == (plain, "")
    loads = page.evaluate("window.loads")
    write(box, "app/main.js", (MODULE % "second").encode())
    page.get_by_text("second").wait_for()
    assert page.evaluate("window.loads") == loads
