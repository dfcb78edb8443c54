"""The two phases of a run: what each trains, on which batches, and what it publishes."""

import contextlib
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from t2igan.cluster import machine
from t2igan.cluster.batches import model_batch, pixels_on
from t2igan.cluster.run import warm_start
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.config.length import Done, Length
from t2igan.cluster.run.directory import PhaseName, Run
from t2igan.cluster.trainer import compiler, precision
from t2igan.cluster.trainer.ranks import Ranks
from t2igan.cluster.trainer.saver import Saver
from t2igan.cluster.trainer.stepper import Stepper
from t2igan.gan.average import AverageGenerator
from t2igan.gan.files import bundle, pictures
from t2igan.gan.snapshot import Snapshot
from t2igan.gan.task import Batch, GanTask, Progress, Task
from t2igan.gan.text.pair import Encoders
from t2igan.gan.text.vocabulary import build_vocabulary, describe_omissions
from t2igan.shards import storage
from t2igan.shards.dataset import Dataset
from t2igan.shards.stream import Batch as StoredBatch
from t2igan.shards.stream import fixed_batch, stream

MAX_DECODING_THREADS = 6
ENCODER_SHARE_OF_MINUTES = 0.25
RETRIEVAL_PAIRS = 1000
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
    say: Callable[[str], None]


class Phase:
    name: PhaseName
    task: Task
    length: Length
    batch_size: int  # Over all ranks.
    passes: int = 1
    groups: int | None = None  # Over all ranks, unless the ranks share one.
    publish_every: int

    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self.epoch_images = worker.dataset.manifest.splits["train"].images

    def stepper(self) -> Stepper:
        config, ranks = self.worker.config, self.worker.ranks
        # By the workers asked for, so that a run rounds as before when it goes on with fewer.
        pixels_a_step = self.batch_size * config.model.resolution**2 // config.train.workers
        steps = self.expected_steps(Done(), pixels_a_step / compiler.PIXELS_A_SECOND) or 0
        if compiler.is_wanted(config.train.compile, ranks.device, steps * pixels_a_step):
            compiler.compile_task(self.task)
        return Stepper(self.task, config.train, ranks, self.passes, self.worker.say, self.groups)

    def batches(self, done: Done) -> Generator[list[Batch], None, None]:
        """This rank's groups, for each step after those `done`."""
        config, ranks = self.worker.config, self.worker.ranks
        batches = stream(
            self.worker.dataset,
            resolution=config.model.resolution,
            batch_size=self.batch_size,
            seed=config.train.seed,
            consumed=done.images,
            rank=ranks.rank,
            ranks=ranks.count,
            group_size=config.train.group_size if self.groups else 1,
            flip=config.data.flip,
            epochs_a_caption=config.data.epochs_a_caption,
            threads=min(MAX_DECODING_THREADS, machine.cores()) if ranks.device.type == "cuda" else 1,
        )
        with contextlib.closing(batches):
            for batch in batches:
                yield [model_batch(group, self.task, ranks.device) for group in batch.split(self.passes)]

    def progress(self, done: Done) -> Progress:
        return Progress(done.step + 1, done.images, done.epochs, self.length.share(done))

    def one_step_after(self, done: Done, seconds: float) -> Done:
        images = done.images + self.batch_size
        return Done(done.step + 1, images, images / self.epoch_images, seconds)

    def expected_steps(self, done: Done, seconds_a_step: float | None) -> int | None:
        return self.length.expected_steps(done, self.batch_size / self.epoch_images, seconds_a_step)

    def seconds_before(self) -> float:
        """The training time of earlier phases."""
        return 0.0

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
        config = worker.config.encoder
        self.length, self.publish_every = _encoder_length(worker.config), config.validate_every
        self.batch_size = min(config.batch_size, self.epoch_images)
        vocabulary = worker.ranks.from_leader(lambda: build_vocabulary(worker.dataset.captions("train")))
        self.task: DamsmTask = DamsmTask(config.damsm, vocabulary, config.rate, self.batch_size)
        self.task.to(worker.ranks.device)

    @staticmethod
    def is_due(worker: Worker) -> bool:
        run = worker.run
        if not worker.config.encoder.is_pretrained_here or run.checkpoints["gan"].steps() or run.warm_start.steps():
            return False
        return not _encoder_length(worker.config).is_reached(run.done("encoder"))

    def publish(self, step: int) -> None:
        """Replaces the stored encoder if this one retrieves better."""
        worker, series, split = self.worker, self.worker.run.encoders, self.worker.dataset.choice_split
        pairs = min(RETRIEVAL_PAIRS, worker.dataset.manifest.splits[split].images)
        size = worker.config.train.group_size
        retrieval = self.task.retrieval(self._fixed_batches(split, pairs, size, worker.config.model.resolution))
        worker.saver.check(wait=True)
        best = series.latest()
        # A tie goes to the later step: with very few images, every encoder scores alike.
        if best is None or (step > best and retrieval >= bundle.read_fields(series[best], "encoder")["r_precision"]):
            encoders = self.task.encoders()
            fields = {"r_precision": retrieval, "split": split, "text": encoders.text.description()}
            worker.saver.publish(series, step, fields, encoders.tensors(), kept=lambda _: {step})


