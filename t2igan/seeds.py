"""Runs that differ only in their seed, taken together: each measure's mean and spread, and what exceeds the spread."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len, set_cell_size

from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.journal import Line
from t2igan.cluster.run.ranking import protocol
from t2igan.gan.scores.registry import titles
from t2igan.settings import as_typed

# The seed, and what decides only how the work is spread, watched and stored.
_BESIDE_THE_POINT = (
    *("train.seed", "train.workers", "train.min_workers", "train.log_every", "train.stall_seconds"),
    *("train.max_restarts", "checkpoint.", "data.cache_gb", "eval.replicas", "eval.gpus", "eval.resource"),
)
RULE = (
    "Mean ± standard deviation over the seeds, of each finished run's best snapshot. * marks a difference from the "
    "first row that exceeds the spread: the two ranges do not overlap."
)


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None  # One seed has none.

    def differs_from(self, other: "Spread") -> bool:
        if self.deviation is None or other.deviation is None:
            return False
        return abs(self.mean - other.mean) > self.deviation + other.deviation

    def __str__(self) -> str:
        return f"{self.mean:.4g}" + ("" if self.deviation is None else f" ± {self.deviation:.2g}")


@dataclass(frozen=True)
class Variant:
    name: str  # The settings that set it apart.
    runs: list[Run]
    seeds: list[int]  # Those that the measures are over.
    measures: dict[str, Spread]  # By their keys in a score.
    protocol: tuple[object, ...] | None

    def is_comparable_to(self, other: "Variant") -> bool:
        return self.protocol == other.protocol

    def exceeds_spread(self, key: str, other: "Variant") -> bool:
        is_shared = self.is_comparable_to(other) and key in self.measures and key in other.measures
        return is_shared and self.measures[key].differs_from(other.measures[key])


def variants_of(runs: Sequence[Run]) -> list[Variant]:
    """In the order of their first runs."""
    settings = [_settings(run) for run in runs]
    keys = dict.fromkeys(key for own in settings for key in own)
    differing = [key for key in keys if any(own.get(key) != settings[0].get(key) for own in settings)]
    groups, seen = defaultdict(list), Counter[tuple[str, int]]()
    for run, own in zip(runs, settings, strict=True):
        name = ", ".join(f"{key}={as_typed(own[key])}" for key in differing if key in own) or "the same"
        seen[twin := (name, run.config().train.seed)] += 1  # A repeated seed would shrink the spread.
        groups[name + f" ({seen[twin]})" * (seen[twin] > 1)].append(run)
    return [_variant(name, members) for name, members in groups.items()]


def rows(variants: Sequence[Variant]) -> list[list[str]]:
    """The heading, then one for each variant."""
    shown = {key: title for key, title in titles().items() if any(key in variant.measures for variant in variants)}
    table, first = [["settings", "seeds", *shown.values()]], variants[0]
    for variant in variants:
        count = str(len(variant.seeds)) + f" of {len(variant.runs)}" * (len(variant.seeds) < len(variant.runs))
        is_apart = bool(variant.seeds and first.seeds) and not variant.is_comparable_to(first)
        cells = [f"{variant.measures.get(key, '-')}{' *' * variant.exceeds_spread(key, first)}" for key in shown]
        table.append([variant.name + " (scored in another way)" * is_apart, count, *cells])
    return table


def as_text(variants: Sequence[Variant]) -> str:
    table = rows(variants)
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]
    return "\n".join([*("  ".join(map(set_cell_size, row, widths)).rstrip() for row in table), RULE])


def _settings(run: Run) -> dict[str, Any]:
    settings = {key: value for key, value in run.config().by_key().items() if not key.startswith(_BESIDE_THE_POINT)}
    return settings | {"data": (run.identity() or {}).get("fingerprint", "unknown")[:12]}


def _variant(name: str, runs: list[Run]) -> Variant:
    finished = [run for run in runs if (run.read("state") or {}).get("status") == "finished"]
    found = {run.config().train.seed: score for run in finished if (score := _reported_score(run))}
    if not found:
        return Variant(name, runs, [], {}, None)
    usual = statistics.mode(map(protocol, found.values()))
    scores = {seed: score for seed, score in found.items() if protocol(score) == usual}
    measures = {}
    for key in titles():
        if None not in (values := [score.get(key) for score in scores.values()]):
            numbers: list[Any] = values
            measures[key] = Spread(statistics.fmean(numbers), statistics.stdev(numbers) if len(numbers) > 1 else None)
    return Variant(name, runs, sorted(scores), measures, usual)


def _reported_score(run: Run) -> Line | None:
    """On the test split where there is one, since the best snapshot was chosen for its score on the other."""
    best = run.best_score()
    return best and best.get("test", best)
