"""Asks npm for its registries, and watches where it goes for a tarball."""

import json
import re
from typing import Any

from spacebox.host.package_clients import urls
from spacebox.host.package_clients.asking import NETWORK_SECONDS, Findings, NoAnswerError, User
from spacebox.host.package_clients.memory import Memory, Trial

_PACKAGE = "ms"
_REGISTRY_KEY = re.compile(r"(@[A-Za-z0-9._~-]+:)?registry")
# npm logs the URL at which a request ended, after any redirect.
_REPLY = re.compile(r"^npm http fetch GET (\d{3}) (\S+)", re.MULTILINE)


def _command(npm: str, folder: str, *arguments: str) -> list[str]:
    """With a cache of its own, so that it answers from the network and leaves no log with the user."""
    return [npm, *arguments, f"--cache={folder}", "--update-notifier=false", "--color=false"]


def _settings(user: User, npm: str) -> dict[str, Any]:
    with user.scratch() as folder:
        listing = user.ask(_command(npm, folder, "config", "list", "--json"))
        # The JSON leaves out a URL that has a password. This list has it, with stars in the password's place.
        plain = user.ask(_command(npm, folder, "config", "list", "--json=false"))
    try:
        return dict(re.findall(r'(?m)^(\S*registry) = "(.*)"$', plain)) | dict(json.loads(listing))
    except (ValueError, TypeError):
        raise NoAnswerError("it did not list its settings as JSON") from None


def _try(user: User, npm: str) -> Trial:
    options = (
        *("--loglevel=http", "--json=false", "--offline=false", "--ignore-scripts"),
        *("--fetch-retries=0", f"--fetch-timeout={NETWORK_SECONDS * 1000}"),
    )
    with user.scratch() as folder:
        view = user.run(_command(npm, folder, "view", _PACKAGE, "dist.tarball", *options))
        replies = _REPLY.findall(view.err)
        if view.status and replies and replies[-1][0] == "404":
            return Trial(urls.origins([url for _, url in replies]), has_package=False)
        if view.status:
            raise NoAnswerError(f"npm got {f'the status {replies[-1][0]}' if replies else 'no reply'}")
        pack = user.run(_command(npm, folder, "pack", f"{_PACKAGE}@latest", "--dry-run", *options))
    if pack.status:
        raise NoAnswerError("npm could not fetch its tarball")
    visited = [url for _, url in replies + _REPLY.findall(pack.err)]
    return Trial(urls.origins([*view.out.split(), *visited]), has_package=True)


def learn(user: User, memory: Memory) -> Findings:
    if not (npm := user.find("npm")):
        raise NoAnswerError("this host has no npm on its PATH")
    settings = _settings(user, npm)
    found = Findings()
    if isinstance(settings.get("cafile"), str):
        found.certificate_paths.append(settings["cafile"])
    inline = settings.get("ca")
    found.certificates = "\n".join(map(str, inline if isinstance(inline, list) else [inline or ""]))
    if "registry" not in settings:
        found.doubts.append("npm does not tell its registry, so npm in a sandbox has none.")
    for key in filter(_REGISTRY_KEY.fullmatch, settings):
        url = urls.parse_for_guest(settings[key])
        if not url:
            found.doubts.append(
                f"npm's {key} is not a well-formed URL, or has a token in its path; it is left out."
            )
            continue
        found.origins.append(url.origin)
        found.configuration += f"{key}={url}\n"
        if key == "registry":  # of a scope, no package is known that could be tried
            more = memory.file_hosts("npm", url, _PACKAGE, lambda: _try(user, npm))
            found.origins += more.origins
            found.doubts += more.doubts
    if settings.get("strict-ssl") is False:
        found.configuration += "strict-ssl=false\n"
    return found
