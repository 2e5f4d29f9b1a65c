"""Matplotlib figures as files under a run's `plots/`."""

import threading
from io import BytesIO
from pathlib import Path
from typing import Any

from trialrun._store import layout

_SAVED_AS = "_trialrun_plot"

drawing = threading.local()  # set while we draw, so that our own `savefig` is not captured


def save_figure(
    folder: Path, figure: Any, name: str | None, drawn: bytes | None = None, /, **options: Any
) -> None:
    """Save a PNG. Without a `name`, it replaces this figure's last file, or gets a new number.

    `drawn` is that PNG, if the figure has just been drawn as one.
    """
    if figure is None:
        from matplotlib import pyplot

        figure = pyplot.gcf()
    if not hasattr(figure, "savefig"):
        figure = figure.figure  # axes
    plots = folder / layout.PLOTS
    earlier: Path | None = getattr(figure, _SAVED_AS, None)
    if name:
        path = plots / f"{name.removesuffix('.png')}.png"
    elif earlier is not None and earlier.is_relative_to(plots):
        path = earlier
    else:
        path = plots / f"figure-{len(list(plots.glob('figure-*'))) + 1:03}.png"
    image = drawn or png_of(figure, **options)
    path.parent.mkdir(parents=True, exist_ok=True)
    layout.replace_file(path, image)
    setattr(figure, _SAVED_AS, path)


def png_of(figure: Any, **options: Any) -> bytes:
    image = BytesIO()
    drawing.now = True
    try:
        figure.savefig(image, format="png", **options)
    finally:
        drawing.now = False
    return image.getvalue()


def forget(figure: Any) -> None:
    """Make the next save of `figure` go to a new file."""
    setattr(figure, _SAVED_AS, None)
