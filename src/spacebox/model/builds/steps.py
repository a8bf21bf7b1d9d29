"""What a stage does, once its base is known: the steps that change files, and the settings that it leaves."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from spacebox.model import limits
from spacebox.model.builds import expansion, lines, stages
from spacebox.model.builds.lines import Line, at_line
from spacebox.model.builds.stages import Dockerfile, Origin, Stage
from spacebox.model.errors import excerpt, invalid

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_URL = re.compile(r"https?://")
_WITH_LOGIN = re.compile(r"https?://[^/?#]*@")
_REPOSITORY = re.compile(r"git@|(git|ssh)://|https?://.*\.git(#|$)")


@dataclass(frozen=True)
class Setting:
    """What a stage takes over from its base."""

    user: str = "root"
    workdir: str = "/"
    env: Mapping[str, str] = field(default_factory=dict)
    shell: tuple[str, ...] = ("/bin/sh", "-c")
    arguments: Mapping[str, str] = field(default_factory=dict)
    """They reach later stages, and no sandbox."""

    @property
    def variables(self) -> dict[str, str]:
        return {"PATH": _PATH, **self.arguments, **self.env}


@dataclass(frozen=True)
class Run:
    argv: tuple[str, ...]
    """Empty where there is a script."""
    script: str | None
    """A program with its own `#!` line."""
    env: dict[str, str]
    user: str
    workdir: str
    networked: bool


@dataclass(frozen=True)
class Copy:
    origin: Origin | None
    patterns: tuple[str, ...]
    """Relative to the origin's root, and never above it."""
    urls: tuple[str, ...]
    documents: dict[str, str]
    target: str
    """Absolute. With a slash at its end it is a directory, whether or not one is there."""
    owner: str | None
    mode: int | None
    unpacks: bool
    checksum: str | None
    own_group: bool = False
    """An owner with no group gets that of its account."""


@dataclass(frozen=True)
class MakeDirectory:
    path: str
    user: str


Work = Run | Copy | MakeDirectory


@dataclass(frozen=True)
class Step:
    line: Line
    work: Work | None
    """None for a line that changes no file."""


def absolute(path: str, workdir: str) -> str:
    limits.check_guest_path(path, "the path")
    return "/" + posixpath.normpath(posixpath.join(workdir, path)).lstrip("/")


def _run(line: Line, setting: Setting) -> Run:
    if (network := line.flag("network")) not in (None, "default", "none"):
        raise invalid("--network takes default or none")
    script, command = None, line.rest
    if line.documents and line.documents[0].opener == command:
        command = line.documents[0].content
        script = command if command.startswith("#!") else None
    else:
        command += "".join(f"\n{each.text}{each.name}" for each in line.documents)
    if (argv := lines.as_list(line.rest)) is None:
        argv = [*setting.shell, command]
    limits.check_argv(argv)
    return Run(
        () if script else tuple(argv),
        script,
        setting.variables,
        setting.user,
        setting.workdir,
        network != "none",
    )


def _copy(line: Line, setting: Setting, origin: Origin | None, allowance: expansion.Allowance) -> Copy:
    variables = setting.variables

    def expand(text: str | None) -> str:
        return allowance.spend(expansion.word(text or "", variables, line.escape))

    def content(document: lines.Document) -> str:
        text = document.content
        return allowance.spend(expansion.document(text, variables)) if document.expands else text

    written = lines.as_list(line.rest) or [word[0] for word in lines.words(line.rest, line.escape)]
    openers = {each.opener for each in line.documents}
    if len(written) < 2 or written[-1] in openers:
        raise invalid(f"write {line.keyword} SOURCE... TARGET")
    *sources, target = (expand(word) for word in written if word not in openers)
    urls = tuple(filter(_URL.match, sources))
    if any(map(_REPOSITORY.match, sources)):
        raise invalid("a git repository is not supported as a source; clone it in a RUN")
    if any(map(_WITH_LOGIN.match, urls)):
        raise invalid("a login in a URL is not supported; give the build --secret NAME@HOST,user=USER")
    if urls and line.keyword == "COPY":
        raise invalid("COPY takes no URL; ADD does")
    if (mode := expand(line.flag("chmod"))) and not re.fullmatch(r"0?[0-7]{1,4}", mode):
        raise invalid(f"--chmod takes an octal mode; got {excerpt(mode)}")
    checksum = expand(line.flag("checksum"))
    if checksum and not (
        re.fullmatch(r"sha256:[0-9a-f]{64}", checksum) and len(urls) == len(written) - 1 == 1
    ):
        raise invalid("--checksum takes sha256:HEX, and one URL as the source")
    into = posixpath.basename(target) in ("", ".", "..") or len(written) > 2
    return Copy(
        origin,
        tuple(absolute(each, "/")[1:] or "." for each in sources if each not in urls),
        urls,
        {each.name: content(each) for each in line.documents},
        posixpath.join(absolute(target, setting.workdir), *[""] * into),
        expand(line.flag("chown")) or None,
        int(mode, 8) if mode else None,
        unpacks=line.keyword == "ADD",
        checksum=checksum or None,
    )


def _after(line: Line, setting: Setting, dockerfile: Dockerfile) -> Setting:
    if line.keyword == "ARG":
        arguments = dict(setting.arguments)
        for name, default in stages.declared(line, setting.variables):
            value = dockerfile.given.get(name, dockerfile.shared.get(name) if default is None else default)
            arguments |= {} if value is None else {name: value}
        return replace(setting, arguments=arguments)
    if line.keyword == "ENV":
        pairs = stages.declared(line, setting.variables)
        return replace(setting, env={**setting.env, **{name: value or "" for name, value in pairs}})
    if line.keyword == "SHELL":
        if not (shell := lines.as_list(line.rest)):
            raise invalid('SHELL takes a list in JSON, such as ["/bin/bash", "-c"]')
        limits.check_argv(shell, "SHELL")
        return replace(setting, shell=tuple(shell))
    if line.keyword not in ("USER", "WORKDIR"):
        return setting
    text = expansion.word(line.rest, setting.variables, line.escape)
    if line.keyword == "WORKDIR":
        return replace(setting, workdir=absolute(text, setting.workdir))
    if not re.fullmatch(r"[^\s:]{1,128}(:[^\s:]{1,128})?", text):
        raise invalid(f"write USER NAME, or USER NAME:GROUP; got {excerpt(text)}")
    return replace(setting, user=text)


def plan(dockerfile: Dockerfile, stage: Stage, setting: Setting) -> tuple[list[Step], Setting]:
    steps, allowance = [], expansion.Allowance(4 * limits.DOCKERFILE_BYTES)
    for line in stage.body:
        with at_line(line.number):
            work: Work | None = None
            setting = _after(line, setting, dockerfile)
            limits.check_sandbox_env(setting.variables)
            if line.keyword == "RUN":
                work = _run(line, setting)
            elif line.keyword in ("COPY", "ADD"):
                work = _copy(line, setting, dockerfile.origin_of(stage, line), allowance)
            elif line.keyword == "WORKDIR":
                work = MakeDirectory(setting.workdir, setting.user)
            steps.append(Step(line, work))
    return steps, setting
