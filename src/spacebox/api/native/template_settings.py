"""What a template declares, as the API spells it."""

from typing import Any, Literal

from pydantic import Field

from spacebox.api.native.sandbox_requests import Resources, WithIdlePolicy
from spacebox.api.requests import Closed, Items, Map
from spacebox.model import apps, shapes, templates
from spacebox.model.builds.requests import Declarations
from spacebox.model.egress.documents import read_policy
from spacebox.model.errors import invalid


class Readiness(Closed):
    type: Literal["launch", "exec", "port"]
    command: Items[str] | None = None
    port: int | None = None


class App(Closed):
    name: str
    command: Items[str]
    user: str | None = None
    working_directory: str | None = None
    env: Map[str] = {}
    readiness: Readiness = Readiness(type="launch")
    startup_timeout_secs: int = 30
    startup_policy: Literal["best-effort", "required"] = "best-effort"

    def value(self) -> apps.App:
        ready = self.readiness
        if (ready.command is not None, ready.port is not None) != (
            ready.type == "exec",
            ready.type == "port",
        ):
            raise invalid(
                "a readiness of the type exec has a command, and one of the type port a port", "apps"
            )
        return apps.App(
            self.name,
            tuple(self.command),
            self.user,
            self.working_directory,
            self.env,
            None if ready.command is None else tuple(ready.command),
            ready.port,
            self.startup_timeout_secs,
            self.startup_policy == "required",
        )

    @classmethod
    def of(cls, app: apps.App) -> "App":
        return cls(
            name=app.name,
            command=list(app.argv),
            user=app.user,
            working_directory=app.cwd,
            env=app.env,
            readiness=Readiness(
                type="exec" if app.ready_command else "port" if app.ready_port else "launch",
                command=list(app.ready_command) if app.ready_command else None,
                port=app.ready_port,
            ),
            startup_timeout_secs=app.startup_seconds,
            startup_policy="required" if app.required else "best-effort",
        )


class ClosedResources(Resources, Closed):
    def value(self) -> shapes.Resources:
        return shapes.Resources(**vars(self))


class Defaults(WithIdlePolicy, Closed):
    resources: ClosedResources | None = None

    def defaults(self) -> templates.Defaults:
        idle = (self.idle_policy(),) if self.has_idle_policy else None
        return templates.Defaults((self.resources or ClosedResources()).value(), idle)


class TemplateSettings(Defaults):
    description: str | None = None
    apps: Items[App] | None = Field(None, description="Else those of the base.")
    network_policy: dict[str, Any] | None = None
    restore_hook: Items[str] | None = None

    def declarations(self) -> Declarations:
        return Declarations(
            self.description,
            None if self.apps is None else tuple(app.value() for app in self.apps),
            self.defaults() if self.resources or self.has_idle_policy else None,
            None
            if self.network_policy is None
            else read_policy(self.network_policy, "settings.network_policy"),
            None if self.restore_hook is None else tuple(self.restore_hook),
        )
