"""Programs that a template keeps running in its sandboxes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from spacebox.model import limits
from spacebox.model.errors import excerpt, invalid

_NAME = re.compile(r"[a-z][a-z0-9_-]{0,63}")


@dataclass(frozen=True)
class App:
    """With no check, it is ready once it has been started."""

    name: str
    argv: tuple[str, ...]
    user: str | None = None
    cwd: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    ready_command: tuple[str, ...] | None = None
    ready_port: int | None = None
    startup_seconds: int = 30
    required: bool = False

    def check(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise invalid(f"an app's name must match {_NAME.pattern}; got {excerpt(self.name)}", "apps")
        limits.check_argv(self.argv, "apps.command")
        limits.check_command_env(self.env)
        limits.check_range(self.startup_seconds, 1, limits.APP_SECONDS, "apps.startup_timeout_secs")
        if self.user is not None:
            limits.check_label(self.user, limits.NAME_BYTES, "apps.user")
        if self.cwd is not None:
            limits.check_guest_path(self.cwd, "apps.working_directory")
        if self.ready_command is not None:
            limits.check_argv(self.ready_command, "apps.readiness.command")
        if self.ready_port is not None:
            limits.check_range(self.ready_port, 1, 65535, "apps.readiness.port")


def check_apps(apps: Sequence[App]) -> None:
    if len(apps) > limits.APPS:
        raise invalid(f"a template has at most {limits.APPS} apps", "apps")
    for app in apps:
        app.check()
    if len({app.name for app in apps}) < len(apps):
        raise invalid("two apps have the same name", "apps")
    if len(repr(apps)) > limits.APPS_BYTES:
        raise invalid(f"the apps take more than {limits.APPS_BYTES} bytes to describe", "apps")
