"""Runs set-up for a built-in template that is asked for while the server runs."""

import subprocess
from dataclasses import replace

from spacebox.host import packages, tasks
from spacebox.host.home import Home
from spacebox.model.errors import unmet
from spacebox.wire.worker import SystemTemplate
from spacebox.worker.installed import Installed
from spacebox.worker.subprocesses import in_own_thread


class BuiltIns:
    def __init__(self, task: tasks.Task) -> None:
        own = task.client_variables
        proxies = {name: own[name] for name in packages.PROXY_VARIABLES if name in own}
        self._task = replace(task, proxies=proxies, secret_variables={})
        self._home = Home(task.settings.home)

    def installed(self) -> tuple[SystemTemplate, ...]:
        """`spacebox setup` may have added one since the worker started."""
        return tuple(Installed.load(self._home).templates.values())

    async def provide(self, name: str) -> SystemTemplate:
        with replace(self._task, arguments={"template": name}).as_file() as file:
            argv = ["setpriv", "--pdeathsig=TERM", *tasks.command_line("provide")]
            status = await in_own_thread(lambda: subprocess.run(argv, stdin=file).returncode)
        if status:
            # What set-up says may name a mirror and its login, and is for the operator alone.
            message = f"the template {name} could not be built; `spacebox setup {name}` on the host says why"
            raise unmet(message, "template_not_built")
        return Installed.load(self._home).templates[name]
