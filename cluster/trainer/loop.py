"""The one training loop. Every rank runs it, for each phase."""

import contextlib
import time
from collections.abc import Callable

import torch

from t2igan.cluster import machine
from t2igan.cluster.batches import model_batch
from t2igan.cluster.errors import RunError
from t2igan.cluster.run.directory import Run
from t2igan.cluster.trainer import compiler
from t2igan.cluster.trainer.meter import Meter
from t2igan.cluster.trainer.passes import seed_torch
from t2igan.cluster.trainer.phases import EncoderPhase, GanPhase, Phase, Worker
from t2igan.cluster.trainer.ranks import Ranks
from t2igan.cluster.trainer.saver import Saver
from t2igan.cluster.trainer.stepper import Stepper
from t2igan.cluster.trainer.timekeeper import Timekeeper
from t2igan.gan.files import bundle
from t2igan.gan.task import Progress
from t2igan.shards.stream import stream

MAX_DECODING_THREADS = 6


def train(run: Run, ranks: Ranks, must_leave: Callable[[], bool] = lambda: False) -> None:
    """Trains an admitted run from its last checkpoint, to the end or until asked to stop."""
    config = run.config()
    worker = Worker(run, config, run.dataset(), ranks, Saver(run))
    phases: list[type[Phase]] = [GanPhase]
    encoder_done = run.checkpoints["gan"].steps() or run.checkpoints["encoder"].latest() == config.encoder.steps
    if ranks.gather(config.encoder.is_pretrained_here and not encoder_done)[0]:
        phases.insert(0, EncoderPhase)
    timekeeper = Timekeeper(run, config, ranks, must_leave)
    with timekeeper.beating():
        for phase in phases:
            seed_torch(config.train.seed)
            if not _Loop(phase(worker), timekeeper).run():
                return


class _Loop:
    def __init__(self, phase: Phase, timekeeper: Timekeeper) -> None:
        self.phase, self.timekeeper, self.worker = phase, timekeeper, phase.worker
        self.config, self.ranks, self.saver = self.worker.config, self.worker.ranks, self.worker.saver
        self.checkpoints = self.worker.run.checkpoints[phase.name]
        pixels = phase.steps * phase.batch_size * self.config.model.resolution**2 // self.ranks.count
        if compiler.is_wanted(self.config.train.compile, self.ranks.device, pixels):
            compiler.compile_task(phase.task)
        self.stepper = Stepper(phase.task, self.config.train, self.ranks, phase.passes)
        self.step = self.images = 0
        self._resume()

    def run(self) -> bool:
        """Says whether the phase reached its end."""
        phase, config, ranks, dataset = self.phase, self.config, self.ranks, self.worker.dataset
        epoch_images = dataset.manifest.splits["train"].images
        batches = stream(
            dataset,
            resolution=config.model.resolution,
            batch_size=phase.batch_size // ranks.count,
            seed=config.train.seed,
            consumed=self.images,
            rank=ranks.rank,
            ranks=ranks.count,
            flip=config.data.flip,
            threads=min(MAX_DECODING_THREADS, machine.cores()) if ranks.device.type == "cuda" else 1,
        )
        self.timekeeper.begin(phase.name, self.step, phase.batch_size)
        if ranks.leads and self.step == phase.steps:  # It was stopped here, and then told that this is the end.
            phase.publish(self.step)
        meter, stop = Meter(ranks), False
        with contextlib.closing(batches):
            while self.step < phase.steps and not stop:
                self.step += 1
                asked = time.perf_counter()
                batch = model_batch(next(batches), phase.task, ranks.device)
                waited = time.perf_counter() - asked

                logs = self._is_due(config.train.log_every)
                progress = Progress(self.step, self.images, self.images / epoch_images, (self.step - 1) / phase.steps)
                meter.add(self.stepper.step(progress, batch.split(phase.passes), timed=logs), waited)
                self.images += phase.batch_size
                phase.after_step(self.step)

                stop, checkpoint_due = self.timekeeper.after_step(self.step)
                if logs:
                    self._log(meter)
                if ranks.leads and self._is_due(phase.publish_every):
                    phase.publish(self.step)
                if stop or checkpoint_due or self._is_due(config.checkpoint.every) or self._is_milestone(self.step):
                    self._checkpoint()
                self.saver.check()
        self.saver.check(wait=True)
        ranks.gather(None)  # The next phase reads what the leader has just written.
        return not stop

    def _is_due(self, every: int) -> bool:
        return self.step == self.phase.steps or (every > 0 and self.step % every == 0)

    def _is_milestone(self, step: int) -> bool:
        every = self.config.checkpoint.keep_every
        return self.phase.name == "gan" and every > 0 and step % every == 0

    def _log(self, meter: Meter) -> None:
        engines = self.stepper.engines
        line = {
            "phase": self.phase.name,
            "step": self.step,
            "images": self.images,
            "time": round(time.time(), 3),
            "skipped_steps": sum(int(engine.counters["skipped"]) for engine in engines.values()),
            **meter.line(self.phase.batch_size, self.stepper.forward_seconds),
        }
        if self.ranks.leads:
            self.saver.submit(lambda: self.worker.run.metrics.append(line))
        for name, engine in engines.items():
            if (streak := int(engine.counters["streak"])) >= self.config.train.max_skipped_in_a_row:
                self.saver.check(wait=True)
                self.ranks.gather(None)
                raise RunError(
                    f"At step {self.step}, the last {streak} updates of the {name} were skipped. "
                    f"Not finite: {', '.join(meter.non_finite)}.\nThe saved weights are finite. Branch from an earlier "
                    "checkpoint (--from) with a lower learning rate, or try train.precision=fp32."
                )

    def _checkpoint(self) -> None:
        def kept(steps: list[int]) -> set[int]:
            return {*steps[-self.config.checkpoint.keep :], *filter(self._is_milestone, steps)}

        self.timekeeper.checkpoint_begun()
        state = self.stepper.state() | self.phase.state()
        if self.ranks.leads:
            self.saver.publish(self.checkpoints, self.step, {"images": self.images}, state, kept)
            self.saver.submit(lambda: setattr(self.timekeeper, "checkpoint_time", time.time()))

    def _resume(self) -> None:
        if (step := self.ranks.gather(self.checkpoints.latest())[0]) is not None:
            fields, state = bundle.unpack(self.checkpoints[step], "checkpoint")
            self.step, self.images = step, fields["images"]
            self.stepper.load(state)
            with torch.no_grad():
                for name, tensor in self.phase.state().items():
                    tensor.copy_(state[name])
        if self.ranks.leads:  # The steps after the checkpoint will be taken, and logged, again.
            metrics, name, step = self.worker.run.metrics, self.phase.name, self.step
            self.saver.submit(
                lambda: metrics.replace(m for m in metrics.read() if m["phase"] != name or m["step"] <= step)
            )
