"""The run directory. Only this file knows its layout."""

import contextlib
import json
import os
import re
import sys
import tomllib
from collections.abc import Callable
from typing import Literal

import tomli_w
from upath import UPath

from t2igan.cluster.errors import RunError
from t2igan.cluster.run import hub, ranking
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.config.length import Done
from t2igan.cluster.run.journal import Journal, Line, has
from t2igan.cluster.run.series import Series, write_files
from t2igan.gan import plugins
from t2igan.gan.files import bundle
from t2igan.shards import remote, storage
from t2igan.shards.dataset import Dataset
from t2igan.shards.errors import DataError

PhaseName = Literal["encoder", "gan"]
Note = Literal["run", "state", "progress", "best", "shared-gpu"]
CONFIG = "config.toml"
SPARE = ".spare"  # Second copies of run.json and config.toml, which nothing else could rebuild.


def _is_score(line: Line) -> bool:
    measured = has(line, fid=int | float, samples=int) and "is" in line
    return has(line, step=int, extractor=str) and (measured or "failed" in line)


_IS_WHOLE: dict[Note, Callable[[Line], bool]] = {
    "run": lambda fields: has(fields, data=str, fingerprint=str),
    "state": lambda fields: has(fields, status=str, detail=str, restarts=int, time=int | float),
    "progress": lambda fields: has(fields, phase=str, step=int, batch_size=int, time=int | float),
    "best": _is_score,
    "shared-gpu": lambda fields: has(fields, node=str, gpu=str),
}


