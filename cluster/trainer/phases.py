"""The two phases of a run: what each trains, and what it publishes."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from t2igan.cluster.batches import model_batch
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.directory import PhaseName, Run
from t2igan.cluster.trainer.ranks import Ranks
from t2igan.cluster.trainer.saver import Saver
from t2igan.gan.average import AverageGenerator
from t2igan.gan.files import bundle, pictures
from t2igan.gan.snapshot import Snapshot
from t2igan.gan.task import Batch, GanTask, Task
from t2igan.gan.text.pair import Encoders
from t2igan.gan.text.vocabulary import build_vocabulary
from t2igan.shards import storage
from t2igan.shards.dataset import Dataset
from t2igan.shards.stream import fixed_batch

HELD_OUT_PAIRS = 1000
CALIBRATION_IMAGES, MIN_CALIBRATION_BATCH = 512, 16
GRID_IMAGES = 24


@dataclass(frozen=True)
class Worker:
    """What a worker has at hand."""

    run: Run
    config: RunConfig
    dataset: Dataset
    ranks: Ranks
    saver: Saver


class Phase:
    name: PhaseName
    task: Task
    steps: int
    batch_size: int  # Over all ranks.
    passes: int = 1
    publish_every: int

    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def after_step(self, step: int) -> None:
        pass

    def publish(self, step: int) -> None:
        """Called on the leader alone."""
        raise NotImplementedError

    def state(self) -> dict[str, Tensor]:
        """What a checkpoint holds beyond the networks and their optimizers. Loading copies into these tensors."""
        return {}

    def _fixed_batches(self, split: str, count: int, size: int, resolution: int | None = None) -> Iterator[Batch]:
        for start in range(0, count, size):
            batch = fixed_batch(self.worker.dataset, split, range(start, min(start + size, count)), resolution)
            yield model_batch(batch, self.task, self.worker.ranks.device)


class EncoderPhase(Phase):
    name = "encoder"

    def __init__(self, worker: Worker) -> None:
        from t2igan.gan.models.damsm.task import DamsmTask  # Imports timm, which not every run needs.

        super().__init__(worker)
        config, dataset, workers = worker.config.encoder, worker.dataset, worker.ranks.count
        self.task: DamsmTask = DamsmTask(config.damsm, build_vocabulary(dataset.captions("train")), config.rate)
        self.task.to(worker.ranks.device)
        self.steps, self.publish_every = config.steps, config.validate_every
        self.batch_size = -(-min(config.batch_size, dataset.manifest.splits["train"].images) // workers) * workers

    def publish(self, step: int) -> None:
        """Replaces the stored encoder if this one retrieves better."""
        worker, series = self.worker, self.worker.run.encoders
        pairs = min(HELD_OUT_PAIRS, worker.dataset.manifest.splits["test"].images)
        size = self.batch_size // worker.ranks.count
        retrieval = self.task.retrieval(self._fixed_batches("test", pairs, size, worker.config.model.resolution))
        worker.saver.check(wait=True)
        best = series.latest()
        # A tie goes to the later step: with very few held-out images, every encoder scores alike.
        if best is None or (step > best and retrieval >= bundle.read_fields(series[best], "encoder")["r_precision"]):
            encoders = self.task.encoders()
            fields = {"r_precision": retrieval, "text": encoders.text.description()}
            worker.saver.publish(series, step, fields, encoders.tensors(), kept=lambda _: {step})


class GanPhase(Phase):
    name = "gan"

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        config = worker.config
        self.encoders = _frozen_encoders(worker)
        self.task: GanTask
        self.task = task = config.model.build_task(self.encoders, len(worker.dataset.manifest.classes))
        task.to(worker.ranks.device)
        if not worker.run.checkpoints["gan"].steps():
            task.initialise()
            count = min(CALIBRATION_IMAGES, worker.dataset.manifest.splits["train"].captions)
            task.fit_captions(fixed_batch(worker.dataset, "train", range(count)).captions)
        self.average = AverageGenerator(task.generator, config.model.average_decay)
        self.steps, self.batch_size, self.passes = config.train.steps, config.train.batch_size, config.train.accumulate
        self.publish_every = config.eval.every or config.checkpoint.every

    def after_step(self, step: int) -> None:
        if self.worker.ranks.leads:
            self.average.update(step)

    def state(self) -> dict[str, Tensor]:
        return bundle.with_prefix("average", dict(self.average.generator.named_parameters()))

    @torch.no_grad()
    def publish(self, step: int) -> None:
        worker, run = self.worker, self.worker.run
        if step in run.snapshots.steps():  # From before a restart, and perhaps being scored.
            return
        size = max(self.batch_size // worker.ranks.count // self.passes, MIN_CALIBRATION_BATCH)
        count = min(CALIBRATION_IMAGES, max(worker.dataset.manifest.splits["train"].captions, 2 * size))
        texts = (self.task.encode(batch.text) for batch in self._fixed_batches("train", -(-count // size) * size, size))
        snapshot = Snapshot(step, worker.config.model, self.encoders, self.average.calibrated(texts))

        sample = fixed_batch(
            worker.dataset, "test", range(min(GRID_IMAGES, worker.dataset.manifest.splits["test"].captions))
        )
        pixels = snapshot.generate(sample.captions, range(len(sample.captions)), vectors=sample.vectors)
        grid = pictures.captioned_grid(pictures.to_pictures(pixels[worker.config.model.resolution]), sample.captions)
        worker.saver.submit(lambda: storage.write_atomically(run.sample_grid(step), pictures.png(grid)))
        worker.saver.publish(run.snapshots, step, *snapshot.contents())


def _frozen_encoders(worker: Worker) -> Encoders:
    if not (kind := worker.config.encoder.traits).is_pair:
        return Encoders(kind.pretrained(worker.dataset.manifest.vector_size))
    series = worker.run.encoders
    fields, tensors = bundle.unpack(series[series.latest() or 0], "encoder")
    return Encoders.restore(fields["text"], tensors)
