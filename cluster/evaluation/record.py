"""From features to a score, with the record of how it was made."""

from typing import Any

import numpy as np

from t2igan.cluster.errors import RunError
from t2igan.cluster.evaluation.request import Request
from t2igan.gan.scores.measure import Evidence
from t2igan.gan.scores.registry import titles

MIN_MEANINGFUL_SAMPLES = 2048  # Below the features' width, their covariance is singular.


class Score(dict[str, Any]):
    """A line of scores.jsonl: each measure's values, and the conditions under which they hold."""

    @property
    def fid(self) -> float:
        return self["fid"]

    @property
    def inception_score(self) -> float:
        return self["is"]

    @property
    def samples(self) -> int:
        return self["samples"]

    @property
    def step(self) -> int | None:
        """A folder of images has none."""
        return self.get("step")

    def __str__(self) -> str:
        lines = []
        for key, title in titles().items():
            if key in self:
                deviation = f" ± {self[f'{key}_std']:.3g}" if f"{key}_std" in self else ""
                note = self.get("warning" if key == "fid" else f"{key}_encoder")
                lines.append(f"{title:<19} {self[key]:.4g}{deviation}" + (f"  ({note})" if note else ""))
        shown = "step", "protocol", "extractor", "samples", "real_samples", "reference", "split", "resolution", "seed"
        facts = ", ".join(f"{key.replace('_', ' ')} {self[key]}" for key in shown if self.get(key) is not None)
        return "\n".join([*lines, f"{facts}, weights {self['extractor_sha256'][:12]}"])


def record(request: Request, evidence: dict[str, Evidence]) -> Score:
    score = Score(request.facts)
    for name, measure in request.measures.items():
        for key, given in measure.compute(evidence[name]).items():
            value = np.asarray(given).item()  # JSON takes none of NumPy's numbers.
            if key in score:
                raise RunError(f"The measure {name} gives {key}, which a score already has. Choose another key.")
            if isinstance(value, float) and not np.isfinite(value):
                raise RunError(f"The measure {name} gave {value} for {key}.")
            score[key] = value
    if (fewest := min(score["samples"], score["real_samples"] or score["samples"])) < MIN_MEANINGFUL_SAMPLES:
        score["warning"] = f"too few samples for a meaningful FID: {fewest}, under {MIN_MEANINGFUL_SAMPLES}"
    return score
