"""A build: what is asked for, and how it stands."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from spacebox.model import limits
from spacebox.model.apps import App, check_apps
from spacebox.model.builds import stages
from spacebox.model.builds.recipes import Recipe
from spacebox.model.egress.policy import Policy
from spacebox.model.errors import invalid
from spacebox.model.operations import Fault
from spacebox.model.shapes import Resources, RuntimeName, Size
from spacebox.model.templates import Defaults, Image, check_tag

OPEN_POLICY = Policy(allow_by_default=True, allow_packages=True)


@dataclass(frozen=True)
class Source:
    """One of a Dockerfile, an image in a registry, an uploaded image, a sandbox and a recipe."""

    dockerfile: str | None = None
    context: str | None = None
    """An upload's id, and once the build is accepted its layer. So is `archive`."""
    arguments: dict[str, str] = field(default_factory=dict)
    target: str | None = None
    image: str | None = None
    """Beside `archive`, it chooses one of several."""
    archive: str | None = None
    sandbox_id: str | None = None
    recipe: Recipe | None = None

    @property
    def uploads(self) -> list[str]:
        copied = (step.files for step in (self.recipe.steps if self.recipe else ()))
        return list(filter(None, (self.context, self.archive, *copied)))

    def check(self) -> None:
        image = self.image if self.archive is None else self.archive
        kinds = self.dockerfile, image, self.sandbox_id, self.recipe
        if sum(each is not None for each in kinds) != 1:
            raise invalid("a build takes one of dockerfile, image, archive and sandbox_id")
        limits.check_sandbox_env(self.arguments)
        for name in ("image", "target"):
            limits.check_text(getattr(self, name) or "", 2 * limits.NAME_BYTES, name)
        if self.recipe:
            self.recipe.check()
        if self.dockerfile is not None:
            stages.read(self.dockerfile, self.arguments).needed(self.target)
        elif self.context or self.arguments or self.target:
            raise invalid("context, build_args and target go with a dockerfile")


@dataclass(frozen=True)
class Declarations:
    """Apps that are None are the base's. Of the rest, what is None stays as the template has it."""

    description: str | None = None
    apps: tuple[App, ...] | None = None
    defaults: Defaults | None = None
    policy: Policy | None = None
    restore_hook: tuple[str, ...] | None = None

    def check(self, largest: Size) -> None:
        limits.check_text(self.description or "", limits.KIB, "description")
        check_apps(self.apps or ())
        (self.defaults or Defaults()).resources.check(largest)
        if self.restore_hook:
            limits.check_argv(self.restore_hook, "restore_hook")


@dataclass(frozen=True)
class Request:
    name: str
    tags: tuple[str, ...]
    source: Source
    declarations: Declarations = Declarations()
    system: bool = False
    pull: bool = False
    """Ask the registry what a tag stands for, also where that is known."""
    cached: bool = True
    runtime: RuntimeName | None = None
    resources: Resources = field(default_factory=Resources)
    policy: Policy | None = None
    """Like the two before, of the sandboxes that the steps run in."""

    def check(self, largest: Size) -> None:
        self.source.check()
        self.check_settings(largest)

    def check_settings(self, largest: Size) -> None:
        self.declarations.check(largest)
        self.resources.check(largest)
        if self.policy and self.policy.ask:
            raise invalid(
                "a build cannot wait for an approval; leave ask out of its policy", "network_policy"
            )
        limits.check_range(len(self.tags), 1, limits.TAGS, "the number of tags")
        for tag in self.tags:
            check_tag(tag)


@dataclass(frozen=True)
class Cached:
    """An image that has been pulled, or the layer of a blob or of a step."""

    image: Image
    digest: str | None = None
    has_triggers: bool = False

    @classmethod
    def of(cls, layers: tuple[str, ...]) -> "Cached":
        return cls(Image(layers, "root", {}))


class BuildState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELED = "canceled"


@dataclass(frozen=True)
class Build:
    id: str
    org_id: str
    name: str
    system: bool
    request: Request
    state: BuildState
    created_at: datetime
    attempts: int = 0
    digest: str | None = None
    fault: Fault | None = None
    completed_at: datetime | None = None


@dataclass(frozen=True)
class LogEntry:
    sequence: int
    text: str
