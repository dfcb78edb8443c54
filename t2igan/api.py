"""The commands as Python functions. Each takes its command's options, and a mistake raises an exception."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upath import UPath

from t2igan import checking, training
from t2igan.cluster.check.report import Report
from t2igan.cluster.evaluation.record import Score
from t2igan.cluster.monitor.display import Display
from t2igan.cluster.run.directory import Run, find_snapshot
from t2igan.gan.plugins import load as load_plugins
from t2igan.grids.plan import plan as plan_grid
from t2igan.grids.runner import run_grid
from t2igan.seeds import Variant, variants_of
from t2igan.settings import as_typed
from t2igan.shards.storage import Location

if TYPE_CHECKING:
    from t2igan.model import Model

# {"train.steps": 100}, {"train": {"steps": 100}}, or as on the command line: ["train.steps=100"].
Settings = Mapping[str, Any] | Sequence[str]
Plugins = Sequence[str | Path]


@dataclass(frozen=True)
class Trained:
    """A finished run."""

    path: UPath
    step: int
    best_snapshot: UPath
    best_score: Score | None  # Its "test" is that snapshot's score on the test split.
    scores: list[Score]

    @classmethod
    def of(cls, run: Run) -> "Trained":
        best, scores = run.best_score(), list(map(Score, run.good_scores()))
        return cls(run.root, run.done().step, run.best_snapshot(), Score(best) if best else None, scores)

    def metrics(self) -> list[dict[str, Any]]:
        """The lines of metrics.jsonl."""
        return Run(self.path).metrics.read()

    def load(self) -> "Model":
        return load(self.best_snapshot)

    def __str__(self) -> str:
        """Its path, so that it can be given wherever a run is asked for."""
        return str(self.path)

    __fspath__ = __str__


def load(location: Location, plugins: Iterable[str | Path] = (), precision: str = "fp32") -> "Model":
    """The model in a snapshot, or in a run's best snapshot. `plugins` are the files that its code is in, if any."""
    load_plugins(plugins)
    snapshot = find_snapshot(location)
    from t2igan.model import Model  # Imports torch, so only once the path is known to be good.

    return Model(snapshot, precision)


def train(
    config: str | Path,
    data: Location,
    out: Location,
    *,
    set: Settings = (),
    origin: Location | None = None,
    init: Location | None = None,
    plugins: Plugins = (),
    address: str | None = None,
) -> Trained:
    """Trains a preset or a TOML file, or goes on with `out`. After an interrupt it saves, and raises `Stopped`."""
    launch = training.plan(str(config), data, out, _assignments(set), _text(origin), _text(init), plugins)
    return Trained.of(training.train(launch, address))


def resume(
    run: Location,
    *,
    set: Settings = (),
    data: Location | None = None,
    plugins: Plugins = (),
    address: str | None = None,
) -> Trained:
    """Goes on with a run, with the settings, data and plug-ins that it has."""
    return Trained.of(training.train(training.plan_resume(run, _assignments(set), data, plugins), address))


def check(
    config: str | Path,
    data: Location,
    out: Location | None = None,
    *,
    set: Settings = (),
    origin: Location | None = None,
    init: Location | None = None,
    plugins: Plugins = (),
    address: str | None = None,
    seconds: float = 10.0,
) -> Report:
    """What `train` would cost. What would stop it is in the report's `problems`, and is not raised."""
    return checking.check(
        str(config), data, out, _assignments(set), _text(origin), _text(init), plugins, address, seconds
    )


def grid(
    *configs: str | Path,
    data: Location,
    out: Location,
    vary: Mapping[str, Iterable[Any]] | Sequence[str] = (),
    seeds: int = 1,
    set: Settings = (),
    init: Location | None = None,
    plugins: Plugins = (),
    address: str | None = None,
    parallel: int | None = None,
) -> list[Variant]:
    """Trains every combination, and returns the runs grouped by all but their seed."""
    if isinstance(vary, Mapping):
        vary = [f"{key}={','.join(map(as_typed, values))}" for key, values in vary.items()]
    sources = list(map(str, configs))
    plan = plan_grid(sources, data, out, _assignments(vary), seeds, _assignments(set), _text(init), plugins)
    run_grid(plan, address, parallel, Display())
    return variants_of([cell.launch.run for cell in plan.cells])


def _assignments(settings: Settings, table: str = "") -> list[str]:
    if not isinstance(settings, Mapping):
        return [settings] if isinstance(settings, str) else list(settings)
    found = []
    for key, value in settings.items():
        is_table = isinstance(value, Mapping) and not table and "." not in key
        found += _assignments(value, f"{key}.") if is_table else [f"{table}{key}={as_typed(value)}"]
    return found


def _text(location: Location | None) -> str | None:
    return None if location is None else str(location)
