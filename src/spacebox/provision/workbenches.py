"""The templates `base` and `code-interpreter-v1`, which have what programs written for E2B expect."""

from functools import partial
from pathlib import Path

from spacebox import interpreter
from spacebox.host.progress import say
from spacebox.model import built_ins
from spacebox.model.apps import App
from spacebox.model.limits import APP_SECONDS
from spacebox.model.ports import INTERPRETER_PORT
from spacebox.model.templates import Image
from spacebox.provision import programs, seed, wheels
from spacebox.provision.cache import Builder, recipe_of
from spacebox.provision.debian import SUITE, Debian
from spacebox.provision.parts import Parts
from spacebox.wire.worker import SystemTemplate
from spacebox.worker.installed import Part, folder_of

_PACKAGES = (
    "build-essential,python3-dev,nodejs,npm,node-typescript,yarnpkg,gh,"
    "iproute2,jq,less,openssh-client,socat,unzip,wget,xz-utils,zip"
)
_EXTRA_PACKAGES = {"r": "r-cran-irkernel", "java": "default-jdk-headless"}
_FINISH = """
ln -s /usr/bin/yarnpkg usr/local/bin/yarn
install -d -m 777 code usr/local/lib/node_modules
find usr/local -type d -exec chmod 777 {} +
"""

_WHEELS = (
    *("ipykernel", "jupyter-client", "tornado", "nbformat", "bash-kernel", "e2b-charts"),
    *("numpy", "pandas", "pillow", "scipy", "scikit-learn", "scikit-image", "seaborn"),
    "matplotlib<3.11",  # which has dropped arguments that code written for E2B's template uses
    *("plotly", "bokeh", "sympy", "opencv-python-headless", "nltk", "openpyxl", "requests", "beautifulsoup4"),
)
_EXTRA_WHEELS = {"java": "jjava"}
_LIST_FONTS = "python3 -c 'import matplotlib.font_manager'"

_SERVER = "opt/spacebox"
_APP = App(
    "interpreter",
    ("python3", "-m", "spacebox.interpreter.server", str(INTERPRETER_PORT)),
    user="root",
    cwd=f"/{_SERVER}",
    ready_port=INTERPRETER_PORT,
    startup_seconds=5 * APP_SECONDS,
    required=True,
)


def _layer(parts: Parts, name: str, cached_as: str, recipe: str, build: Builder) -> Part:
    if not parts.has(parts.home.layers, name, recipe):
        layer = parts.from_cache(parts.home.layers, cached_as, recipe, build)
        part = Part(recipe, layer.digest, size_bytes=layer.size_bytes)
        parts.note(parts=parts.installed.parts | {name: part})
    return parts.installed.parts[name]


def _debian(parts: Parts, name: str, extras: list[str]) -> Part:
    packages = ",".join([seed.PACKAGES, _PACKAGES, *(_EXTRA_PACKAGES[each] for each in extras)])

    def build(debian: Debian, archive: Path, scratch: Path) -> None:
        say(f"building the {name} template from Debian {SUITE} (some minutes, once)")
        seed.bootstrap(packages, seed.FINISH + _FINISH, debian, archive, scratch)

    recipe = recipe_of(seed.RECIPE, packages, _FINISH)
    return _layer(parts, name, built_ins.BASE, recipe, parts.from_debian(build))


def _publish(parts: Parts, name: str, description: str, layers: list[Part], *apps: App) -> None:
    image = Image(tuple(each.digest for each in layers), "user", seed.ENV, sudo=True, apps=apps)
    if (old := parts.installed.templates.get(name)) is None or old.release.image != image:
        sizes = tuple(each.size_bytes for each in layers)
        release = seed.release_of(folder_of(parts.home.layers, layers[0].digest), image, sum(sizes))
        template = SystemTemplate(name, description, release, sizes)
        parts.note(templates=parts.installed.templates | {name: template})


def _base(parts: Parts) -> None:
    description = f"Debian {SUITE} with Python, Node, compilers and git"
    _publish(parts, built_ins.BASE, description, [_debian(parts, built_ins.BASE, [])])


def _pack_server(sources: dict[str, bytes], archive: Path, scratch: Path) -> None:
    (package := scratch / "layer" / _SERVER / "spacebox/interpreter").mkdir(parents=True)
    for name, data in sources.items():
        (package / name).write_bytes(data)
    programs.pack(scratch / "layer", archive)


def _interpreter(parts: Parts) -> None:
    extras = sorted(set(parts.task.settings.interpreter_extras or ()))
    lowest = _debian(parts, built_ins.INTERPRETER, extras)
    names = [*_WHEELS, *(_EXTRA_WHEELS[each] for each in extras if each in _EXTRA_WHEELS)]

    def build(archive: Path, scratch: Path) -> None:
        say("fetching the interpreter's Python packages with this host's pip (some minutes, once)")
        wheels.build(
            parts.task, folder_of(parts.home.layers, lowest.digest), names, _LIST_FONTS, archive, scratch
        )

    packages = _layer(parts, "wheels", "wheels", recipe_of(SUITE, names, _LIST_FONTS), build)
    files = sorted(Path(interpreter.__file__).parent.glob("*.[pj][ys]"))
    sources = {file.name: file.read_bytes() for file in files}
    server = _layer(parts, "kernels", "kernels", recipe_of(sources), partial(_pack_server, sources))
    description = "`base` with Jupyter kernels, pandas and matplotlib, for run_code"
    _publish(parts, built_ins.INTERPRETER, description, [lowest, packages, server], _APP)


MAKERS = {built_ins.BASE: _base, built_ins.INTERPRETER: _interpreter}
