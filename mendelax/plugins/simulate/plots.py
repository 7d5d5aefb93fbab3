"""One metric of a simulation study: a panel per method, and a line per cell."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from mendelax.report.style import GREY, PALE, WIDTH, Plot, plain, points, segments, styled, width_of

_LINE, _ABOVE, _BELOW = 0.17, 0.3, 0.35
_NARROWEST_PANEL = 0.95


@styled
def metric_plot(
    labels: Sequence[str],
    values: Mapping[str, np.ndarray],
    reference: float | None = None,
    is_share: bool = False,
) -> Figure:
    """`values` has, by method, the metric and its Monte Carlo error as (2, label)."""
    labels = [plain(label, 48) for label in labels]
    left = width_of(labels) + 0.2
    most = max(int((WIDTH - left) / _NARROWEST_PANEL), 1)
    bands = -(-len(values) // most)
    across = -(-len(values) // bands)
    width, height = (WIDTH - left) / across, len(labels) * _LINE + _ABOVE + _BELOW
    figure = Plot(figsize=(WIDTH, bands * height))
    limits = (-0.05, 1.05) if is_share else _limits(values, reference)
    lines = np.arange(len(labels))
    for index, (method, (value, error)) in enumerate(values.items()):
        band, column = divmod(index, across)
        box = (left + column * width, (bands - 1 - band) * height + _BELOW, width - 0.2, 0)
        inches = np.add(box, (0, 0, 0, len(labels) * _LINE))
        axes = figure.add_axes(tuple(inches / np.tile(figure.get_size_inches(), 2)))
        axes.set(title=plain(method, 14), xlim=limits, ylim=(len(labels) - 0.5, -0.5))
        axes.set_yticks(lines if column == 0 else [], labels if column == 0 else [])
        axes.locator_params("x", nbins=3, steps=[1, 2, 5, 10])
        segments(axes, limits, (lines, lines), color="#eeeeee")
        if reference is not None:
            axes.axvline(reference, color=PALE, linewidth=1)
        segments(axes, (value - 2 * error, value + 2 * error), (lines, lines), color=GREY)
        inside = np.clip(value, *limits)
        for marker, chosen in (
            ("o", value == inside),
            ("<", value < inside),
            (">", value > inside),
        ):
            points(axes, inside[chosen], lines[chosen], marker, clip_on=False)
    return figure


def _limits(values: Mapping[str, np.ndarray], reference: float | None) -> tuple[float, float]:
    """One scale for all methods, which a few wild values may not stretch."""
    found = np.concatenate([value[np.isfinite(value)] for value, _ in values.values()])
    low, high = np.quantile(found, [0.1, 0.9])
    ends = np.clip([found.min(), found.max()], 2 * low - high, 2 * high - low)
    ends = np.append(ends, [] if reference is None else reference)
    margin = 0.08 * np.ptp(ends) or 0.1 * abs(ends[0]) or 1
    return ends.min() - margin, ends.max() + margin
