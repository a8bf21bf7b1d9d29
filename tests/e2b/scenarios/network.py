"""Against the hosts of the test's world."""

from common import equal, raises
from e2b import Sandbox, SandboxException, Secret


def reaches(box, url):
    """The gateway refuses plain HTTP with a 403."""
    return box.commands.run(f"curl -fsS -m 20 -o /dev/null {url} && echo yes || true").stdout == "yes\n"


def rules(name, address, other):
    box = Sandbox.create("seed")
    equal([reaches(box, f"http://{each}/") for each in (name, other)], [True, True])
    for network, expected in (
        ({"deny_out": [f"{address}/24"], "allow_out": [address]}, [True, False]),
        ({"deny_out": ["0.0.0.0/0"], "allow_out": [name]}, [True, False]),
        ({"deny_out": [address]}, [False, True]),
        ({"allow_internet_access": False}, [False, False]),
        ({}, [True, True]),
    ):
        box.update_network(network)
        equal([reaches(box, f"http://{each}/") for each in (name, other)], expected)
    with raises(SandboxException, "0.0.0.0/0"):
        box.update_network({"allow_out": [name]})


def headers(name):
    """Prints the second reply."""
    secret = Secret.create("Token", "first-value", metadata={"for": "tests"})
    given = {"Authorization": f"Bearer {Secret.fill(secret)}", "X-Plain": "plain-value"}
    box = Sandbox.create(
        "seed", network={"rules": {"*." + name.partition(".")[2]: [{"transform": {"headers": given}}]}}
    )
    box.commands.run(f"curl -sS https://{name}/echo")
    equal(Secret.update("token", "second-value").version, 2)
    print(box.commands.run(f"curl -sS https://{name}/echo").stdout)
    assert "value" not in repr(box.get_info())
    box.kill()
    equal((Secret.destroy("token"), Secret.exists("token")), (True, False))
