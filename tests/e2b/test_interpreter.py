"""The interpreter through spacebox's own API, and its template's first use."""

import pytest
from harness.api import Box, key
from harness.waiting import until

from spacebox import Sandbox, SpaceError

pytestmark = [pytest.mark.e2b, pytest.mark.slow]


def create(server, template):
    return Sandbox.create(template, api_url=server.api_url, token=server.home.tenant_key.read_text().strip())


def test_run_code_keeps_its_variables_and_names_its_errors(workbench):
    box, heard = create(workbench, "code-runtime"), []
    assert box.run_code("x = 6; print('a'); x * 7", on_event=heard.append).text == "42"
    assert [each["type"] for each in heard] == ["stdout", "result"]
    context = box.create_context("python", "/tmp")
    assert (box.run_code("x", context=context).error.name, context in box.contexts()) == ("NameError", True)
    box.delete_context(context)
    with pytest.raises(SpaceError, match=r"context .* was not found"):
        box.run_code("1", context=context)
    with pytest.raises(SpaceError, match="SPACE_INTERPRETER_EXTRAS"):
        box.run_code("1", language="r")
    with pytest.raises(SpaceError, match="has no interpreter"):
        create(workbench, "seed").run_code("1")


def test_sandboxes_from_one_base_snapshot_have_a_warm_kernel_and_numbers_of_their_own(workbench):
    for _ in range(2):
        create(workbench, "code-interpreter-v1").delete()
    workbench.await_bases()
    boxes = [create(workbench, "code-interpreter-v1") for _ in range(2)]
    assert [box.info()["start"]["path"] for box in boxes] == ["snapshot"] * 2
    code = "import sys; assert 'pandas' in sys.modules; import random, numpy\n"
    code += "[random.random(), numpy.random.rand()]"
    assert len({number for box in boxes for number in box.run_code(code).results[0].formats["json"]}) == 4


@pytest.mark.usefixtures("workbench")  # which fills the cache
def test_a_template_is_made_at_its_first_use_and_the_create_says_so(new_server):
    api = new_server().start().api
    accepted = api.post("/v1/sandboxes", json={"template": "base"}, headers=key())
    path = f"/v1/operations/{accepted.json()['operation_id']}/events"
    until(lambda: "`spacebox setup base`" in api.get(path).text)
    assert api.finish(accepted)["state"] == "succeeded"
    assert Box(api, accepted.json()["sandbox_id"]).sh("node -p '6 * 7'") == "42"
