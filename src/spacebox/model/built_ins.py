"""The system templates that set-up makes. All but `seed` are made when they are first asked for."""

from spacebox.model.shapes import Resources

SEED, BASE, INTERPRETER = "seed", "base", "code-interpreter-v1"

ON_DEMAND = {BASE: BASE, INTERPRETER: INTERPRETER, "code-runtime": INTERPRETER}
"""Each name, with the template that it is a name of."""
NAMES = (SEED, *ON_DEMAND)

WAITING = "waiting for the template"

_RESOURCES = {BASE: Resources(2, 1024), INTERPRETER: Resources(2, 2048)}


def resources_of(name: str) -> Resources:
    return _RESOURCES.get(ON_DEMAND.get(name, name), Resources())


def wait_for(name: str) -> str:
    return (
        f"{WAITING} {name}, which is built at its first use and takes some minutes; "
        f"`spacebox setup {name}` does that ahead of time"
    )
