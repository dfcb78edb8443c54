"""The run directory. Only this file knows its layout."""

import contextlib
import json
import re
import tomllib
from typing import Any, Literal

import tomli_w
from upath import UPath

from t2igan.cluster.errors import RunError
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.journal import Journal, Line
from t2igan.gan.files import bundle
from t2igan.shards import storage
from t2igan.shards.dataset import Dataset
from t2igan.shards.errors import DataError

PhaseName = Literal["encoder", "gan"]
Note = Literal["run", "state", "progress", "best"]


class Series:
    """Numbered folders of one kind, `step-NNNNNNNN`. Each appears whole or not at all."""

    def __init__(self, root: UPath, kind: bundle.Kind) -> None:
        self.root, self.kind = root, kind

    def __getitem__(self, step: int) -> UPath:
        return self.root / f"step-{step:08d}"

    def steps(self) -> list[int]:
        # An object store cannot rename a folder, so there the JSON, written last, is what makes one appear.
        pattern = "step-*" if storage.is_local(self.root) else f"step-*/{self.kind}.json"
        found = (re.search(r"/step-(\d+)(/\w+\.json)?$", path.path) for path in self.root.glob(pattern))
        return sorted(int(match[1]) for match in found if match)

    def latest(self) -> int | None:
        return max(self.steps(), default=None)

    def publish(self, step: int, files: dict[str, bytes]) -> None:
        if not storage.is_local(self.root):
            write_files(self[step], files)
            return
        draft = self.root / ".draft"
        storage.remove_tree(draft)  # A killed writer may have left one.
        try:
            write_files(draft, files)
            storage.remove_tree(self[step])
            draft.rename(self[step])
        finally:
            storage.remove_tree(draft)

    def remove(self, step: int) -> None:
        if storage.is_local(self.root):
            storage.remove_tree(self.root / ".removed")
            storage.remove_tree(self[step].rename(self.root / ".removed"))
        else:
            (self[step] / f"{self.kind}.json").unlink(missing_ok=True)
            storage.remove_tree(self[step])

    def set_aside(self, step: int) -> None:
        files = {file.name: file.read_bytes() for file in self[step].iterdir()}
        write_files(self.root / f"damaged-{step:08d}", files)
        self.remove(step)


def write_files(folder: UPath, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        storage.write_atomically(folder / name, content)


class Run:
    def __init__(self, location: storage.Location) -> None:
        self.root = root = storage.locate(location)
        self.name = root.name
        self.metrics = Journal(root / "metrics.jsonl")
        self.scores = Journal(root / "scores.jsonl")
        self.snapshots = Series(root / "snapshots", "snapshot")
        self.encoders = Series(root / "encoder", "encoder")
        self.checkpoints: dict[PhaseName, Series] = {
            "encoder": Series(root / "encoder" / "checkpoints", "checkpoint"),
            "gan": Series(root / "checkpoints", "checkpoint"),
        }
        self.log = root / "logs" / "ray.log"
        self.lock = root / ".lock"
        self.stop_request = root / ".stop"
        self._config = root / "config.toml"

    @classmethod
    def existing(cls, location: storage.Location) -> "Run":
        run = cls(location)
        if not run.exists():
            raise RunError(f"{run.root} is not a run directory. Give the folder that `t2igan train --out` wrote.")
        return run

    def exists(self) -> bool:
        return self.is_claimed() and self._config.exists()

    def is_claimed(self) -> bool:
        """Whether the folder is ours. Other tools write a run.json too."""
        return "fingerprint" in (self.read("run") or {})

    def is_trained(self, steps: int) -> bool:
        return self.checkpoints["gan"].latest() == steps and steps in self.snapshots.steps()

    def config(self) -> RunConfig:
        try:
            return RunConfig.model_validate(tomllib.loads(self._config.read_text(encoding="utf-8")))
        except ValueError:
            raise RunError(f"{self._config} is damaged, or from a newer t2igan. Restore it, or upgrade.") from None

    def write_config(self, config: RunConfig) -> None:
        storage.write_atomically(self._config, tomli_w.dumps(config.model_dump()).encode())

    def read(self, note: Note) -> dict[str, Any] | None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, ValueError):
            path = self.root / f"{note}.json"
            return json.loads(path.fs.cat_file(path.path))
        return None

    def write(self, note: Note, fields: dict[str, Any]) -> None:
        storage.write_atomically(self.root / f"{note}.json", json.dumps(fields, indent=1).encode())

    @property
    def data(self) -> str:
        return (self.read("run") or {})["data"]

    def dataset(self) -> Dataset:
        dataset = Dataset(self.data, self.config().data.cache_gb)
        if dataset.manifest.fingerprint != (self.read("run") or {})["fingerprint"]:
            raise DataError(f"{dataset.root} no longer holds the data that {self.root} was trained on.")
        return dataset

    def sample_grid(self, step: int) -> UPath:
        return self.root / "samples" / f"step-{step:08d}.png"

    def sample_grids(self) -> dict[int, UPath]:
        return {
            int(path.stem.removeprefix("step-")): path for path in sorted((self.root / "samples").glob("step-*.png"))
        }

    def best_snapshot(self) -> UPath:
        """The one with the lowest FID, or the latest if none is scored."""
        if not (steps := self.snapshots.steps()):
            raise RunError(f"{self.root} has no snapshot yet. `t2igan status` shows how far it is.")
        return self.best_among(steps, self.read("best"))

    def best_among(self, steps: list[int], best: Line | None) -> UPath:
        return self.snapshots[best["step"] if best and best["step"] in steps else steps[-1]]

    def good_scores(self) -> list[Line]:
        return [score for score in self.scores.read() if "failed" not in score]


def find_snapshot(location: storage.Location) -> UPath:
    """`location` is a snapshot, or a run whose best snapshot is meant."""
    run = Run(location)
    if (run.root / "snapshot.json").exists() or (run.root / bundle.TENSORS).exists():
        return run.root
    if not run.exists():
        raise RunError(f"{run.root} is neither a run nor a snapshot. Give a folder that `t2igan train` wrote.")
    return run.best_snapshot()
