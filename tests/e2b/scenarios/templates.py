"""Builds."""

import tempfile
from pathlib import Path

from common import equal, raises
from e2b import BuildException, Sandbox, Template


def out(box, command):
    return box.commands.run(command).stdout.strip()


def building():
    folder, log = Path(tempfile.mkdtemp()), []
    (folder / "src/deep").mkdir(parents=True)
    (folder / "src/deep/a.txt").write_text("copied")
    template = (
        Template(file_context_path=folder)
        .from_template("seed")
        .set_envs({"WORD": "built"})
        .set_workdir("/app")
        .copy("src/**/*.txt", "data", force_upload=True)
        .run_cmd("echo $WORD > word; sudo touch /by-root")
        .set_start_cmd("python3 -m http.server 8000", "curl -s localhost:8000")
    )
    built = Template.build(template, "Made:v1", cpu_count=1, memory_mb=256, on_build_logs=log.append)
    assert any("step 4: RUN" in each.message for each in log)
    Template.assign_tags("made:v1", ["default", "stable"])
    equal(
        {(each.tag, each.build_id) for each in Template.get_tags("made")},
        {(t, built.build_id) for t in ("default", "stable", "v1")},
    )
    with Sandbox.create("made") as box:
        equal(out(box, "curl -s localhost:8000/word; cat data/deep/a.txt; echo .$WORD."), "built\ncopied..")
        equal(out(box, "stat -c %U data/deep/a.txt /by-root"), "user\nroot")
        equal(box.get_info().memory_mb, 256)
    Template.remove_tags("made", "stable")
    equal([Template.exists(name) for name in ("made", "base", "absent")], [True, True, False])

    with raises(BuildException, "no luck"):
        Template.build(Template().from_template("made:v1").run_cmd("echo no luck; false"), "broken")
    with raises(BuildException, "not ready"):
        Template.build(Template().from_template("seed").set_start_cmd("/absent", "false"), "broken")
    assert not Template.exists("broken")


def listing():
    Template.build(Template().from_template("seed").run_cmd("true"), "listed")
    assert "listed" in [each.template_id for each in Template.list().next_items()]
    equal(Template.get_info("listed").template_id, "listed")
    with Sandbox.create("listed") as box:
        equal(box.get_info().memory_mb, 1024)
    equal(len(Template.list_builds("listed").next_items()), 1)
    equal([Template.delete("listed") for _ in "12"], [True, False])


def base():
    with Sandbox.create() as box:
        tools = "python node npm yarn gcc git curl jq socat gh"
        equal(
            out(
                box,
                f"for t in {tools}; do command -v $t >/dev/null || echo $t; done; sudo whoami; touch /code/a",
            ),
            "root",
        )
