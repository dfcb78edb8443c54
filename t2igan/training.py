"""What `train` and `resume` do, for the command line and for Python."""

import os
from collections.abc import Sequence
from pathlib import Path

from t2igan import recipe
from t2igan.cluster.monitor.display import Display
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.launch import Launch
from t2igan.cluster.run.warm_start import origin_of
from t2igan.gan import plugins as plugin_files
from t2igan.shards import storage
from t2igan.shards.dataset import Dataset


def plan(
    source: str,
    data: storage.Location,
    out: storage.Location,
    assignments: Sequence[str] = (),
    origin: str | None = None,
    init: str | None = None,
    plugins: Sequence[str | Path] = (),
) -> Launch:
    """`source` is a preset or a TOML file. Nothing is written yet."""
    run, start = Run(out), origin_of(origin, init)
    _load_plugins(run, plugins)
    now = recipe.Recipe.read(source, [*assignments, *_launchers_settings()])
    config, given = recipe.continued(run, now) if run.exists() else (now.config(), now)
    dataset = Dataset(data, config.data.cache_gb)
    return Launch(run, config, dataset, start, {"recipe": given.model_dump()}, recipe.what_is_kept(config, now))


def plan_resume(
    location: storage.Location,
    assignments: Sequence[str] = (),
    data: storage.Location | None = None,
    plugins: Sequence[str | Path] = (),
) -> Launch:
    run = Run.existing(location)
    _load_plugins(run, plugins)
    config, given = recipe.resumed(run, [*assignments, *_launchers_settings()])
    return Launch(run, config, Dataset(data or run.data, config.data.cache_gb), source={"recipe": given.model_dump()})


def train(launch: Launch, address: str | None = None, display: Display | None = None) -> Run:
    """Returns when the run is trained and scored, and raises `Stopped` if it was stopped before."""
    display = display or Display()
    if is_under_torchrun():
        from t2igan.cluster.trainer.standalone import train_under_launcher

        train_under_launcher(launch, display)
    else:
        from t2igan.cluster.ray import connection, driver

        driver.train(launch, connection.chosen_address(address), display)
        display.say(f"Done. `t2igan generate` will use {launch.run.best_snapshot()}")
    return launch.run


def _load_plugins(run: Run, files: Sequence[str | Path]) -> None:
    """Those given, and the run's own copies of the others."""
    plugin_files.load(files)
    if run.exists():
        given = {Path(file).name for file in files} | plugin_files.inherited().keys()
        plugin_files.load_sources({name: text for name, text in run.read_plugins().items() if name not in given})


def is_under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def _launchers_settings() -> list[str]:
    return [f"train.workers={os.environ['WORLD_SIZE']}"] if is_under_torchrun() else []
