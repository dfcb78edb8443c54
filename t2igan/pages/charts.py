"""Line charts, as SVG pictures."""

import io
from collections.abc import Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from t2igan.pages import data_url

MAX_POINTS = 400

Curve = Sequence[tuple[int, float | None]]  # Steps and values.


def colour(run: int) -> str:
    return matplotlib.colors.to_hex(f"C{run}")


def line_chart(curves: dict[int, Curve]) -> str:
    """`curves` are by the run's number, which decides the colour."""
    figure = Figure(figsize=(3.8, 2.2))
    figure.subplots_adjust(0.17, 0.2, 0.95, 0.92)
    axes = figure.add_subplot(xlabel="step")
    for run, curve in curves.items():
        points = np.array(curve, dtype=float)  # None becomes NaN, and a gap in the line.
        if len(points) > MAX_POINTS:
            points = np.stack([part.mean(axis=0) for part in np.array_split(points, MAX_POINTS)])
        axes.plot(*points.T, color=colour(run), linewidth=1.3, marker="o" if len(points) < 30 else "", markersize=3)
    axes.locator_params(axis="x", nbins=4, integer=True, min_n_ticks=1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None, "Creator": None})
    return data_url(svg.getvalue(), "image/svg+xml")
