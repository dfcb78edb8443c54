"""What each rank does in a check: the first steps of each phase, in a run directory that is thrown away."""

import contextlib
import gc
import math
import resource
import socket
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch

from t2igan.cluster.check import transport
from t2igan.cluster.check.findings import Brief, Findings, Machine, PhaseTrial, ScoringPlace
from t2igan.cluster.check.preflight import latest_files
from t2igan.cluster.check.scoring import time_scoring
from t2igan.cluster.check.steps import Steps
from t2igan.cluster.errors import RunError
from t2igan.cluster.run.config.length import Done
from t2igan.cluster.run.directory import Run
from t2igan.cluster.trainer.passes import seed_torch
from t2igan.cluster.trainer.phases import EncoderPhase, GanPhase, Worker
from t2igan.cluster.trainer.ranks import Ranks
from t2igan.cluster.trainer.saver import Saver
from t2igan.cluster.trainer.timekeeper import Timekeeper
from t2igan.shards.dataset import Dataset

ENCODER_SHARE = 0.3  # Of the seconds that the GAN is timed for.


def run_trial(brief: Brief, place: ScoringPlace | None, ranks: Ranks) -> Findings:
    """Without a `place` for them, the run makes no scores."""
    with tempfile.TemporaryDirectory(prefix="t2igan-check-") as scratch:
        try:
            return _Trial(brief, ranks, Path(scratch)).run(place)
        except torch.OutOfMemoryError:
            size = brief.config.train.group_size
            raise RunError(
                f"Rank {ranks.rank}, on {socket.gethostname()}, ran out of GPU memory. Lower train.group_size from "
                f"{size} (or encoder.batch_size), or see whether another program holds that GPU."
            ) from None


class _Trial:
    def __init__(self, brief: Brief, ranks: Ranks, scratch: Path) -> None:
        self.brief, self.ranks, self.scratch, self.nccl_log = brief, ranks, scratch, scratch / "nccl.log"
        config, run = brief.config, Run(scratch / "run")
        run.write_config(config)
        self.timekeeper = Timekeeper(run, config, ranks, lambda: False)
        dataset = Dataset(brief.data, config.data.cache_gb)
        self.worker = Worker(run, config, dataset, ranks, Saver(run), self.timekeeper.say)
        self.peak_bytes = 0

    def run(self, place: ScoringPlace | None) -> Findings:
        started, ranks, worker, encoder = time.monotonic(), self.ranks, self.worker, self.brief.encoder
        if ranks.count > 1:
            transport.have_nccl_log_to(self.nccl_log)
        phases, gan_done = [], self.brief.gan_done
        with self.timekeeper.beating():
            if worker.config.encoder.is_pretrained_here and not encoder:
                phases.append(self._try(EncoderPhase, self.brief.encoder_done, ENCODER_SHARE * self.brief.seconds))
                gan_done = Done(seconds=phases[0].steps * phases[0].step_seconds)  # `train.minutes` counts both.
                encoder = ranks.from_leader(lambda: latest_files(worker.run.encoders))
            if encoder and not worker.run.encoders.steps():
                worker.run.encoders.publish(0, encoder)
            phases.append(self._try(GanPhase, gan_done, self.brief.seconds))
            self._free_memory()
            scoring = ranks.from_leader(lambda: time_scoring(worker, place)) if place else None
        transports = sorted({way for own in ranks.gather(transport.transports(ranks, self.nccl_log)) for way in own})
        machines, on_gpu = ranks.gather(self._machine()), ranks.device.type == "cuda"
        return Findings(
            time.monotonic() - started, on_gpu, phases, machines, transports, scoring, self.timekeeper.notices
        )

    def _try(self, kind: type[EncoderPhase | GanPhase], behind: Done, seconds: float) -> PhaseTrial:
        ranks, saver, started = self.ranks, self.worker.saver, time.monotonic()
        self._free_memory()
        seed_torch(self.worker.config.train.seed)
        phase = kind(self.worker)
        with contextlib.closing(Steps(phase, self.timekeeper, self.scratch)) as steps:
            steps.take(1)
            started += steps.timed(steps.keep_weights) if ranks.leads else 0
            pace = steps.take(1)
            start_seconds = time.monotonic() - started
            steps.meter.line(phase.batch_size, 0)  # Leaves the warming up out of the next line.
            pace = steps.pace(seconds, pace)
            reading = ranks.from_leader(lambda: steps.reading_seconds(phase.expected_steps(behind, pace) or 0))
            step_seconds = pace + reading
            waits = steps.meter.line(phase.batch_size, 0)["ranks"]["data_wait_seconds"]

            checkpoint_seconds, checkpoint_bytes = steps.checkpoint()
            publish_seconds = steps.timed(lambda: phase.publish(steps.done.step)) if ranks.leads else 0
            saver.check(wait=True)
            self.peak_bytes = max(self.peak_bytes, self._peak_bytes())

            alone = [pace]
            if ranks.count > 1 and not phase.task.spans_ranks:
                count = ranks.from_leader(lambda: math.ceil(seconds / 2 / pace))
                with transport.unplugged():
                    own = steps.take(count)
                alone = ranks.gather(own)
        comparison = ranks.from_leader(steps.comparison)

        in_all = phase.expected_steps(behind, step_seconds) or 0
        every, run = phase.publish_every or in_all or 1, self.worker.run
        return PhaseTrial(
            name=phase.name,
            batch_size=phase.batch_size,
            steps=in_all,
            steps_left=in_all - behind.step,
            start_seconds=start_seconds,
            step_seconds=step_seconds,
            publications=math.ceil(in_all / every) - behind.step // every if in_all > behind.step else 0,
            publish_seconds=publish_seconds,
            published_bytes=sum(map(len, (latest_files(run.snapshots) or latest_files(run.encoders) or {}).values())),
            grid_bytes=sum(grid.stat().st_size for grid in run.sample_grids().values()),
            checkpoint_seconds=checkpoint_seconds,
            checkpoint_bytes=checkpoint_bytes,
            wait_seconds=waits,
            alone_seconds=alone,
            exchange_seconds=max(0.0, pace - max(alone)),
            non_finite=steps.non_finite(),
            precision=str(steps.stepper.dtype).removeprefix("torch."),
            fast_paths=steps.fast_paths(),
            comparison=comparison,
        )

    def _free_memory(self) -> None:
        gc.collect()
        if self.ranks.device.type == "cuda":
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def _peak_bytes(self) -> int:
        if self.ranks.device.type == "cuda":
            return torch.cuda.max_memory_reserved(self.ranks.device)
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def _machine(self) -> Machine:
        device, name, memory = self.ranks.device, "CPU", psutil.virtual_memory().total
        if device.type == "cuda":
            properties = torch.cuda.get_device_properties(device)
            name, memory = str(properties.name), properties.total_memory
        return Machine(socket.gethostname(), name, self.peak_bytes, memory, transport.has_rdma())
