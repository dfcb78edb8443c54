"""The HTML report of one run or several."""

import contextlib
import io
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from t2igan import seeds
from t2igan.cluster.errors import RunError
from t2igan.cluster.monitor.overview import runs_in
from t2igan.cluster.monitor.status import Status, read_status
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.journal import Line
from t2igan.cluster.run.ranking import protocol
from t2igan.gan.files import pictures
from t2igan.gan.scores.registry import titles
from t2igan.pages import charts, curves, write_page
from t2igan.pages.published import published_beside
from t2igan.shards import storage
from t2igan.shards.dataset import Dataset
from t2igan.shards.errors import DataError
from t2igan.shards.stream import fixed_batch

MAX_RUNS, COMPARED_CAPTIONS, TIMELINE_GRIDS = 200, 12, 6
MAX_PICTURED = 10  # Runs.


@dataclass
class Entry:
    """What the page shows of one run."""

    run: Run
    name: str
    colour: str
    status: Status
    dataset: Dataset | None
    timeline: dict[int, Image.Image] | None  # None for a run that is not pictured.
    step: int | None = None  # Of the snapshot that the pictures below come from.
    generated: list[Image.Image] = field(default_factory=list)
    mosaic: Image.Image | None = None

    @property
    def best_step(self) -> int | None:
        """Of the snapshot that the run stands for, which is the latest if none is scored."""
        return self.status.best_score["step"] if self.status.best_score else self.run.snapshots.latest()

    @property
    def score(self) -> Line:
        """The best snapshot's: on the test split, or until it has one there, on the split that chose it."""
        best = self.status.best_score or {}
        return best.get("test", best)

    @property
    def published(self) -> str | None:
        return published_beside(self.score, self.dataset.manifest) if self.dataset else None


@dataclass
class Comparison:
    """Real images beside those of all the runs on one data set."""

    dataset: Dataset
    entries: list[Entry]
    captions: list[str]
    real: list[Image.Image]


def write_report(locations: Sequence[str], out: Path, mosaic_side: int) -> Path:
    """Runs that differ only in their seed share a colour, and the first of them is pictured."""
    found = [
        run for location in locations for run in list(runs_in(storage.locate(location))) or [Run.existing(location)]
    ]
    if not 1 <= len(found) <= MAX_RUNS:
        raise RunError(f"Give 1 to {MAX_RUNS} run directories, or folders that hold them.")
    variants = seeds.variants_of([Run.existing(run.root) for run in found])
    runs = [run for variant in variants for run in variant.runs]
    name = "name" if len({run.name for run in runs}) == len(runs) else "root"
    entries = [
        _entry(run, str(getattr(run, name)), number, is_pictured=number < MAX_PICTURED and run is variant.runs[0])
        for number, variant in enumerate(variants)
        for run in variant.runs
    ]
    by_data = defaultdict(list)
    for entry in (pictured := [entry for entry in entries if entry.timeline is not None]):
        if entry.dataset and entry.run.snapshots.steps():
            by_data[entry.dataset.manifest.fingerprint].append(entry)
    plotted = [score for run in runs for score in run.good_scores()]
    tabled = [entry.score for entry in entries if entry.score]
    return write_page(
        out,
        "report",
        entries=entries,
        pictured=pictured,
        seeds=seeds.rows(variants) if len(variants) < len(runs) else [],
        seeds_rule=seeds.RULE,
        titles={key: title for key, title in titles().items() if any(key in entry.score for entry in entries)},
        mixed_protocols=any(len(set(map(protocol, scores))) > 1 for scores in (plotted, tabled)),
        differences=_differing_settings(runs),
        sections=curves.sections(runs, [entry.colour for entry in entries], [entry.best_step for entry in entries]),
        comparisons=[_compare(group, mosaic_side) for group in by_data.values()],
    )


def _entry(run: Run, name: str, number: int, is_pictured: bool) -> Entry:
    status, dataset = read_status(run), None
    with contextlib.suppress(DataError):  # The page says so, and shows the rest.
        dataset = run.dataset()
    if not is_pictured:
        return Entry(run, name, charts.colour(number), status, dataset, None)
    grids = run.sample_grids()
    steps = [list(grids)[place] for place in _spread(len(grids), TIMELINE_GRIDS)]
    timeline: dict[int, Any] = {step: Image.open(io.BytesIO(grids[step].read_bytes())) for step in steps}
    return Entry(run, name, charts.colour(number), status, dataset, timeline)


def _spread(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def _differing_settings(runs: list[Run]) -> dict[str, list[Any]]:
    configs = [run.config().by_key() for run in runs]
    keys = dict.fromkeys(key for config in configs for key in config)
    values = {key: [config.get(key, "") for config in configs] for key in keys}
    return {key: row for key, row in values.items() if any(value != row[0] for value in row)}


def _compare(entries: list[Entry], mosaic_side: int) -> Comparison:
    from t2igan.gan.snapshot import Snapshot
    from t2igan.pages.mosaic import mosaic

    dataset = entries[0].run.dataset()
    numbers = range(min(COMPARED_CAPTIONS, dataset.manifest.splits["test"].images))
    batch = fixed_batch(dataset, "test", numbers, max(entry.run.config().model.resolution for entry in entries))
    for entry in entries:
        snapshot = Snapshot.load(entry.run.best_snapshot())
        pixels = snapshot.generate(batch.captions, numbers, vectors=batch.vectors)[snapshot.config.resolution]
        entry.step, entry.generated = snapshot.step, pictures.to_pictures(pixels)
        entry.mosaic = mosaic(snapshot, dataset, mosaic_side) if mosaic_side > 1 else None
    return Comparison(dataset, entries, batch.captions, [Image.fromarray(image) for image in batch.images])
