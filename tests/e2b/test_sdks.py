"""E2B's own SDKs, unchanged. The scenarios are in the folder beside this file."""

import pytest

pytestmark = pytest.mark.e2b
slow = pytest.mark.slow

ON_SEED = [
    *(f"sandboxes.{name}" for name in ("life", "auto_pause", "ports", "commands", "files", "streamed_watch")),
    *("sandboxes.snapshots", "sandboxes.volumes", "sandboxes.volume_never_mounted", "templates.building"),
]
ON_WORKBENCH = ["templates.base", "interpreter.python", "interpreter.languages"]


@pytest.fixture
def tidy(server):
    yield server
    server.delete_all()
    for each in server.api.get("/v1/templates").json()["data"]:
        server.api.delete(f"/v1/templates/{each['name']}")


def test_a_sandbox_runs_a_command_on_a_file(server, new_sdk):
    new_sdk(server, "sandboxes.smoke")


@slow
@pytest.mark.parametrize("scenario", ["sandboxes.smoke", *ON_SEED])
def test_the_older_python_sdk(tidy, old_sdk, scenario):
    old_sdk(tidy, scenario)


@slow
@pytest.mark.parametrize("scenario", [*ON_SEED, "sandboxes.newer_calls", "templates.listing"])
def test_the_newest_python_sdk(tidy, new_sdk, scenario):
    new_sdk(tidy, scenario)


@slow
@pytest.mark.parametrize("scenario", ["sandboxes", "templates"])
def test_the_javascript_sdk(tidy, js_sdk, scenario):
    js_sdk(tidy, scenario)


@slow
@pytest.mark.parametrize("scenario", ON_WORKBENCH)
def test_the_older_python_pair_on_the_default_templates(workbench, old_sdk, scenario):
    old_sdk(workbench, scenario)


@slow
@pytest.mark.parametrize(
    "scenario", [*ON_WORKBENCH, "interpreter.forks", "interpreter.awkward_values", "interpreter.bash_scripts"]
)
def test_the_newest_python_pair_on_the_default_templates(workbench, new_sdk, scenario):
    new_sdk(workbench, scenario)


@slow
def test_the_javascript_pair_on_the_default_templates(workbench, js_sdk):
    js_sdk(workbench, "interpreter")
