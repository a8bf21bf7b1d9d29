"""The programs of an instance: runsc, the agent's interpreter, and the agent."""

import hashlib
import shlex
import shutil
from pathlib import Path

import spacebox
from spacebox.host.progress import say
from spacebox.provision.cache import recipe_of
from spacebox.provision.debian import SUITE, Debian
from spacebox.worker import subprocesses
from spacebox.worker.guest_root import BASE, INTERPRETER
from spacebox.worker.layers import packing

RUNSC_RECIPE = recipe_of("runsc", SUITE, 1)
INTERPRETER_RECIPE = recipe_of("interpreter", SUITE, 1)

_HELPERS = "gvisor-bin"  # recent releases of runsc look for their helper programs there
_LIBRARIES = ("libc.so.6", "libm.so.6", "libz.so.1", "libexpat.so.1", "libffi.so.8", "libgcc_s.so.1")
_SECONDS = 600

_LAUNCHER = f"""import sys
sys.path.insert(0, "{BASE}/agent")
if sys.argv[1:2] == ["sudo"]:
    from spacebox.guest.sudo import main
    sys.exit(main(sys.argv[2:]))
from spacebox.guest.main import main
main()
"""
_SUDO = f'#!/bin/sh\nexec {shlex.join(INTERPRETER)} {BASE}/agent/start sudo "$@"\n'


def pack(folder: Path, archive: Path) -> None:
    with archive.open("wb") as file:
        packing.write_program(folder, file)


def _compile(interpreter: Path, folder: Path, shown_as: str) -> None:
    """Leaves bytecode alone, which spares the guest a look-up and a compile for every import."""
    argv = [word.replace(f"{BASE}/interpreter", str(interpreter)) for word in INTERPRETER]
    argv[argv.index("--library-path") + 1] = "$ORIGIN/../lib"  # the folder's own path may hold a colon
    options = ["-q", "-b", "--invalidation-mode=unchecked-hash", "-d", shown_as]
    subprocesses.run([*argv, "-m", "compileall", *options, folder], _SECONDS, name="the agent's interpreter")
    for source in folder.rglob("*.py"):
        source.unlink()


def runsc_version(binary: Path) -> str:
    return subprocesses.run([binary, "--version"], 30).partition("\n")[0].removeprefix("runsc version ")


def own_runsc_recipe(binary: Path) -> str:
    paths = [binary, *sorted((binary.parent / _HELPERS).glob("*"))]
    return recipe_of(*((str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths))


def pack_runsc(binary: Path, archive: Path, scratch: Path) -> None:
    folder = scratch / "runsc"
    folder.mkdir()
    shutil.copy(binary, folder / "runsc")
    if (binary.parent / _HELPERS).is_dir():
        shutil.copytree(binary.parent / _HELPERS, folder / _HELPERS)
    pack(folder, archive)


def fetch_runsc(debian: Debian, archive: Path, scratch: Path) -> None:
    say(f"fetching runsc (gVisor) from Debian {SUITE}")
    debian.bootstrap(["--variant=extract", "--include=runsc"], scratch / "root", scratch)
    pack_runsc(scratch / "root/usr/bin/runsc", archive, scratch)


def fetch_interpreter(debian: Debian, archive: Path, scratch: Path) -> None:
    say(f"fetching the guest agent's own Python from Debian {SUITE}")
    root, folder = scratch / "root", scratch / "interpreter"
    debian.bootstrap(
        ["--variant=extract", "--include=python3-minimal,libpython3-stdlib,libgcc-s1"], root, scratch
    )
    binary, libraries = (root / "usr/bin/python3").resolve(), root / "usr/lib/x86_64-linux-gnu"
    unwanted = shutil.ignore_patterns(
        "test", "sitecustomize.py", "pydoc_data", "_test*", "xx*", "EXTERNALLY-MANAGED"
    )
    shutil.copytree(root / "usr/lib" / binary.name, folder / "lib" / binary.name, ignore=unwanted)
    (folder / "bin").mkdir()
    shutil.copy(binary, folder / "bin/interpreter")
    shutil.copy(libraries / "ld-linux-x86-64.so.2", folder / "lib/ld.so")
    for name in _LIBRARIES:
        shutil.copy(libraries / name, folder / "lib" / name)
    _compile(folder, folder / "lib" / binary.name, f"{BASE}/interpreter/lib/{binary.name}")
    pack(folder, archive)


def _agent_files() -> dict[str, bytes]:
    package = Path(spacebox.__file__).parent
    sources = [*sorted((package / "guest").glob("*.py")), package / "wire/frames.py"]
    return {
        **{f"spacebox/{source.relative_to(package)}": source.read_bytes() for source in sources},
        "spacebox/__init__.py": b"",
        "spacebox/wire/__init__.py": b"",
        "start": _LAUNCHER.encode(),
        "sudo": _SUDO.encode(),
    }


def agent_recipe(interpreter_digest: str) -> str:
    return recipe_of(
        interpreter_digest, {name: hashlib.sha256(data).digest() for name, data in _agent_files().items()}
    )


def pack_agent(interpreter: Path, archive: Path, scratch: Path) -> None:
    folder = scratch / "agent"
    for name, data in _agent_files().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    (folder / "sudo").chmod(0o755)
    _compile(interpreter, folder, f"{BASE}/agent")
    pack(folder, archive)