class Run:
    def __init__(self, location: storage.Location) -> None:
        self._is_held = False
        self._lay_out(storage.locate(location))

    def _lay_out(self, folder: UPath) -> None:
        self._folder = folder
        self.metrics = Journal(folder / "metrics.jsonl", lambda line: has(line, phase=str, step=int))
        self.scores = Journal(folder / "scores.jsonl", _is_score, is_small=True)
        self.snapshots = Series(folder / "snapshots", "snapshot")
        self.encoders = Series(folder / "encoder", "encoder")
        self.warm_start = Series(folder / "init", "checkpoint")
        self.checkpoints: dict[PhaseName, Series] = {
            "encoder": Series(folder / "encoder" / "checkpoints", "checkpoint"),
            "gan": Series(folder / "checkpoints", "checkpoint"),
        }
        self.plugins = folder / "plugins"
        self.events = folder / "tensorboard"
        self.log = folder / "logs" / "ray.log"
        self.lock = folder / ".lock"
        self.stop_request = folder / ".stop"

    def __reduce__(self) -> tuple[type["Run"], tuple[str]]:
        return Run, (str(self.root),)

    @classmethod
    def existing(cls, location: storage.Location) -> "Run":
        run = cls(location)
        if not run.exists():
            raise RunError(f"{run.root} is not a run directory. Give the folder that `t2igan train --out` wrote.")
        return run

    def hold(self) -> None:
        """For a process that trains the run: from now on it follows a renamed folder, and waits for absent storage."""
        os.environ.setdefault(remote.PATIENCE, str(remote.TRAINING_SECONDS))
        if storage.is_local(self._folder) and sys.platform == "linux" and not self._is_held:
            # Never closed: a thread that still has the path would reach whichever folder got the number next.
            self._lay_out(UPath(f"/proc/self/fd/{os.open(self._folder.path, os.O_DIRECTORY)}"))
        self._is_held = True

    @property
    def root(self) -> UPath:
        """Where the run is now."""
        return storage.locate(self._folder)

    @property
    def name(self) -> str:
        return self.root.name

    @property
    def key(self) -> str:
        """Tells it from every other run, even from a copy of it."""
        return storage.sha256(os.fsencode(str(self.root)))[:12]

    def exists(self) -> bool:
        if self.identity():
            return any((self._folder / place).exists() for place in (CONFIG, f"{SPARE}/{CONFIG}"))
        # run.json may be damaged. A config alone could be the user's copy of one.
        return self._config_at(CONFIG) is not None and any(series.steps() for series in self.checkpoints.values())

    def is_claimed(self) -> bool:
        """Whether the folder is ours. Other tools write a run.json too."""
        return self.identity() is not None or self.exists()

    def done(self, phase: PhaseName = "gan") -> Done:
        """As of the phase's last checkpoint."""
        series = self.checkpoints[phase]
        return Done() if (step := series.latest()) is None else Done.of(bundle.read_fields(series[step], "checkpoint"))

    def is_trained(self) -> bool:
        return self.config().train.is_reached(done := self.done()) and done.step in self.snapshots.steps()

    def config(self) -> RunConfig:
        for place in CONFIG, f"{SPARE}/{CONFIG}":
            if config := self._config_at(place):
                return config
        raise RunError(f"{self.root / CONFIG} is damaged, or from a newer t2igan. Restore it, or upgrade.")

    def write_config(self, config: RunConfig) -> None:
        for place in f"{SPARE}/{CONFIG}", CONFIG:
            storage.write_atomically(self._folder / place, tomli_w.dumps(config.model_dump()).encode())

    def write_plugins(self, sources: dict[str, str]) -> None:
        write_files(self.plugins, {name: text.encode() for name, text in sources.items()})

    def read_plugins(self) -> dict[str, str]:
        files = self.plugins.iterdir() if self.plugins.is_dir() else ()
        return {file.name: storage.read(file).decode() for file in files if file.is_file() and file.name[0] != "."}

    def identity(self) -> Line | None:
        """What run.json says: the run's id, its data, and what it was started from."""
        return self.read("run") or self._note_at(f"{SPARE}/run.json", "run")

    def read(self, note: Note) -> Line | None:
        """None if it is missing or damaged."""
        return self._note_at(f"{note}.json", note)

    def write(self, note: Note, fields: Line) -> None:
        for place in [f"{SPARE}/run.json"] * (note == "run") + [f"{note}.json"]:
            storage.write_atomically(self._folder / place, json.dumps(fields, indent=1).encode())

    def damaged_files(self) -> list[str]:
        """Of the small ones that describe the run."""
        whole = {
            "run.json": self.read("run"),
            CONFIG: self._config_at(CONFIG),
            "best.json": self.read("best") or self._content("best.json") is None,
            "scores.jsonl": all(line for line, _ in self.scores.following()),
        }
        return [name for name, is_whole in whole.items() if not is_whole]

    @property
    def data(self) -> str:
        return self._required_identity()["data"]

    def dataset(self) -> Dataset:
        dataset = Dataset(self.data, self.config().data.cache_gb)
        if dataset.manifest.fingerprint != self._required_identity()["fingerprint"]:
            raise DataError(f"{dataset.root} no longer holds the data that {self.root} was trained on.")
        return dataset

    def sample_grid(self, step: int) -> UPath:
        return self._folder / "samples" / f"step-{step:08d}.png"

    def sample_grids(self) -> dict[int, UPath]:
        folder = self.root / "samples"
        names = [child.name for child in folder.iterdir()] if folder.is_dir() else []
        found = (re.fullmatch(r"step-(\d+)\.png", name) for name in sorted(names))
        return {int(match[1]): folder / match[0] for match in found if match}

    def good_scores(self) -> list[Line]:
        return [score for score in self.scores if "failed" not in score]

    def best_score(self) -> Line | None:
        """From the scores themselves. best.json only repeats this, for other programs."""
        return ranking.best_score(self.scores, self.snapshots.steps())

    def best_snapshot(self) -> UPath:
        """The one with the best score, or the latest if none is scored."""
        if not (steps := self.snapshots.steps()):
            raise RunError(f"{self.root} has no snapshot yet. `t2igan status` shows how far it is.")
        return self.best_among(steps, ranking.best_score(self.scores, steps))

    def best_among(self, steps: list[int], best: Line | None) -> UPath:
        return self.snapshots[best["step"] if best else steps[-1]]

    def kept_snapshots(self, steps: list[int]) -> set[int]:
        """Those that the trainer leaves. While scoring is on that is all, and the scorer prunes what it has seen."""
        if (config := self.config()).eval.every:
            return set(steps)
        best = {score["step"] for score in ranking.best_scores(self.scores, steps)}
        return {*steps[-config.checkpoint.keep_snapshots :], *best}

    def _required_identity(self) -> Line:
        if identity := self.identity():
            return identity
        raise RunError(f"{self.root / 'run.json'} is damaged, so the run's data is not known. Give it with --data.")

    def _content(self, place: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return self._folder.fs.cat_file((self._folder / place).path)
        return None

    def _note_at(self, place: str, note: Note) -> Line | None:
        try:
            fields = json.loads(self._content(place) or b"")
        except ValueError:
            return None
        return fields if isinstance(fields, dict) and _IS_WHOLE[note](fields) else None

    def _config_at(self, place: str) -> RunConfig | None:
        content = self._content(place) or b""
        spare = self._content(f"{SPARE}/{CONFIG}") or b""
        with contextlib.suppress(ValueError):
            tables = tomllib.loads(content.decode("utf-8-sig"))
            # A file that was cut short may still be valid, and defaults would fill the gap.
            if "eval" in tables and not (spare.startswith(content) and spare[len(content) :].strip()):
                return RunConfig.model_validate(tables, context=plugins.STORED)
        return None


def find_snapshot(location: storage.Location) -> UPath:
    """`location` is a snapshot, or a run whose best snapshot is meant. Either may be on the Hub."""
    if str(location).startswith(hub.PREFIX):
        return hub.fetch_snapshot(str(location), find_snapshot)
    run = Run(location)
    if (run.root / "snapshot.json").exists() or (run.root / bundle.TENSORS).exists():
        return run.root
    if not run.exists():
        raise RunError(f"{run.root} is neither a run nor a snapshot. Give a folder that `t2igan train` wrote.")
    return run.best_snapshot()
