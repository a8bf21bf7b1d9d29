"""On the template `code-interpreter-v1`."""

from common import equal, raises
from e2b import SandboxException, TimeoutException
from e2b_code_interpreter import Sandbox

DRAW = "import random, numpy; random.random(), numpy.random.rand()"


def python():
    box = Sandbox.create(envs={"KEPT": "1"})
    equal(box.run_code("x = 6; print('a'); x * 7").text, "42")
    odd = "'\"\\\n$(x)`"
    equal(
        box.run_code("import os; [os.environ['KEPT'], os.environ['LENT']]", envs={"LENT": odd})
        .results[0]
        .json,
        ["1", odd],
    )
    failed = box.run_code("os.environ['LENT']")
    equal((failed.error.name, failed.execution_count), ("KeyError", 3))
    equal(box.run_code("import pandas; pandas.DataFrame({'a': [1, 2]})").results[0].data, {"a": [1, 2]})
    (chart,) = box.run_code("import matplotlib.pyplot as plt; plt.bar(['a'], [2]); plt.show()").results
    equal((chart.chart.type.value, chart.png[:4]), ("bar", "iVBO"))
    equal(box.run_code("import plotly.express as px; px.bar(x=['a'], y=[2]).show()").error, None)

    with raises(TimeoutException):
        box.run_code("while True: pass", timeout=2)
    box.pause()
    equal(Sandbox.connect(box.sandbox_id).run_code("x").text, "6")
    equal(box.run_code("os._exit(3)").error.name, "KernelDied")
    equal(box.run_code("x").error.name, "NameError")
    assert "out of memory" in box.run_code("x = [b'x' * 2**20 for _ in range(9999)]").error.value
    equal(box.run_code("1").text, "1")


def languages():
    box = Sandbox.create(envs={"KEPT": "it's"})
    for language in ("js", "ts"):
        box.run_code("import { sep } from 'path'; const n = await Promise.resolve(6)", language=language)
        run = box.run_code(
            "console.log(process.env.KEPT, process.env.LENT); sep + n * 7",
            language=language,
            envs={"LENT": "x"},
        )
        equal((run.logs.stdout, run.text, run.error), (["it's x\n"], "/42", None))
        equal(box.run_code("null.x", language=language).error.name, "TypeError")
        with raises(TimeoutException):
            box.run_code("while (true);", language=language, timeout=2)
        equal(box.run_code("[n, process.env.LENT]", language=language).results[0].json, [6, None])
    equal(box.run_code("const t: number = 1; t", language="ts").text, "1")
    equal(
        "".join(box.run_code('echo "$KEPT $LENT"', language="bash", envs={"LENT": "$(x)"}).logs.stdout),
        "it's $(x)\n",
    )

    context = box.create_code_context(cwd="/tmp")
    equal(box.run_code("y = 1; import os; os.getcwd()", context=context).text, "/tmp")
    box.restart_code_context(context)
    equal(box.run_code("y", context=context).error.name, "NameError")
    box.remove_code_context(context)
    assert context.id not in [each.id for each in box.list_code_contexts()]


def awkward_values():
    box = Sandbox.create()
    run = box.run_code("[float('nan'), 1]")
    equal((run.results[0].json, run.logs.stderr), ([None, 1], []))
    columns = "{'f': [0.1 + 0.2, None], 't': pd.to_datetime(['2020-01-02', None]), 'b': [b'\\xff', pd.NA]}"
    equal(
        box.run_code(f"import pandas as pd; pd.DataFrame({columns})").results[0].data,
        {"f": [0.1 + 0.2, None], "t": ["2020-01-02T00:00:00", None], "b": ["b'\\xff'", None]},
    )
    equal(box.run_code("x = 1; exit(); x = 2").error.name, "SystemExit")
    equal(box.run_code("import time; time.sleep(1); x").text, "1")
    for language, name in (("python", "A=B"), ("bash", "a-b")):
        with raises(SandboxException, name):
            box.run_code("1", language=language, envs={name: "1"})
    hog = "const all = []; for (;;) all.push(Buffer.alloc(1e8, 1))"
    assert "out of memory" in box.run_code(hog, language="js").error.value


def bash_scripts():
    box = Sandbox.create()

    def out(code, **options):
        return "".join(box.run_code(code, language="bash", **options).logs.stdout)

    equal(out("cat <<E\n\ta!b\nE"), "\ta!b\n")
    equal(out(f"cat\necho {'x' * 9999} | wc -c"), "10000\n")
    assert box.run_code("if true; then", language="bash").error
    equal(out("declare MINE=own; cd /tmp; echo ran"), "ran\n")
    equal(out("printenv MINE NEW", envs={"MINE": "lent", "NEW": "too"}), "lent\ntoo\n")
    with raises(TimeoutException):
        out("sleep 100\nMINE=late", timeout=2)
    equal(out("echo $MINE ${NEW-unset} $PWD"), "own unset /tmp\n")
    equal(box.run_code("exit 3", language="bash").error.value, "3")
    equal(out("echo $MINE."), ".\n")


def forks():
    box = Sandbox.create()
    box.run_code("x = 1")
    box.run_code("Math.random()", language="js")
    boxes = [box, *box.fork(count=2)]
    equal([each.run_code("x").text for each in boxes], ["1"] * 3)
    drawn = [each.run_code(DRAW).text for each in boxes]
    equal(len({number for text in drawn for number in text.strip("()").split(", ")}), 6)
    equal(len({each.run_code("Math.random()", language="js").text for each in boxes}), 3)
