"""The report's charts: which there are, and what they are called."""

import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from t2igan.cluster.monitor import metrics
from t2igan.cluster.run.directory import Run
from t2igan.gan.scores.registry import titles
from t2igan.pages import charts

SCORES = "Scores"
PHASES = {"gan": "Losses and throughput", "encoder": "Encoder pretraining"}
NETWORKS = {"g": "generator", "d": "discriminators"}  # How their terms' names begin.
ACRONYMS = {"clip", "damsm", "kl", "r1"}


def sections(
    runs: Sequence[Run], colours: Sequence[str], best_steps: Sequence[int | None]
) -> dict[str, dict[str, str]]:
    """Pictures by heading and title."""
    curves: dict[str, Any] = {heading: defaultdict(lambda: defaultdict(list)) for heading in (SCORES, *PHASES.values())}
    for number, run in enumerate(runs):
        for score in run.good_scores():
            for key, title in titles().items():
                if key in score:
                    named = f"{title} on the {score['split']} split ({score['extractor']})"
                    curves[SCORES][named][number].append((score["step"], score[key]))
        for line in run.metrics:
            for key, value in {"images_per_second": line.get("images_per_second"), **metrics.terms(line)}.items():
                curves[PHASES[line["phase"]]][title_of(key)][number].append((line["step"], value))
    return {
        heading: {
            title: charts.line_chart(by_run, colours, best_steps if heading == SCORES else ())
            for title, by_run in section.items()
        }
        for heading, section in curves.items()
        if section
    }


@functools.cache
def title_of(key: str) -> str:
    """For a key of metrics.jsonl. By rule, because a plug-in's model logs terms of its own."""
    match [word.upper() if word in ACRONYMS else word for word in key.split("_")]:
        case ["images", "per", "second"]:
            title = "images a second"
        case [*network, "gradient", "norm"]:
            title = f"{' '.join(network)}: gradient norm"
        case [*network, "loss"] if network:
            title = f"{' '.join(network)}: total loss"
        case [("real" | "fake") as images, "output"]:
            title = f"discriminators: output for {images} images"
        case [("g" | "d") as network, *term]:
            title = f"{NETWORKS[network]}: {' '.join(term)} term"
        case words:
            title = f"{' '.join(words)} term"
    return title[:1].upper() + title[1:]
