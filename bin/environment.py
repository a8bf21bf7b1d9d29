"""Makes the checkout's Python environment from the lock files, then runs a module in it.

Usage: environment.py spacebox ARGUMENTS...   or   environment.py development
"""

import hashlib
import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent
VENV = CHECKOUT / ".venv"
PYTHON = VENV / "bin/python"
STAMP = VENV / "spacebox-stamp"

_NEED_THIS_HOST = ("run", "setup", "serve", "worker", "bench", "doctor")


def _stamps(locks: list[Path]) -> set[str]:
    return {hashlib.sha256(bytes(CHECKOUT) + lock.read_bytes()).hexdigest() for lock in locks}


def _installed() -> set[str]:
    return set(STAMP.read_text().split()) if os.path.exists(STAMP) and os.path.exists(PYTHON) else set()


def _run(*argv: str | Path) -> None:
    """As the checkout's owner, also under sudo, and readable by the server's unprivileged user."""
    owner = CHECKOUT.stat()
    borrowed = os.geteuid() == 0 and os.environ.get("SUDO_UID") == str(owner.st_uid) != "0"
    result = subprocess.run(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        umask=0o022,
        user=owner.st_uid if borrowed else None,
        group=owner.st_gid if borrowed else None,
    )
    if result.returncode:
        sys.stderr.write(result.stdout.decode(errors="replace")[-3000:])
        sys.exit(
            "spacebox: the Python environment could not be made. Mend what is reported above and try again"
        )


def _make(locks: list[Path], needs_this_host: bool) -> None:
    sys.path.insert(0, str(CHECKOUT / "src"))
    from spacebox.host import files, packages, preflight, settings
    from spacebox.host.home import Home
    from spacebox.host.lease import is_remote
    from spacebox.host.progress import say
    from spacebox.model.errors import SpaceError

    try:
        chosen = settings.load(os.environ)
        if needs_this_host and not is_remote(chosen):
            preflight.insist(preflight.findings(chosen))
        with files.lock(CHECKOUT, lambda: say("waiting for another command that is making the environment")):
            present = _installed()
            if _stamps(locks) <= present:
                return
            say(f"making a Python environment in {VENV}")
            if not _stamps(locks[:1]) <= present:
                if importlib.util.find_spec("ensurepip") is None:
                    package = f"python3.{sys.version_info.minor}-venv"
                    packages.install([package], Home(chosen.home), settings.invoking_user(os.environ))
                base = os.path.realpath(sys.executable)
                shutil.rmtree(VENV, ignore_errors=True)
                _run(base, "-m", "venv", VENV)
            _run(
                PYTHON,
                "-m",
                "pip",
                "install",
                "--require-hashes",
                "--no-deps",
                *(f"-r{lock}" for lock in locks),
            )
            link = (
                "import site, sys; open(site.getsitepackages()[0] + '/spacebox.pth', 'w').write(sys.argv[1])"
            )
            _run(PYTHON, "-c", link, CHECKOUT / "src")
            _run(PYTHON, "-m", "compileall", "-q", CHECKOUT / "src")
            # Last, so that an interrupted set-up starts over.
            _run("sh", "-c", 'echo "$2" > "$1"', "sh", STAMP, " ".join(_stamps(locks)))
    except (SpaceError, OSError) as error:
        sys.exit(f"spacebox: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def main() -> None:
    purpose, arguments = sys.argv[1], sys.argv[2:]
    locks = [CHECKOUT / "requirements.lock"]
    if purpose == "development":
        locks.append(CHECKOUT / "requirements-dev.lock")
    if not _stamps(locks) <= _installed():
        _make(locks, bool(arguments) and arguments[0] in _NEED_THIS_HOST and "--help" not in arguments[:2])
    if purpose == "spacebox":
        os.environ["SPACEBOX_LAUNCHER_ENVIRONMENT"] = str(VENV)
        borrowed = os.geteuid() != CHECKOUT.stat().st_uid
        os.execv(PYTHON, [str(PYTHON), *(["-B"] if borrowed else []), "-P", "-m", "spacebox", *arguments])


main()
