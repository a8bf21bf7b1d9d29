"""Real clients in the guest: git, pip, npm and apt."""

import os

import pytest
from harness.egress import add_secret, intercepting, policy, put, recorded, rule, statuses
from harness.files import diff
from harness.world import RECORDS, covered
from harness.world_packages import GIT_USER

from spacebox.provision.debian import SUITE

GIT = "git -c user.name=Guest -c user.email=guest@git.test"


def add_node(box, world, node_archive):
    world.shelves.downloads["node.tar"] = node_archive
    box.set_policy(policy("files.test"))
    box.sh("curl -sSf http://files.test/download/node.tar | tar -x --skip-old-files -C /", user="root")


def test_git_clones_and_pushes_with_a_token_that_it_never_has(api, under, world):
    world.shelves.git("shop", "init", "--bare", "--initial-branch=main")
    box = under(intercepting("git.test"))
    assert box.run("GIT_TERMINAL_PROMPT=0 git clone https://git.test/git/shop").code == 128
    login = rule(add_secret(api, world.token), "git.test", scheme="basic", username=GIT_USER)
    box.set_policy(intercepting("git.test", rules=[login]))
    commit = box.sh(f"""set -e; git clone -q https://git.test/git/shop /tmp/first; cd /tmp/first
        head -c 3000000 /dev/urandom > blob; git add blob; {GIT} commit -qm blob; git push -q origin HEAD:main
        git clone -q https://git.test/git/shop /tmp/second; cmp blob /tmp/second/blob; git rev-parse HEAD""")
    assert world.shelves.git("shop", "rev-parse", "main") == commit


def test_pip_trusts_the_gateway(under):
    box = under(intercepting("origin.test", "files.test"))
    box.sh("pip install -q --index-url https://origin.test/simple greeting")
    assert box.sh("python3 -m greeting") == "hello from pip"


@pytest.mark.slow
def test_npm_installs_a_scoped_package_with_a_token_that_it_never_has(api, under, world, node_archive):
    add_node(box := under(policy()), world, node_archive)
    install = "cd /tmp; npm install --no-audit --@corp:registry=https://npm.test/npm/ @corp/greeting"
    box.set_policy(intercepting("npm.test"))
    assert "E401" in box.run(install).stderr
    box.set_policy(
        intercepting("npm.test", rules=[rule(add_secret(api, world.token), "npm.test", scheme="bearer")])
    )
    box.sh(install)
    assert box.sh("cd /tmp; node -e 'require(\"@corp/greeting\")'") == "hello from @corp/greeting"
    assert "/npm/@corp%2fgreeting" in [each.target for each in world.requests]


@pytest.mark.slow
def test_allow_packages_leads_pip_npm_and_apt_to_the_hosts_own_mirrors_with_no_login(
    new_server, world, node_archive, tmp_path
):
    source = f"deb [trusted=yes] http://apt.test/debian {SUITE} main\n"
    (sources := tmp_path / "sources.list").write_text(source)
    (apt_conf := tmp_path / "apt.conf").write_text(
        f'Dir::Etc::sourcelist "{sources}"; Dir::Etc::sourceparts "-";\n'
    )
    (hosts := tmp_path / "hosts").write_text("".join(f"{at} {name}\n" for name, at in RECORDS.items()))
    variables = {
        "PIP_INDEX_URL": "https://clerk:index-password@index.corp.test/simple",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_CERT": str(world.authority.file),
        "NPM_CONFIG_REGISTRY": "https://registry.corp.test/npm/",
        "NPM_CONFIG_CAFILE": str(world.authority.file),
        "APT_CONFIG": str(apt_conf),
    }
    with covered("/etc/hosts", hosts):
        server = new_server(variables=variables, **world.settings).start()
        add_node(box := server.api.create(), world, node_archive)
        box.set_policy(policy(allow_packages=True))
    world.requests.clear()

    assert box.sh("pip install -q greeting && python3 -m greeting") == "hello from pip"
    assert box.sh("cd /tmp; npm install -s --no-audit greeting && node -e 'require(\"greeting\")'") == (
        "hello from greeting"
    )
    box.sh("sudo rm -rf /etc/apt/sources.list*")
    put(box, "/etc/apt/sources.list", source)
    assert (
        box.sh("sudo apt-get -qq update && sudo apt-get -qq install greeting >&2 && greeting")
        == "hello from apt"
    )

    assert [each for each in world.requests if "authorization" in each.headers] == []
    assert "index-password" not in box.sh("env; pip config list; npm config list") + server.log.read_text()
    assert recorded(box, host="files.test", reason="package_index")
    closed = ("http://inside.corp.test/", "http://index.corp.test:8080/", "https://origin.test/")
    assert statuses(box, *closed) == [0, 403, 0]
    theirs = server.api.create(network_policy=policy(allow_packages=True))
    assert theirs.sh("ls /etc/xdg/pip") and diff(theirs) == {}
    theirs.sh("sudo touch /etc/xdg/mine")
    assert diff(theirs) == {"/etc/xdg": "added", "/etc/xdg/mine": "added"}
