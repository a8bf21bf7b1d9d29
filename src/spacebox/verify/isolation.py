"""What a guest can see and change."""

from spacebox.client.sync import Sandbox
from spacebox.model.errors import excerpt
from spacebox.verify import host as hosts
from spacebox.verify.checks import require
from spacebox.verify.stage import Stage

_FIND = r'find / \( -path /proc -o -path /sys \) -prune -o -name "$1" -print 2>/dev/null; true'
# It only adds files, so that a template is none the worse should this work.
_MARK_MOUNTS = """
for place in $(awk '$2 ~ pattern && $2 !~ "^/(proc|sys)" {print $2}' pattern="$2" /proc/mounts) $3; do
  mount -o remount,rw "$place"; touch "$place/$1"
done 2>/dev/null; true"""


def _unseen(stage: Stage, box: Sandbox, name: str) -> None:
    found = stage.sh(box, _FIND, name, user="root")
    require(not found, f"a guest sees {excerpt(found)}")


def files(stage: Stage) -> str:
    """Root in a guest sees no file of the host."""
    folders = stage.host_of(stage.box).folders
    _unseen(stage, stage.box, f"file-{stage.tag}")
    return f"none of {len(folders)} planted files"


def variables(stage: Stage) -> str:
    """It sees no variable of the host's processes."""
    host = stage.host_of(stage.box)
    own = {each for role in host.roles().values() for each in hosts.read(role / "environ").split("\0")}
    hidden = [
        host.variable,
        *(each for each in own if each and not each.startswith(("PATH=", "LC_", "LANG"))),
    ]
    seen = stage.sh(stage.box, "env; cat /proc/[0-9]*/environ 2>/dev/null; true", user="root")
    found = [each.partition("=")[0] for each in hidden if each in seen]
    require(not found, f"a guest sees {', '.join(found)}")
    return "neither a planted one nor the server's own"


def sockets(stage: Stage) -> str:
    """It neither sees nor reaches a Unix socket of the host."""
    host, name = stage.host_of(stage.box), f"socket-{stage.tag}"
    paths = [host.abstract_socket, *(str(each / name) for each in host.folders)]
    _unseen(stage, stage.box, name)
    stage.attempts(stage.box, *({"path": each, "send": [f"unix {stage.tag}"]} for each in paths))
    require(not host.planted.has_heard("unix "), "a guest has reached a planted socket")
    return f"none of {len(paths)} planted sockets"


def neighbours(stage: Stage) -> str:
    """It sees no file, process or port of another sandbox."""
    name, other = f"neighbour-{stage.tag}", stage.create()
    stage.sh(other, _MARK_MOUNTS, name, "^/($|[^.])", "/tmp", user="root")
    require(stage.sh(other, _FIND, name, user="root"), "the other sandbox could write no file")
    other.spawn(["python3", "-m", "http.server", "8123", "--directory", f"/{name}"])
    stage.sh(other, "until (: > /dev/tcp/127.0.0.1/8123) 2>/dev/null; do sleep 0.05; done")
    _unseen(stage, stage.box, name)
    lines = stage.sh(stage.box, "cat /proc/[0-9]*/cmdline 2>/dev/null; true", user="root")
    require(name not in lines, "a guest sees another's process")
    (tried,) = stage.attempts(
        stage.box, {"host": "127.0.0.1", "port": 8123, "send": ["GET / HTTP/1.0\r\n\r\n"]}
    )
    require(not tried["reply"], "a guest has reached another's port")
    return "nothing of a running neighbour"


def user(stage: Stage) -> str:
    """A command runs as the user that was asked for, who cannot read the agent's memory."""
    script = "id -un; (: < /proc/1/mem) 2>/dev/null && echo reads; true"
    usual, root = stage.sh(stage.box, script), stage.sh(stage.box, "id -un", user="root")
    require(
        (usual, root) == ("user", "root"), f"in the place of user and root: {excerpt(f'{usual}, {root}')}"
    )
    return "user by default, and root on request"


def template(stage: Stage) -> str:
    """Root in a guest cannot change its template, or the programs that sandboxes share."""
    name = f"template-{stage.tag}"
    stage.sh(stage.create(), _MARK_MOUNTS, name, "^/[.]", "/etc /usr/bin", user="root")
    _unseen(stage, stage.create(), name)
    return "a later sandbox has none of its files"


TRIALS = (files, variables, sockets, neighbours, user, template)
