"""A phase's first steps, taken as the training loop takes them."""

import copy
import dataclasses
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from t2igan.cluster.check import gradients
from t2igan.cluster.check.findings import Comparison
from t2igan.cluster.run.config.length import Done
from t2igan.cluster.trainer.meter import Meter
from t2igan.cluster.trainer.phases import EncoderPhase, GanPhase
from t2igan.cluster.trainer.timekeeper import Timekeeper
from t2igan.gan.files import bundle
from t2igan.gan.task import Task
from t2igan.shards.stream import fixed_batch

ROUNDS, FEWEST_ROUNDS = 5, 3


class Steps:
    def __init__(self, phase: EncoderPhase | GanPhase, timekeeper: Timekeeper, scratch: Path) -> None:
        self.phase, self.timekeeper, self.ranks = phase, timekeeper, phase.worker.ranks
        self.stepper, self.meter, self.done = phase.stepper(), Meter(self.ranks), Done()
        self._batches, self._weights = phase.batches(self.done), scratch / "weights.pt"
        self._text_seconds, self._text_input = 0.0, phase.task.text_input
        phase.task.text_input = self._timed_text_input  # type: ignore[method-assign]
        timekeeper.begin(phase, self.done)

    def take(self, count: int) -> float:
        """Returns the seconds of one, but for reading its captions, which `reading_seconds` foretells."""

        def steps() -> None:
            for _ in range(count):
                asked = time.perf_counter() - self._text_seconds
                self._groups = next(self._batches)
                waited = time.perf_counter() - self._text_seconds - asked
                progress = self.phase.progress(self.done)
                self.meter.add(self.stepper.step(progress, self._groups), waited)
                self.phase.after_step(progress.step)
                self.timekeeper.after_step(progress.step)
                self.done = self.phase.one_step_after(self.done, 0.0)

        self._text_seconds = 0.0
        return (self.timed(steps) - self._text_seconds) / count

    def reading_seconds(self, steps: int) -> float:
        """In the mean of that many steps. A task may keep what it made of a caption, so the first ones cost most."""
        phase, dataset = self.phase, self.phase.worker.dataset
        if not dataset.manifest.captioned:
            return 0.0
        count = math.ceil(phase.batch_size / self.ranks.count)
        unseen = fixed_batch(dataset, "test" if dataset.manifest.splits["test"].images else "train", range(count))
        new, known = (
            self.timed(lambda: self._text_input(unseen.captions, unseen.vectors, range(count))) for _ in range(2)
        )
        epochs = math.ceil(steps * phase.batch_size / phase.epoch_images)
        turns = math.ceil(epochs / (phase.worker.config.data.epochs_a_caption or 1))
        captions = min(turns * phase.epoch_images, dataset.manifest.splits["train"].captions)
        return known + max(0, new - known) * min(1, captions / max(1, steps * count))

    def _timed_text_input(self, *arguments: Any, **options: Any) -> torch.Tensor:
        started = time.perf_counter()
        text = self._text_input(*arguments, **options)
        self._text_seconds += time.perf_counter() - started
        return text

    def pace(self, seconds: float, guess: float) -> float:
        """The seconds of a step, on which the ranks agree. It is the median of a few rounds: one may try a graph."""
        paces, spent = [max(self.ranks.gather(guess))], 0.0
        while spent < seconds or len(paces) <= FEWEST_ROUNDS:
            count = math.ceil(seconds / ROUNDS / paces[-1])
            paces.append(max(self.ranks.gather(self.take(count))))
            spent += count * paces[-1]
        return statistics.median(paces[1:])

    def timed(self, work: Callable[[], object]) -> float:
        self.ranks.wait_for_device()
        started = time.perf_counter()
        work()
        self.ranks.wait_for_device()
        return time.perf_counter() - started

    def checkpoint(self) -> tuple[float, int]:
        """The seconds for which it holds training up, and its bytes. The writing goes on in the background."""
        state = self.stepper.state() | self.phase.state()
        seconds = self.timed(lambda: bundle.host_copy(state)) if self.ranks.leads else 0
        return seconds, sum(tensor.nbytes for tensor in state.values())

    def close(self) -> None:
        self._batches.close()

    def non_finite(self) -> list[str]:
        """In fp16 a few updates overflow while the loss scale finds its level."""
        scaled = self.stepper.dtype == torch.float16
        return [name for name in self.meter.non_finite if not (scaled and name.endswith("_gradient_norm"))]

    @property
    def is_compiled(self) -> bool:
        task = self.phase.task
        return any(hasattr(getattr(task, name), "_torchdynamo_orig_callable") for name in task.compilable)

    def fast_paths(self) -> list[str]:
        has_graphs = bool(self.stepper.graphs and self.stepper.graphs.recordings)
        return ["compiled"] * self.is_compiled + ["CUDA graphs"] * has_graphs

    def keep_weights(self) -> None:
        """For the comparison, whose outcome then does not depend on how many steps there was time for."""
        networks = self.phase.task.networks
        torch.save({name: bundle.host_copy(each.module.state_dict()) for name, each in networks.items()}, self._weights)

    def comparison(self) -> Comparison | None:
        """On one rank, so not of a loss that needs the others."""
        task = self.phase.task
        if task.spans_ranks and self.ranks.count > 1:
            return None
        weights = torch.load(self._weights, "cpu", mmap=True)
        return gradients.compare(
            task, self._task_on_cpu, weights, self._groups[0], self.stepper.dtype, self.is_compiled
        )

    def _task_on_cpu(self) -> Task:
        phase, config = self.phase, self.phase.worker.config
        if isinstance(phase, EncoderPhase):
            vocabulary = phase.task.text_encoder.description()["vocabulary"]
            return type(phase.task)(config.encoder.damsm, vocabulary, config.encoder.rate, phase.batch_size)
        encoders = dataclasses.replace(phase.encoders, text=copy.deepcopy(phase.encoders.text).cpu())
        return config.model.build_task(encoders, len(phase.worker.dataset.manifest.classes))
