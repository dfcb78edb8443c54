"""The one training loop. Every rank runs it, for each phase."""

import contextlib
import time
from collections.abc import Callable

import torch

from t2igan.cluster.errors import RunError
from t2igan.cluster.run.config.length import Done
from t2igan.cluster.run.directory import Run
from t2igan.cluster.trainer.meter import Meter
from t2igan.cluster.trainer.passes import seed_torch
from t2igan.cluster.trainer.phases import EncoderPhase, GanPhase, Phase, Worker
from t2igan.cluster.trainer.ranks import Ranks
from t2igan.cluster.trainer.saver import Saver
from t2igan.cluster.trainer.timekeeper import Timekeeper
from t2igan.gan.files import bundle


def train(run: Run, ranks: Ranks, must_leave: Callable[[], bool] = lambda: False) -> None:
    """Trains an admitted run from its last checkpoint, to the end or until asked to stop."""
    config = run.config()
    timekeeper = Timekeeper(run, config, ranks, must_leave)
    worker = Worker(run, config, run.dataset(), ranks, Saver(run), timekeeper.say)
    with timekeeper.beating():
        for phase in [EncoderPhase, GanPhase] if ranks.from_leader(lambda: EncoderPhase.is_due(worker)) else [GanPhase]:
            seed_torch(config.train.seed)
            if not _Loop(phase(worker), timekeeper).run():
                return


class _Loop:
    def __init__(self, phase: Phase, timekeeper: Timekeeper) -> None:
        self.phase, self.timekeeper, self.worker = phase, timekeeper, phase.worker
        self.config, self.ranks, self.saver = self.worker.config, self.worker.ranks, self.worker.saver
        self.checkpoints = self.worker.run.checkpoints[phase.name]
        self.stepper = phase.stepper()
        self.done = self._resume()

    def run(self) -> bool:
        """Says whether the phase reached its end."""
        phase, config, ranks, timekeeper = self.phase, self.config, self.ranks, self.timekeeper
        timekeeper.begin(phase, self.done)
        if self._has_ended():  # It was stopped here, and then told that this is the end.
            if ranks.leads:
                phase.publish(self.done.step)
            self._checkpoint()
        meter, stop = Meter(ranks), False
        with contextlib.closing(phase.batches(self.done)) as batches:
            while not (stop or self._has_ended()):
                asked = time.perf_counter()
                groups = next(batches)
                waited = time.perf_counter() - asked

                progress = phase.progress(self.done)
                timed = progress.step % config.train.log_every == 0 or not self.stepper.forward_seconds
                meter.add(self.stepper.step(progress, groups, timed), waited)
                phase.after_step(progress.step)
                stop, checkpoint_due, seconds = timekeeper.after_step(progress.step)
                self.done = timekeeper.done = phase.one_step_after(self.done, seconds)

                if self._is_due(config.train.log_every):
                    self._log(meter)
                if (is_published := self._is_due(phase.publish_every)) and ranks.leads:
                    phase.publish(progress.step)
                if stop or checkpoint_due or self._is_due(config.checkpoint.every) or self._is_milestone(progress.step):
                    self._checkpoint()
                if stop and not is_published and ranks.leads and phase.name == "gan":
                    phase.publish(progress.step)  # After the checkpoint, since a stopped worker may not have long.
                self.saver.check()
        self.saver.check(wait=True)
        ranks.gather(None)  # The next phase reads what the leader has just written.
        return not stop

    def _has_ended(self) -> bool:
        return self.phase.length.is_reached(self.done)

    def _is_due(self, every: int) -> bool:
        return self._has_ended() or (every > 0 and self.done.step % every == 0)

    def _is_milestone(self, step: int) -> bool:
        every = self.config.checkpoint.keep_every
        return self.phase.name == "gan" and every > 0 and step % every == 0

    def _log(self, meter: Meter) -> None:
        engines = self.stepper.engines
        line = {
            "phase": self.phase.name,
            "step": self.done.step,
            "images": self.done.images,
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
                    f"At step {self.done.step}, the last {streak} updates of the {name} were skipped. "
                    f"Not finite: {', '.join(meter.non_finite)}.\nThe saved weights are finite. Branch from an earlier "
                    "checkpoint (--from) with a lower learning rate, or try train.precision=fp32."
                )

    def _checkpoint(self) -> None:
        def kept(steps: list[int]) -> set[int]:
            return {*steps[-self.config.checkpoint.keep :], *filter(self._is_milestone, steps)}

        self.timekeeper.checkpoint_begun()
        state = self.stepper.state() | self.phase.state()
        if self.ranks.leads:
            self.saver.publish(self.checkpoints, self.done.step, self.done._asdict(), state, kept)
            self.saver.submit(lambda: setattr(self.timekeeper, "checkpoint_time", time.time()))

    def _resume(self) -> Done:
        done = Done(seconds=self.phase.seconds_before())
        if (step := self.ranks.from_leader(self.checkpoints.latest)) is not None:
            fields, state = bundle.unpack(self.checkpoints[step], "checkpoint")
            done = Done.of(fields | {"epochs": fields["images"] / self.phase.epoch_images})
            self.stepper.load(state)
            with torch.no_grad():
                for name, tensor in self.phase.state().items():
                    tensor.copy_(state[name])
        if self.ranks.leads:  # The steps after the checkpoint will be taken, and logged, again.
            self.saver.submit(lambda: self.worker.run.metrics.cut_back(self.phase.name, done.step))
        return done
