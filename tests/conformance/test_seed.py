"""What the seed template promises."""

import json

import pytest
from harness.api import Result, read_until
from harness.facts import only_on

MAKE_WHEEL = """
import zipfile
with zipfile.ZipFile("demo-1.0-py3-none-any.whl", "w") as wheel:
    wheel.writestr("demo.py", "def main(): print('demo works')")
    info = "demo-1.0.dist-info/"
    wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\\nName: demo\\nVersion: 1.0\\n")
    wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
    wheel.writestr(info + "entry_points.txt", "[console_scripts]\\ndemo = demo:main\\n")
    wheel.writestr(info + "RECORD", "")
"""


def test_the_tools_are_there_and_quiet(box):
    result = box.run(
        "set -e; python -c 'import ssl; assert ssl.create_default_context().get_ca_certs()'; "
        "curl --version; ps aux; "
        "git init -qb main repo; ls -l /bin/ /etc/alternatives; bash -lc true; grep -q debian /etc/os-release"
    )
    assert (result.code, result.stderr) == (0, "")


@pytest.mark.slow
def test_plain_pip_install_and_venv_work_for_the_user(box):
    box.python(MAKE_WHEEL)
    assert box.sh("pip install -q demo-*.whl && demo && bash -lc demo").splitlines() == ["demo works"] * 2
    assert box.sh("python -m venv v && v/bin/pip install -q demo-*.whl && v/bin/demo") == "demo works"


def test_sudo_passes_on_streams_status_directory_and_options(box):
    result = box.run("cd /tmp; echo in | sudo sh -c 'cat; id -u; pwd; echo err >&2; exit 9'")
    assert (result.stdout.split(), result.stderr, result.code) == (["in", "0", "/tmp"], "err\n", 9)
    assert box.sh(
        "sudo -n -u nobody id -un; A=1 sudo -E printenv A; sudo B=2 printenv B; sudo -i pwd"
    ).split() == ["nobody", "1", "2", "/root"]
    assert box.sh("echo x | sudo tee /etc/made > /dev/null; stat -c '%U %a' /etc/made") == "root 644"
    assert box.sh("sudo id -u", user="root") == "0"


def test_sudo_passes_on_signals(box):
    command = box.command(
        ["sudo", "bash", "-c", "trap 'echo caught; exit 4' TERM; echo armed; while :; do sleep 0.05; done"]
    )
    with box.attach(command) as frames:
        read_until(frames, b"armed")
        box.api.post(f"{box.path}/processes/{command['process_id']}:signal", json={"signal": 15})
        result = Result(list(frames))
    assert (result.stdout, result.code) == ("caught\n", 4)


def test_an_interrupt_reaches_the_children_of_a_command_under_sudo(box):
    command = box.command(["sudo", "bash", "-c", "bash -c 'echo armed; exec sleep 100'; echo went on"])
    with box.attach(command) as frames:
        read_until(frames, b"armed")
        box.api.post(f"{box.path}/processes/{command['process_id']}:signal", json={"signal": 2})
        result = Result(list(frames))
    assert (result.stdout, result.code) == ("", 130)


def test_sudo_is_for_the_templates_user_alone(box):
    result = box.run("sudo id -u", user="nobody")
    assert (result.stdout, result.code) == ("", 1)


@only_on("gvisor")  # elsewhere, the template's own /etc/sudoers decides
def test_a_template_that_does_not_grant_sudo_has_none(new_server, runtime):
    server = new_server()
    installed = json.loads(server.home.installed.read_text())
    installed["templates"]["seed"]["release"]["image"]["sudo"] = False
    server.home.installed.write_text(json.dumps(installed))
    result = server.start().api.create(runtime=runtime).run("sudo id -u")
    assert (result.stdout, result.code, "does not grant sudo" in result.stderr) == ("", 1, True)


def test_the_release_records_its_digest_and_package_versions(api, box, runtime):
    (variant,) = (v for v in api.get("/v1/templates/seed").json()["variants"] if v["runtime"] == runtime)
    assert variant["content_hash"] == box.read()["template_digest"]
    installed = box.sh(["dpkg-query", "-W", "-f", "${Package} ${Version}\n"])
    assert variant["packages"] == dict(line.split() for line in installed.splitlines())
