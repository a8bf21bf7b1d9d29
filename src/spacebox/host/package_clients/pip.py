"""Asks pip for its indexes, and watches where it goes for a file."""

import ast
import os
import re
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from spacebox.host.package_clients import urls
from spacebox.host.package_clients.asking import NETWORK_SECONDS, Findings, NoAnswerError, User
from spacebox.host.package_clients.memory import Memory, Trial
from spacebox.host.package_clients.urls import Url

_PACKAGE = "six"
_PLAIN_OUTPUT = {"PIP_QUIET": "0", "PIP_VERBOSE": "0", "PIP_NO_COLOR": "1", "COLUMNS": "4000"}
_FOR_CONNECTING = ("trusted-host", "cert", "client-cert", "proxy", "keyring-provider", "use-feature")
# urllib3's line for each reply. Through a proxy, plain HTTP has the proxy first and the URL as its target.
_REPLY = re.compile(r'^\s*(https?://\S+) "(?:GET|HEAD) (\S+) HTTP/[\d.]+" (\d{3}) ', re.MULTILINE)


def _settings(listing: str) -> dict[str, str]:
    """As `pip install` sees them: the later section wins, and an empty value counts for nothing."""
    settings = {}
    for section in ("global", "install", ":env:"):
        for key, spelled in re.findall(rf"(?m)^{section}\.([\w-]+)=(['\"].*)$", listing):
            with suppress(ValueError, SyntaxError):
                if value := str(ast.literal_eval(spelled)):
                    settings["index-url" if key == "pypi-url" else key] = value.strip()
    return settings


def _first_that_works(user: User) -> tuple[list[str], dict[str, str]]:
    for program in filter(None, map(user.find, ("pip", "pip3"))):
        with suppress(NoAnswerError):
            return [program], _settings(
                user.ask([program, "config", "list"], user.environment | _PLAIN_OUTPUT)
            )
    pip = [sys.executable, "-I", "-m", "pip"]
    return pip, _settings(user.ask([*pip, "config", "list"], user.environment | _PLAIN_OUTPUT))


def command(user: User) -> list[str]:
    return _first_that_works(user)[0]


def _default_index(user: User, pip: list[str]) -> str:
    text = user.ask([*pip, "install", "--help"], user.environment | _PLAIN_OUTPUT)
    if not (found := re.search(r"--index-url <url>[^(]*\(default:?\s+([^\s)]+)\)", text)):
        raise NoAnswerError("its help names no default index")
    return found[1]


def _try(user: User, pip: list[str], settings: dict[str, str], index: str) -> Trial:
    """pip's log has every hop of a redirect, made with the user's own login; its report has only the first.

    The index travels in a variable, since anyone can read a command line. The other settings are left
    behind, so that no local wheel, constraint or second index answers in its place.
    """
    chosen = {key: settings[key] for key in _FOR_CONNECTING if key in settings} | {"index-url": index}
    environment = {name: value for name, value in user.environment.items() if not name.startswith("PIP_")}
    environment |= {f"PIP_{key.upper().replace('-', '_')}": value for key, value in chosen.items()}
    with user.scratch() as folder:
        output = user.run(
            [
                *(
                    *pip,
                    "download",
                    "-vv",
                    "--no-deps",
                    "--only-binary=:all:",
                    "--no-cache-dir",
                    "--no-input",
                ),
                *("--disable-pip-version-check", "--retries=1", f"--timeout={NETWORK_SECONDS}"),
                *(f"--dest={folder}", _PACKAGE),
            ],
            environment | _PLAIN_OUTPUT | {"PIP_CONFIG_FILE": os.devnull, "TMPDIR": folder},
        )
    replies = _REPLY.findall(output.out)
    if not replies:
        raise NoAnswerError("pip got no reply")
    lacks = replies[-1][2] == "404" and _PACKAGE in replies[-1][1].split("/")
    if output.status and not lacks:
        raise NoAnswerError(f"pip failed, and the last reply that it got had the status {replies[-1][2]}")
    visited = [target if urls.is_remote(target) else server for server, target, _ in replies]
    return Trial(urls.origins(visited), has_package=not output.status)


def _configuration(indexes: list[Url], links: list[Url], trusted: list[str]) -> str:
    values: dict[str, Sequence[object]] = {
        "index-url": indexes[:1],
        "extra-index-url": indexes[1:],
        "no-index": ["true"] if links and not indexes else [],
        "find-links": links,
        "trusted-host": trusted,
    }
    lines = [f"{key} = {' '.join(map(str, each))}\n" for key, each in values.items() if each]
    return "".join(["[global]\n", *lines]) if lines else ""


def learn(user: User, memory: Memory) -> Findings:
    pip, settings = _first_that_works(user)
    found = Findings(certificate_paths=[settings["cert"]] if "cert" in settings else [])

    def remote(texts: list[str]) -> dict[Url, str]:
        parsed = {text: urls.parse_for_guest(text) for text in texts if urls.is_remote(text)}
        if None in parsed.values():
            found.doubts.append(
                "One of pip's indexes is not a well-formed URL, or has a token in its path; it is left out."
            )
        return {url: text for text, url in parsed.items() if url}

    indexes = {}
    if settings.get("no-index", "").lower() not in ("y", "yes", "t", "true", "on", "1"):
        first = settings.get("index-url") or _default_index(user, pip)
        indexes = remote([first, *settings.get("extra-index-url", "").split()])
    links = list(remote(settings.get("find-links", "").split()))
    if not indexes and not links:
        found.doubts.append("pip uses no index on the network, so pip in a sandbox has none.")
    found.origins += [url.origin for url in (*indexes, *links)]

    def file_hosts(index: Url) -> Findings:
        return memory.file_hosts("pip", index, _PACKAGE, lambda: _try(user, pip, settings, indexes[index]))

    with ThreadPoolExecutor(4) as pool:
        for more in pool.map(file_hosts, indexes):
            found.origins += more.origins
            found.doubts += more.doubts
    known = {spelled for origin in found.origins for spelled in (str(origin), str(origin).rpartition(":")[0])}
    trusted = [host for host in settings.get("trusted-host", "").lower().split() if host in known]
    found.configuration = _configuration(list(indexes), links, trusted)
    return found
