"""A build as a list of steps on a base, with a user who has sudo. It is the form that E2B's SDKs send."""

import posixpath
import re
import shlex
from dataclasses import dataclass, field, replace
from enum import StrEnum

from spacebox.model import limits
from spacebox.model.apps import App
from spacebox.model.builds import images
from spacebox.model.builds.steps import Copy, MakeDirectory, Run, Setting, Work, absolute
from spacebox.model.errors import excerpt, invalid
from spacebox.model.templates import parse_reference

USER = "user"

_ACCOUNT = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,31}")
_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}")
_WILD = re.compile(r"[*?[{]")

_ADD_USER = r"""
name=$1
if ! grep -q "^$name:" /etc/passwd; then
    if command -v useradd >/dev/null; then useradd --create-home --shell /bin/bash "$name"
    else adduser -D -s /bin/bash "$name"; fi
fi
if [ "$2" = true ]; then
    mkdir -p /etc/sudoers.d
    echo "$name ALL=(ALL:ALL) NOPASSWD: ALL" > "/etc/sudoers.d/$name"
    chmod 0440 "/etc/sudoers.d/$name"
fi
"""
_EQUIP = r"""
lacking=
for name in bash sudo curl git; do command -v $name >/dev/null || lacking="$lacking $name"; done
add() {
    if command -v apt-get >/dev/null; then
        apt-get -qq -o Acquire::Retries=0 update &&
            DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-install-recommends install "$@"
    elif command -v apk >/dev/null; then apk add --quiet "$@"
    elif command -v dnf >/dev/null; then dnf install -qy "$@"
    else false; fi
}
[ -z "$lacking" ] || add ca-certificates $lacking || echo "warning: the template will lack:$lacking"
mkdir -p /code /usr/local/bin
chmod 777 /code /usr/local /usr/local/bin
if [ -x /usr/bin/sudo ]; then ln -sf /.spacebox/agent/sudo /usr/local/bin/sudo; fi
"""
PREPARATION = Run(
    ("/bin/sh", "-ec", _EQUIP + _ADD_USER, "sh", USER, "true"), None, Setting().variables, "root", "/", True
)
"""Of an image, which may have neither the user nor sudo."""


class Verb(StrEnum):
    RUN = "RUN"
    COPY = "COPY"
    ENV = "ENV"
    WORKDIR = "WORKDIR"
    USER = "USER"


@dataclass(frozen=True)
class Step:
    verb: Verb
    words: tuple[str, ...]
    files: str | None = None
    """Of a COPY: its upload's name, and once the build is accepted that upload's layer."""
    anew: bool = False
    """Neither it nor a later one comes from the cache."""

    def __str__(self) -> str:
        """Values of variables may be secrets."""
        return " ".join(
            (self.verb, *(self.words[::2] if self.verb is Verb.ENV else filter(None, self.words)))
        )

    def word(self, number: int) -> str:
        return self.words[number] if number < len(self.words) else ""


@dataclass(frozen=True)
class Recipe:
    base: str
    on_template: bool
    steps: tuple[Step, ...] = ()
    start: str | None = None
    ready: str | None = None
    sealed: str | None = field(default=None, repr=False)
    """user:password for the base's registry."""

    def check(self) -> None:
        (parse_reference if self.on_template else images.parse)(self.base)
        limits.check_range(len(self.steps), 0, limits.INSTRUCTIONS, "the number of steps")
        words = [word for step in self.steps for word in step.words]
        limits.check_text(
            " ".join((*words, self.start or "", self.ready or "")), limits.DOCKERFILE_BYTES, "steps"
        )
        setting = Setting()
        for step in self.steps:
            _, setting = plan(step, setting)


def _shell(command: str, setting: Setting) -> tuple[str, ...]:
    """A login shell sets PATH anew."""
    path = shlex.quote(setting.variables["PATH"])
    return "/bin/bash", "-l", "-c", f'PATH={path}:"$PATH"; {command}'


def _account(name: str) -> str:
    if not _ACCOUNT.fullmatch(name):
        raise invalid(f"{excerpt(name)} is no name of a user")
    return name


def _copy(step: Step, setting: Setting) -> Copy:
    """The upload holds only what the source matches, so a pattern stands for the folder that it starts in."""
    source, target, owner, mode = map(step.word, range(4))
    if not (source and target and step.files):
        raise invalid("a COPY needs a source, a target and its files")
    if mode and not re.fullmatch(r"0?[0-7]{1,4}", mode):
        raise invalid(f"a COPY takes an octal mode; got {excerpt(mode)}")
    wild = _WILD.search(source)
    folder = absolute((source[: wild.start()].rpartition("/")[0] if wild else source) or ".", "/")[1:] or "."
    into = bool(wild) or posixpath.basename(target) in ("", ".", "..")
    place = posixpath.join(absolute(target, setting.workdir), *[""] * into)
    placing = owner or setting.user, int(mode, 8) if mode else None
    return Copy(None, (folder,), (), {}, place, *placing, unpacks=False, checksum=None, own_group=True)


def _expanded(value: str, known: dict[str, str]) -> str:
    size = len(value) + sum(len(known.get(bare or braced, "")) for bare, braced in _VARIABLE.findall(value))
    limits.check_range(size, 0, limits.ENV.value_bytes, "the length of a variable")
    return _VARIABLE.sub(lambda match: known.get(match[1] or match[2], match[0]), value)


def plan(step: Step, setting: Setting) -> tuple[Work | None, Setting]:
    if not step.word(0):
        raise invalid(f"a {step.verb} step has no arguments", "steps")
    match step.verb:
        case Verb.RUN:
            user = step.word(1) or setting.user
            return Run(
                _shell(step.word(0), setting), None, setting.variables, user, setting.workdir, True
            ), setting
        case Verb.COPY:
            return _copy(step, setting), setting
        case Verb.WORKDIR:
            workdir = absolute(step.word(0), setting.workdir)
            return MakeDirectory(workdir, setting.user), replace(setting, workdir=workdir)
        case Verb.USER:
            argv = "/bin/sh", "-ec", _ADD_USER, "sh", _account(step.word(0)), step.word(1)
            return replace(PREPARATION, argv=argv, networked=False), replace(setting, user=step.word(0))
    if len(step.words) % 2:
        raise invalid("an ENV step takes pairs of a name and a value", "steps")
    limits.check_range(len(step.words) // 2, 1, limits.ENV.entries, "the number of variables in a step")
    env, known = dict(setting.env), setting.variables
    for name, value in zip(step.words[::2], step.words[1::2], strict=True):
        env[name] = known[name] = _expanded(value, known)
    limits.check_sandbox_env(env)
    return None, replace(setting, env=env)


def start_app(recipe: Recipe, setting: Setting) -> App | None:
    if not (recipe.start or recipe.ready):
        return None
    return App(
        "start",
        _shell(recipe.start or "true", setting),
        setting.user,
        setting.workdir,
        dict(setting.env),
        _shell(recipe.ready, setting) if recipe.ready else None,
        startup_seconds=limits.START_COMMAND_SECONDS,
        required=True,
    )
