"""Learns from the host's own pip, npm and apt where packages come from."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spacebox.host.package_clients import apt, certificates, npm, pip
from spacebox.host.package_clients.asking import Findings, NoAnswerError, User
from spacebox.host.package_clients.memory import Memory
from spacebox.host.package_clients.urls import Origin
from spacebox.model.egress import addresses
from spacebox.model.egress.packages import PackageSources

_NAMES = {"PATH", "HOME", "NETRC", "APT_CONFIG", "SSL_CERT_DIR", *certificates.FILE_VARIABLES}
# A version manager's shim needs these to find the real program.
_SHIMS = {"PYENV_ROOT", "PYENV_VERSION", "ASDF_DIR", "ASDF_DATA_DIR", "VOLTA_HOME"}
_PROXIES = {"http_proxy", "https_proxy", "all_proxy", "no_proxy"}


def client_environment(environ: Mapping[str, str]) -> dict[str, str]:
    """Its values may hold credentials, such as a password in PIP_INDEX_URL."""
    return {
        name: value
        for name, value in environ.items()
        if name in _NAMES | _SHIMS
        or name.lower() in _PROXIES
        or name.startswith(("XDG_", "PIP_"))
        or name.lower().startswith("npm_config_")
    }


def _or_doubt(what: str, ask: Callable[[], Findings]) -> Findings:
    try:
        return ask()
    except (NoAnswerError, OSError) as error:
        return Findings(doubts=[f"{what} could not be learned: {error}."])


def _is_out_of_reach(origin: Origin) -> bool:
    address = addresses.literal(origin.host)
    return bool(addresses.forbidden_range(address)) if address else origin.host == "localhost"


def learn(
    environment: Mapping[str, str], owner: tuple[int, int], guest_roots: Sequence[Path], cache: Path
) -> PackageSources:
    """Blocks. The clients run as `owner`, and one that is missing or broken only adds to the doubts."""
    user, memory = User(environment, owner), Memory(cache)
    questions: dict[str, Callable[[], Findings]] = {
        "pip's indexes": lambda: pip.learn(user, memory),
        "npm's registry": lambda: npm.learn(user, memory),
        "apt's sources": lambda: apt.learn(user),
        "The templates' mirrors": lambda: apt.of_templates(guest_roots),
    }
    with ThreadPoolExecutor(len(questions)) as pool:
        answers = list(pool.map(_or_doubt, questions, questions.values()))
    of_pip, of_npm, *_ = answers
    paths = of_pip.certificate_paths + of_npm.certificate_paths
    trust = _or_doubt(
        "The host's own CAs",
        lambda: Findings(certificates=certificates.added(user, paths, of_npm.certificates)),
    )
    origins = dict.fromkeys(origin for each in answers for origin in each.origins)
    doubts = [doubt for each in (*answers, trust) for doubt in each.doubts]
    if closed := ", ".join(map(str, filter(_is_out_of_reach, origins))):
        doubts.append(f"No sandbox can reach a loopback or link-local address, so not the index at {closed}.")
    try:
        memory.save()
    except OSError as error:
        doubts.append(f"What was learned could not be kept in {cache}: {error.strerror}.")
    return PackageSources(
        tuple(origin.destination for origin in origins),
        of_pip.configuration,
        of_npm.configuration,
        trust.certificates,
        tuple(doubts),
    )
