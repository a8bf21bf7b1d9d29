"""The docs agree with the code."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from dataclasses import fields
from fnmatch import filter as matching
from pathlib import Path
from urllib.parse import unquote

import pytest
from harness.server import SPACEBOX

from spacebox.api.native.sandbox_requests import AutoLifecycle
from spacebox.api.native.template_settings import TemplateSettings
from spacebox.host.settings import Settings, load, variable
from spacebox.model.egress.documents import read_policy

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def generated():
    return runpy.run_path(str(ROOT / "bin/reference"))["pages"]()


def prose(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors(page):
    headings = re.findall(r"(?m)^#+ +(.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-") for heading in headings}


def unknown_variables(page):
    known = [variable(each.name) for each in fields(Settings)]
    return [
        name for name in re.findall(r"\bSPACE_[A-Z0-9_]*\*?", page.read_text()) if not matching(known, name)
    ]


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    broken = []
    for link in re.findall(r"\]\(([^)\s]+)", text) + re.findall(r"(?m)^\[[^]^]+\]: +(\S+)", text):
        if re.match(r"[a-z]+:", link):
            continue
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target)):
            broken.append(link)
    return broken


@pytest.mark.parametrize("name", ["settings.md", "cli.md", "api.md", "limits.md"])
def test_a_generated_page_is_up_to_date(generated, name):
    assert (ROOT / "docs" / name).read_text() == generated[name], "run .venv/bin/python bin/reference"


def test_the_route_table_marks_14_operations_and_has_the_websocket(generated):
    assert generated["api.md"].count("| yes |") == 14
    assert "`/v1/sessions/{session_id}/attach`" in generated["api.md"]


def example(name, language):
    (found,) = re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / "docs" / name).read_text())
    return found


def test_the_examples_of_config_toml_load(tmp_path):
    pages = ("settings.md", "egress.md", "templates.md", "secrets.md")
    texts = sorted((example(name, "toml") for name in pages), key=lambda text: "\n[" in f"\n{text}")
    (tmp_path / "config.toml").write_text("".join(texts))
    loaded = load({"SPACE_HOME": str(tmp_path)})
    assert loaded.default_memory_mib == 1024
    assert (list(loaded.profiles), list(loaded.declared_secrets)) == (["logs", "lab"], ["SHOP_TOKEN"])


def test_the_examples_of_policies_load():
    first, second = (read_policy(json.loads(example(name, "json"))) for name in ("egress.md", "secrets.md"))
    assert (len(first.allow), first.allow_packages, len(second.credential_rules)) == (4, True, 1)
    assert len(read_policy(json.loads(example("approvals.md", "json"))).ask) == 2


@every_page
def test_every_variable_that_a_page_names_is_a_setting(page):
    assert unknown_variables(page) == []


@every_page
def test_every_relative_link_leads_somewhere(page):
    assert broken_links(page) == []


def test_these_checks_notice_a_wrong_name_file_or_heading(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# A `b`, c\nSPACE_HOME SPACE_MAX_* SPACE_HOUSE [`x`](#a-b-c) [x](page.md#d) [x](gone.md) [x](https://x)"
    )
    assert unknown_variables(page) == ["SPACE_HOUSE"]
    assert broken_links(page) == ["page.md#d", "gone.md"]


def test_every_test_that_the_threat_model_cites_exists():
    text = (ROOT / "docs/security.md").read_text()
    source = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    assert [name for name in re.findall(r"`(test_\w+)`", text) if f"def {name}(" not in source] == []
    assert [path for path in re.findall(r"`(tests/[\w/.]+)`", text) if not (ROOT / path).exists()] == []


def test_the_readmes_examples_run(server):
    _, *scripts = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "README.md").read_text())
    script = (
        "".join(scripts)
        .replace("bin/spacebox", shlex.join(SPACEBOX))
        .replace("python3 ex", f"{sys.executable} ex")
    )
    result = subprocess.run(
        ["sh", "-ec", script],
        env=server.environment,
        cwd=ROOT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert (result.returncode, "\nhello\n" in result.stdout, '"create_sandbox"' in result.stdout) == (
        0,
        True,
        True,
    ), result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["../README.md", "sdk.md"])
def test_the_python_examples_run(server, name):
    argv = [sys.executable, "-c", example(name, "python")]
    result = subprocess.run(argv, env=server.environment, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, result.stderr, server.api.get("/v1/sandboxes").json()["data"]) == (0, "", [])
    assert result.stdout.startswith(("42", "0 "))


def test_the_example_of_a_templates_settings_loads():
    declared = TemplateSettings.model_validate_json(example("templates.md", "json")).declarations()
    assert (declared.apps[0].ready_port, declared.defaults.resources.memory_mib) == (8000, 1024)


def test_the_example_of_an_idle_policy_loads():
    policy = AutoLifecycle.model_validate_json(example("sandboxes.md", "json")).policy()
    assert [stage.seconds for stage in policy.stages] == [600, 7200]
