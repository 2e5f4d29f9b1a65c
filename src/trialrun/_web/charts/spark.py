"""A curve small enough for a table's row, as an SVG image that needs no script."""

from collections.abc import Sequence

import numpy as np

from trialrun._web.charts.chart import RED, colour
from trialrun._web.data.series import Series, thin

MARGIN = 2


def spark(
    lines: Sequence[tuple[int, Series]], width: int = 96, height: int = 22, done: float = 1
) -> str:
    """Draw `lines`, each a colour index and a series, over the share `done` of the width.

    A line whose last value is not finite ends in a cross.
    """
    reach = max(round(width * min(done, 1)), 4 * MARGIN)
    picks = [(tone, each, thin(each.value, width)) for tone, each in lines]
    values = np.concatenate([each.value[at] for _, each, at in picks] or [np.empty(0)])
    steps = np.concatenate([each.step[at] for _, each, at in picks] or [np.empty(0)])
    values = values[np.isfinite(values)]
    shapes = []
    for tone, each, at in picks:
        at = at[np.isfinite(each.value[at])]
        if len(at):
            x = _spread(each.step[at], steps, reach)
            y = height - _spread(each.value[at], values, height)
            path = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(x, y, strict=True))
            stroke = f'stroke="{colour(tone)}"'
            if len(at) == 1:  # a lone point is drawn as a dot
                stroke += ' stroke-width="4"'
            shapes.append(f'<path d="M{path}h0" {stroke}/>')
        if not np.isfinite(each.value[-1]):
            shapes.append(f'<path d="M{reach - 7},2l6,6m0,-6l-6,6" stroke="{RED}"/>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" fill="none" '
        f'stroke-width="1.5" stroke-linejoin="round" stroke-linecap="round">{"".join(shapes)}</svg>'
    )


def _spread(values: np.ndarray, among: np.ndarray, size: int) -> np.ndarray:
    low, high = among.min() / 2, among.max() / 2  # halved, so that their difference is finite
    if high > low:
        share = (values / 2 - low) / (high - low)
    else:
        share = np.full(len(values), 0.5)
    return np.asarray(MARGIN + share * (size - 2 * MARGIN))
