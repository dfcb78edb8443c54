"""Line charts, as SVG pictures."""

import io
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from t2igan.pages import data_url

MAX_POINTS = 400

Curve = Sequence[tuple[int, float | None]]  # Steps and values.


class Thinned(NamedTuple):
    """A curve in at most `MAX_POINTS` stretches. Each field has rows of a step and a value."""

    means: np.ndarray
    extremes: np.ndarray  # Each stretch's lowest and highest point, so that no spike is lost.
    gaps: np.ndarray  # Points without a finite value.


def thinned(curve: Curve) -> Thinned:
    points = np.array(curve, dtype=float).reshape(-1, 2)  # None becomes NaN.
    is_finite = np.isfinite(points[:, 1])
    stretches, gaps = (
        [part for part in np.array_split(points[rows], MAX_POINTS) if len(part)] for rows in (is_finite, ~is_finite)
    )
    means = [part.mean(axis=0) for part in stretches]
    extremes = [part[row] for part in stretches for row in sorted({part[:, 1].argmin(), part[:, 1].argmax()})]
    return Thinned(*(np.array(rows).reshape(-1, 2) for rows in (means, extremes, [part[0] for part in gaps])))


def colour(run: int) -> str:
    return matplotlib.colors.to_hex(f"C{run}")


def line_chart(curves: Mapping[int, Curve], colours: Sequence[str], ringed: Sequence[int | None] = ()) -> str:
    """`curves`, `colours` and the steps to be `ringed` go by the run's number."""
    figure = Figure(figsize=(3.8, 2.2))
    figure.subplots_adjust(0.17, 0.2, 0.95, 0.92)
    axes = figure.add_subplot(xlabel="step")
    for run, curve in curves.items():
        (means, extremes, gaps), own = thinned(curve), colours[run]
        if len(extremes) > len(means):
            axes.plot(*extremes.T, color=own, linewidth=0.6, alpha=0.45)
        axes.plot(*means.T, color=own, linewidth=1.3, marker="o" if len(means) < 30 else "", markersize=3)
        if len(gaps):
            axes.plot(
                gaps[:, 0], np.ones(len(gaps)), "x", color=own, transform=axes.get_xaxis_transform(), clip_on=False
            )
        if ringed:
            axes.plot(*means[means[:, 0] == ringed[run]].T, "o", color=own, markersize=9, fillstyle="none")
    axes.locator_params(axis="x", nbins=4, integer=True, min_n_ticks=1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return data_url(svg.getvalue(), "image/svg+xml")