class GanPhase(Phase):
    name = "gan"

    def __init__(self, worker: Worker, encoders: Encoders | None = None) -> None:
        super().__init__(worker)
        config = worker.config
        self.length, self.batch_size = config.train, config.train.batch_size
        self.groups, self.passes = config.train.groups, config.train.passes(worker.ranks.count)
        self.publish_every = config.eval.every or config.checkpoint.every
        self.encoders = encoders or _frozen_encoders(worker)
        self.task: GanTask = config.model.build_task(self.encoders, len(worker.dataset.manifest.classes))
        self.task.to(worker.ranks.device)
        self.task.expect_precision(precision.compute_type(config.train.precision, worker.ranks.device))
        if not worker.ranks.from_leader(worker.run.checkpoints["gan"].steps):
            self._set_first_weights()
        self.average = AverageGenerator(self.task.generator, config.model.average_decay)

    def _set_first_weights(self) -> None:
        worker = self.worker
        self.task.initialise()
        if (step := worker.run.warm_start.latest()) is not None:
            worker.say(warm_start.copy_into(self.task, worker.run.warm_start[step]))
        vocabulary = self.encoders.text.vocabulary if worker.ranks.leads else ()
        if vocabulary and (omissions := describe_omissions(vocabulary, worker.dataset.captions("train"))):
            worker.say(omissions)
        numbers = range(min(CALIBRATION_IMAGES, worker.dataset.manifest.splits["train"].captions))

        def leaders_batch(numbers: range, resolution: int | None = None) -> StoredBatch:
            return worker.ranks.from_leader(lambda: fixed_batch(worker.dataset, "train", numbers, resolution))

        parts = (numbers[start : start + MIN_CALIBRATION_BATCH] for start in numbers[::MIN_CALIBRATION_BATCH])
        resolution = worker.config.model.resolution
        images = (pixels_on(worker.ranks.device, leaders_batch(part, resolution).images) for part in parts)
        self.task.fit(leaders_batch(numbers).captions if worker.dataset.manifest.captioned else [], images)

    @property
    def _input_resolution(self) -> int | None:
        """Of the images that `Batch.text` is made from, if it is."""
        return None if self.worker.dataset.manifest.captioned else self.worker.config.model.resolution

    def seconds_before(self) -> float:
        return float(self.worker.ranks.from_leader(lambda: self.worker.run.done("encoder").seconds))

    def after_step(self, step: int) -> None:
        if self.worker.ranks.leads:
            self.average.update(step)

    def state(self) -> dict[str, Tensor]:
        return bundle.with_prefix("average", dict(self.average.generator.named_parameters()))

    @torch.no_grad()
    def publish(self, step: int) -> None:
        worker, run, splits = self.worker, self.worker.run, self.worker.dataset.manifest.splits
        if step in run.snapshots.steps():  # From before a restart, and perhaps being scored.
            return
        size = max(worker.config.train.group_size, MIN_CALIBRATION_BATCH)
        count = min(CALIBRATION_IMAGES, max(splits["train"].captions, 2 * size))
        batches = self._fixed_batches("train", -(-count // size) * size, size, self._input_resolution)
        generator = self.average.calibrated(self.task.encode(batch.text) for batch in batches)
        snapshot = Snapshot(step, worker.config.model, self.encoders, generator)

        split = worker.dataset.choice_split
        examples = fixed_batch(worker.dataset, split, range(min(GRID_IMAGES, splits[split].captions)))
        pixels = snapshot.generate(examples.captions, range(len(examples.captions)), vectors=examples.vectors)
        grid = pictures.captioned_grid(pictures.to_pictures(pixels[worker.config.model.resolution]), examples.captions)
        worker.saver.submit(lambda: storage.write_atomically(run.sample_grid(step), pictures.png(grid)))
        worker.saver.publish(run.snapshots, step, *snapshot.contents(), kept=run.kept_snapshots)


def _encoder_length(config: RunConfig) -> Length:
    minutes = config.encoder.minutes or ENCODER_SHARE_OF_MINUTES * config.train.minutes
    return config.encoder.model_copy(update={"minutes": minutes})


def _frozen_encoders(worker: Worker) -> Encoders:
    if not (kind := worker.config.encoder.traits).is_pair:
        return Encoders(kind.pretrained(worker.dataset.manifest.vector_size))
    series = worker.run.encoders
    fields, tensors = bundle.unpack(series[series.latest() or 0], "encoder")
    return Encoders.restore(fields["text"], tensors)
