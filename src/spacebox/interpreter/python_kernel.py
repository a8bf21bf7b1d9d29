"""IPython's kernel, with its usual libraries loaded, and with tables, charts and pictures as results."""

import functools
import json
import os
import random
import sys
from collections.abc import Callable
from typing import Any

_lent: dict[str, str | None] = {}


def _put(variables: dict[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def assign(text: str) -> None:
    _put(json.loads(text))


def lend(text: str) -> None:
    _lent.update({name: os.environ.get(name) for name in json.loads(text)})
    assign(text)


def take_back() -> None:
    _put(_lent)
    _lent.clear()


def reseed() -> None:
    random.seed()
    sys.modules["numpy"].random.seed()


def _as_json(value: object, default: Callable[[Any], object] | None = None) -> object:
    """What JSON cannot hold has its text alone. A NaN would make Jupyter warn on the user's stderr."""
    try:
        return json.loads(json.dumps(value, default=default or _plain), parse_constant=lambda _: None)
    except (TypeError, ValueError, RecursionError):
        return None


def _plain(value: Any) -> object:
    for method in ("isoformat", "tolist"):
        if callable(getattr(type(value), method, None)):
            return getattr(value, method)()
    raise TypeError


def _plain_or_text(value: object) -> object:
    try:
        return _plain(value)
    except TypeError:
        return str(value)


def _columns(frame: Any) -> object:
    """pandas' own JSON rounds numbers, and fails on bytes."""
    columns = {
        str(name): each.astype(object).where(each.notna(), None).tolist() for name, each in frame.items()
    }
    return _as_json(columns, _plain_or_text)


def _chart(figure: Any) -> object:
    from e2b_charts import chart_figure_to_dict

    try:
        return _as_json(chart_figure_to_dict(figure)) or None
    except Exception:  # the picture is still a result
        return None


def _add_formats(shell: Any) -> None:
    from IPython.core.formatters import BaseFormatter
    from matplotlib.figure import Figure
    from pandas import DataFrame

    display = shell.display_formatter
    for kind, shown, convert in (
        ("application/x-columns+json", DataFrame, _columns),
        ("application/x-chart+json", Figure, _chart),
    ):
        # By a method, since matplotlib's backend clears what has been registered for a figure.
        setattr(shown, method := f"_repr{convert.__name__}_", convert)
        formatter = BaseFormatter(parent=display, format_type=kind, print_method=method)
        formatter._return_type = dict
        display.formatters[kind] = formatter
    for container in (list, dict):
        display.formatters["application/json"].for_type(container, _as_json)
    display.formatters["text/plain"].max_seq_length = 0


def _show_saved_pictures() -> None:
    """Not those that matplotlib and the like save on their way."""
    from IPython.display import display
    from PIL.Image import Image

    save = Image.save

    @functools.wraps(save)
    def save_and_show(image: Any, fp: Any, *arguments: Any, **options: Any) -> None:
        save(image, fp, *arguments, **options)
        if isinstance(fp, str | os.PathLike) and sys._getframe(1).f_globals.get("__name__") == "__main__":
            display(image)

    Image.save = save_and_show


def main() -> None:
    from ipykernel.kernelapp import IPKernelApp

    # As with `python`, a user's own modules are found in the working directory, and do not hide ours.
    sys.path.remove("")
    app = IPKernelApp.instance()
    app.initialize([*sys.argv[1:], "--HistoryManager.enabled=False", "--InteractiveShell.colors=nocolor"])
    import e2b_charts  # noqa: F401
    import matplotlib.pyplot  # noqa: F401
    import numpy.random  # noqa: F401

    # IPython's own let the cell run on, and end the kernel under a later one.
    app.shell.push(dict.fromkeys(("exit", "quit"), sys.exit), interactive=False)
    _add_formats(app.shell)
    _show_saved_pictures()
    app.start()
