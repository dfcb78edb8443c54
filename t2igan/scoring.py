"""`evaluate`, for the command, the Python API and the server."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic
from upath import UPath

from t2igan.cluster.errors import RunError
from t2igan.cluster.evaluation import request as requests
from t2igan.cluster.evaluation.collector import Collector, in_this_process
from t2igan.cluster.evaluation.exhibits import ImageFolder, nearest_sheet
from t2igan.cluster.evaluation.record import Score, record
from t2igan.cluster.evaluation.request import Request
from t2igan.cluster.monitor.display import Display
from t2igan.cluster.ray import connection
from t2igan.cluster.run.config.evaluation import EvalConfig
from t2igan.cluster.run.directory import Run, find_snapshot
from t2igan.gan.files import pictures
from t2igan.gan.plugins import load as load_plugins
from t2igan.gan.scores.statistics import Statistics, statistics_file
from t2igan.shards import storage
from t2igan.shards.dataset import Dataset

File = str | Path | None


@dataclass(frozen=True)
class Origin:
    """What the run that holds a snapshot lends to its scoring, if one does."""

    run: Run | None

    @classmethod
    def of(cls, snapshot: UPath) -> "Origin":
        run = Run(snapshot.parent.parent)
        return cls(run if run.exists() else None)

    def config(self, **changes: Any) -> EvalConfig:
        """A change to None is no change."""
        fields = (self.run.config().eval if self.run else EvalConfig()).model_dump()
        if changes.get("extractor") not in (None, fields["extractor"]):
            fields["weights"] = ""
        try:
            return EvalConfig(**fields | {key: value for key, value in changes.items() if value is not None})
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            raise RunError(f"{problem['loc'][0]}: {problem['msg'].removeprefix('Value error, ')}") from None

    @property
    def cache_gb(self) -> float:
        """Without a run's limit to go by, nothing is evicted that some run may need."""
        return self.run.config().data.cache_gb if self.run else 0

    def dataset(self, data: storage.Location | None) -> Dataset:
        if data:
            return Dataset(data, self.cache_gb)
        if not self.run:
            raise RunError("A snapshot outside its run does not say where its data is. Give the shards with --data.")
        return self.run.dataset()


def evaluate(
    model: storage.Location | None = None,
    *,
    data: storage.Location | None = None,
    images: File = None,
    reference: File = None,
    extractor: str | None = None,
    weights: File = None,
    measures: Sequence[str] | None = None,
    samples: int | None = None,
    split: str = "test",
    resolution: int | None = None,
    seed: int = 0,
    protocol: str | None = None,
    save_images: File = None,
    save_nearest: File = None,
    save_statistics: File = None,
    batch_size: int | None = None,
    address: str | None = None,
    replicas: int = 1,
    plugins: Sequence[str | Path] = (),
) -> Score:
    """Scores a run or snapshot against shards, or a folder of `images` against a `reference`.

    The arguments are the options of `t2igan evaluate`.
    """
    if bool(model) == bool(images) or (images and not reference):
        raise RunError("Give a run or a snapshot, or else both --images and --reference.")
    if images and (data or samples or resolution or protocol or save_images or save_nearest):
        raise RunError(
            "--images scores a whole folder as it is, so it takes none of --data, --samples, --resolution, --protocol, "
            "--save-images and --save-nearest."
        )
    if protocol and samples:
        raise RunError("A protocol decides the number of samples. Leave out --samples.")
    load_plugins(plugins)
    snapshot = find_snapshot(model) if model else None
    origin = Origin.of(snapshot) if snapshot else Origin(None)
    if measures is None:
        measures = () if reference else origin.config().measures
    config = origin.config(
        extractor=extractor or ("torchvision" if protocol else None),
        weights=str(_absolute(weights)) if weights else None,
        measures=[*([measures] if isinstance(measures, str) else measures), *["copies"] * bool(save_nearest)],
        samples=samples,
        replicas=replicas,
    )
    if snapshot:
        request = requests.of_snapshot(
            snapshot,
            origin.dataset(data),
            config,
            split=split,
            resolution=resolution,
            seed=seed,
            statistics=_absolute(reference) if reference else None,
            protocol=protocol,
            cache_gb=origin.cache_gb,
        )
    else:
        request = requests.of_folder(_absolute(images), _absolute(reference), config)
    if save_statistics and isinstance(request.real, Statistics):
        raise RunError("--save-statistics needs real images, and --reference has only their statistics.")
    folder = ImageFolder(_absolute(save_images)) if save_images else None

    display = Display()
    with contextlib.ExitStack() as stack:
        extract = in_this_process(batch_size)
        if address := connection.chosen_address(address):
            from t2igan.cluster.ray.scoring import pool_on_cluster

            stack.enter_context(display.logging_to(storage.cache_folder("logs") / "evaluate.log"))
            extract = stack.enter_context(pool_on_cluster(address, config))
        collector = Collector(extract, stack.enter_context(display.progress()))
        return _score_and_save(request, collector, folder, save_nearest, save_statistics)


def _score_and_save(
    request: Request, collector: Collector, folder: ImageFolder | None, nearest: File, statistics: File
) -> Score:
    evidence = collector.evidence(request, functools.partial(folder.keep, "generated") if folder else None)
    if folder:
        if not isinstance(request.real, Statistics):
            collector.features(request.real, [], "real", keep=functools.partial(folder.keep, "real"))
        folder.finish()
    if nearest:
        sheet = nearest_sheet(request, evidence["copies"], collector)
        storage.write_atomically(storage.locate(nearest), pictures.png(sheet))
    if statistics:
        content = statistics_file(evidence["fid"].real["inception"], request.extractor)
        storage.write_atomically(storage.locate(statistics), content)
    return record(request, evidence)


def _absolute(file: File) -> Path:
    return Path(file or "").expanduser().absolute()
