"""Programs from conda-forge, for the tests that need a server."""

import os
import shutil
import subprocess

from spacebox.host import files
from spacebox.host.progress import say
from spacebox.provision.cache import recipe_of


def environment(task, name, packages):
    """Its folder, or None on a host without micromamba."""
    root = task.settings.cache / "for-tests"
    folder = root / f"{name}-{recipe_of(*packages)}"
    if not (folder / "whole").exists():
        if not (program := shutil.which("micromamba")):
            return None
        say(f"fetching {', '.join(packages)} with micromamba, for some tests")
        files.make_folder(root, 0o755, task.owner)
        with files.lock(root):
            if not (folder / "whole").exists():
                files.remove(folder)
                create = [program, "create", "-qy", "-r", root / "root", "-p", folder, "--override-channels"]
                variables = os.environ | task.proxies | task.arguments["environment"]
                subprocess.run(
                    [*create, "-c", "conda-forge", *packages], env=variables, check=True, umask=0o022
                )
                files.remove(root / "root")
                (folder / "whole").touch()
    return folder
