"""A Dockerfile's stages, checked as far as that is possible before their bases are known."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from spacebox.model import limits
from spacebox.model.builds import expansion, lines
from spacebox.model.builds.lines import Line, at_line
from spacebox.model.errors import excerpt, invalid

SCRATCH = "scratch"
# They describe how a container is run, which a sandbox is not. A release records them.
DESCRIPTIVE = ("CMD", "ENTRYPOINT", "EXPOSE", "LABEL", "MAINTAINER", "STOPSIGNAL", "VOLUME", "HEALTHCHECK")

_FLAGS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((*DESCRIPTIVE, "ARG", "ENV", "USER", "WORKDIR", "SHELL"), ()),
    "HEALTHCHECK": ("interval", "timeout", "start-period", "start-interval", "retries"),
    "FROM": ("platform",),
    "RUN": ("network",),
    "COPY": ("from", "chown", "chmod", "link"),
    "ADD": ("chown", "chmod", "link", "checksum"),
}
_TRIMMING = re.compile(r"\$\{[\w@*?$!-]*+[#%]")
_STAGE_NAME = re.compile(r"[a-z][a-z0-9_.-]*")

Origin = int | str
"""An earlier stage's index, or the name of a template or an image."""


def _origin_name(text: str, shared: Mapping[str, str], line: Line) -> str:
    name = expansion.word(text, shared, line.escape)
    limits.check_text(name, limits.KIB, "dockerfile", "the name")
    return name


@dataclass(frozen=True)
class Stage:
    index: int
    name: str | None
    opening: Line
    base: Origin
    body: tuple[Line, ...] = ()


@dataclass(frozen=True)
class Dockerfile:
    stages: tuple[Stage, ...]
    given: Mapping[str, str]
    """The build's arguments."""
    shared: Mapping[str, str]
    """The arguments from before the first FROM, which a stage gets by declaring them again."""

    def origin_of(self, stage: Stage, line: Line) -> Origin | None:
        """Of a COPY. None for the build's context."""
        if (text := line.flag("from")) is None:
            return None
        name = _origin_name(text, self.shared, line)
        numbered = (each.index for each in self.stages if name.lower() in (each.name, str(each.index)))
        if (index := next(numbered, None)) is None and name and not name.isdigit():
            return name
        if index is None or index >= stage.index:
            raise invalid(f"--from={excerpt(name)} names no earlier stage")
        return index

    def origins(self, stage: Stage) -> set[Origin]:
        found = {stage.base}
        for line in stage.body:
            with at_line(line.number):
                if (origin := self.origin_of(stage, line)) is not None:
                    found.add(origin)
        return found

    def needed(self, target: str | None = None) -> list[Stage]:
        """In an order in which they can be built, with the target last."""
        named = [each for each in self.stages if target is None or each.name == target.lower()]
        if not named:
            raise invalid(f"the Dockerfile has no stage {excerpt(target or '')}", "target")
        wanted: set[Origin] = {named[-1].index}
        for stage in reversed(self.stages):
            if stage.index in wanted:
                wanted |= self.origins(stage)
        return [stage for stage in self.stages if stage.index in wanted]


def _check(line: Line) -> None:
    if line.keyword == "ONBUILD":
        raise invalid("ONBUILD is not supported")
    if line.keyword not in _FLAGS:
        raise invalid(
            f"{excerpt(line.keyword)} is no instruction; does the line before lack its {line.escape}?"
        )
    for name, value in line.flags:
        if name not in _FLAGS[line.keyword]:
            raise invalid(f"the flag {excerpt(f'--{name}')} of {line.keyword} is not supported")
        if not value and name != "link":
            raise invalid(f"--{name} needs a value, as in --{name}=VALUE")
    if len(dict(line.flags)) < len(line.flags):
        raise invalid("a flag is there twice")
    if not line.rest:
        raise invalid(f"{line.keyword} has nothing after it")


def declared(line: Line, variables: Mapping[str, str]) -> list[tuple[str, str | None]]:
    """The names of an ARG or an ENV, each with its value if it has one."""
    pairs = [word[0].partition("=") for word in lines.words(line.rest, line.escape)]
    if line.keyword == "ENV" and not pairs[0][1]:  # the older form, whose value is all the rest
        value = line.rest.removeprefix(pairs[0][0]).strip()
        if value.startswith("="):
            raise invalid("write NAME=VALUE, with no space before the =")
        pairs = [(pairs[0][0], value and "=", value)]
    found, spend = [], expansion.Allowance().spend
    for written, sign, value in pairs:
        name = spend(expansion.word(written, variables, line.escape))
        if not name or "=" in name or (line.keyword == "ENV" and not sign):
            raise invalid(f"write NAME=VALUE, in quotes if it has a space; got {excerpt(written + sign)}")
        found.append((name, spend(expansion.word(value, variables, line.escape)) if sign else None))
    return found


def _open_stage(line: Line, earlier: list[Stage], shared: Mapping[str, str], platform: str) -> Stage:
    written, *naming = line.rest.split()
    if naming and (len(naming) != 2 or naming[0].lower() != "as"):
        raise invalid("write FROM BASE, or FROM BASE AS NAME")
    name = naming[1].lower() if naming else None
    if name and (not _STAGE_NAME.fullmatch(name) or any(each.name == name for each in earlier)):
        raise invalid(f"a stage needs a name of its own that matches {_STAGE_NAME.pattern}")
    if not (base := _origin_name(written, shared, line)):
        raise invalid(f"{excerpt(written)} is empty; FROM sees only the ARGs before the first FROM")
    asked = expansion.word(line.flag("platform") or platform, shared, line.escape)
    if asked.replace("x86_64", "amd64") not in (platform, platform.removeprefix("linux/")):
        raise invalid(f"the platform {excerpt(asked)} is not supported; this host builds for {platform}")
    index = next((each.index for each in earlier if each.name == base.lower()), None)
    return Stage(len(earlier), name, line, base if index is None else index)


def read(text: str, given: Mapping[str, str], arch: str = "amd64") -> Dockerfile:
    platform = f"linux/{arch}"
    facts = {"PLATFORM": platform, "OS": "linux", "ARCH": arch, "VARIANT": ""}
    shared = {side + name: value for side in ("BUILD", "TARGET") for name, value in facts.items()}
    stages: list[Stage] = []
    trimmings = 0
    for line in lines.read(text):
        with at_line(line.number):
            _check(line)
            if line.keyword not in ("RUN", *DESCRIPTIVE):  # whose variables a shell expands, or nothing
                trimmings += len(_TRIMMING.findall(line.whole))
            if trimmings > limits.TRIMMINGS:
                raise invalid(
                    f"outside of RUN, ${{NAME#…}} and ${{NAME%…}} can be used {limits.TRIMMINGS} times"
                )
            if line.keyword == "FROM":
                stages.append(_open_stage(line, stages, shared, platform))
            elif stages:
                stages[-1] = replace(stages[-1], body=(*stages[-1].body, line))
            elif line.keyword == "ARG":
                for name, default in declared(line, shared):
                    if (value := given.get(name, default)) is not None:
                        shared[name] = value
                limits.check_sandbox_env(shared)
            else:
                raise invalid("only ARG may come before the first FROM")
    if not stages:
        raise invalid("the Dockerfile has no FROM", "dockerfile")
    dockerfile = Dockerfile(tuple(stages), given, shared)
    for stage in stages:
        dockerfile.origins(stage)
    return dockerfile
