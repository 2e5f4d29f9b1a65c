"""Matplotlib: figures that are shown or saved."""

import os
import warnings
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from trialrun._log import logger
from trialrun._run import plots
from trialrun._run.active import current
from trialrun.integrations import Patcher

_LOOKS = ("dpi", "bbox_inches", "pad_inches", "facecolor", "transparent")
_WINDOWLESS = ("agg", "cairo", "pdf", "pgf", "ps", "svg", "template")


def patch_results(module: ModuleType, patcher: Patcher) -> None:
    if module.__name__ == "matplotlib.pyplot":
        patcher.wrap(module, "show", partial(_show_all, module))
    elif module.__name__ == "matplotlib_inline.backend_inline":  # a cell shows them as it ends
        patcher.wrap(module, "display", _show_one)
    else:
        patcher.wrap(module.Figure, "savefig", _savefig)
        patcher.wrap(module.Figure, "show", _show_one)


def _show_all(pyplot: ModuleType, original: Any, *args: Any, **kwargs: Any) -> Any:
    from matplotlib._pylab_helpers import Gcf

    figures = [each.canvas.figure for each in Gcf.get_all_fig_managers()]
    for figure in sorted(figures, key=lambda figure: figure.number):
        _record(figure)
    result = _without_complaint(original, *args, **kwargs)
    if kwargs.get("block") is not False and not pyplot.isinteractive():
        for figure in figures:
            plots.forget(figure)
            if pyplot.get_backend().lower() in _WINDOWLESS:
                pyplot.close(figure)  # as the user would have, so the next plot starts clean
    return result


def _savefig(original: Any, figure: Any, fname: Any, *args: Any, **kwargs: Any) -> Any:
    result = original(figure, fname, *args, **kwargs)
    # Saving to memory is how animations and notebooks draw, a frame at a time.
    if isinstance(fname, str | os.PathLike) and not getattr(plots.drawing, "now", False):
        looks = {name: kwargs[name] for name in _LOOKS if name in kwargs}
        _record(figure, _name(Path(fname)), _saved_png(Path(fname)), **looks)
    return result


def _saved_png(path: Path) -> bytes | None:
    """Drawing the figure again would double the time that the script takes to save it."""
    if path.suffix.lower() != ".png" or not path.is_file():
        return None
    data = path.read_bytes()
    if data.startswith(b"\x89PNG"):
        return data
    return None


def _name(path: Path) -> str:
    """A plot's name includes its folder, since `a/loss.png` and `b/loss.png` are two plots."""
    outside = path.is_absolute() or ".." in path.parts
    if outside:
        return path.stem
    return "-".join((*path.parts[:-1], path.stem))


def _show_one(original: Any, figure: Any, *args: Any, **kwargs: Any) -> Any:
    _record(figure)
    return _without_complaint(original, figure, *args, **kwargs)


def _without_complaint(show: Any, *args: Any, **kwargs: Any) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*non-interactive.*")
        return show(*args, **kwargs)


def _record(figure: Any, name: str | None = None, drawn: bytes | None = None, **looks: Any) -> None:
    run = current()
    if run is not None:
        with logger.guard("a figure", run.log):
            plots.save_figure(run.dir, figure, name, drawn, **looks)
