"""From a few measured steps to the whole run."""

import dataclasses
import math
import statistics

from t2igan.cluster.check.findings import Findings, PhaseTrial
from t2igan.cluster.check.report import PhaseForecast, Report, ScoringForecast
from t2igan.cluster.run.config import RunConfig


def outline(config: RunConfig) -> Report:
    """What the settings alone tell."""
    train = config.train
    return Report(
        warnings=train.notices,
        workers=train.workers,
        batch_size=train.batch_size,
        group_size=train.group_size,
        groups=train.groups,
        passes=train.passes(train.workers),
    )


def forecast(config: RunConfig, images: int, found: Findings, launch_seconds: float) -> Report:
    """`launch_seconds` pass before the workers are ready."""
    gan = found.phases[-1]
    seconds = [_phase_seconds(config, phase) for phase in found.phases]
    scoring, scoring_seconds = _scoring(config, found, seconds[-1], launch_seconds)
    slowest = gan.alone_seconds.index(max(gan.alone_seconds))
    return dataclasses.replace(
        outline(config),
        device=" or ".join(sorted({machine.device for machine in found.machines})),
        steps=gan.steps,
        epochs=gan.steps * gan.batch_size / images,
        hours=(launch_seconds + sum(seconds) + scoring_seconds) / 3600,
        images_per_second=gan.batch_size / gan.step_seconds,
        peak_memory_gb=max(machine.peak_bytes for machine in found.machines) / 1e9,
        disk_gb=sum(_disk_bytes(config, phase) for phase in found.phases) / 1e9,
        all_reduce_share=gan.exchange_seconds / gan.step_seconds,
        transports=found.transports,
        slowest_rank=slowest,
        slowest_host=found.machines[slowest].host,
        slowest_by=gan.alone_seconds[slowest] / statistics.median_low(gan.alone_seconds),
        phases=[_phase_forecast(*pair) for pair in zip(found.phases, seconds, strict=True)],
        scoring=scoring,
    )


def _phase_forecast(phase: PhaseTrial, seconds: float) -> PhaseForecast:
    return PhaseForecast(
        name=phase.name,
        steps=phase.steps,
        hours=seconds / 3600,
        images_per_second=phase.batch_size / phase.step_seconds,
        start_seconds=phase.start_seconds,
        precision=phase.precision,
        fast_paths=phase.fast_paths,
        gradients=phase.comparison.agreements if phase.comparison else [],
    )


def _phase_seconds(config: RunConfig, phase: PhaseTrial) -> float:
    saving = phase.publications * phase.publish_seconds + _checkpoints(config, phase) * phase.checkpoint_seconds
    return phase.start_seconds + phase.steps_left * phase.step_seconds + saving


def _checkpoints(config: RunConfig, phase: PhaseTrial) -> int:
    by_steps = phase.steps_left / config.checkpoint.every if config.checkpoint.every else 0
    return math.ceil(max(1, by_steps, phase.steps_left * phase.step_seconds / 60 / config.checkpoint.minutes))


def _disk_bytes(config: RunConfig, phase: PhaseTrial) -> int:
    """At its most: a new checkpoint is written before the oldest goes."""
    limits = config.checkpoint
    checkpoints, published = min(_checkpoints(config, phase), limits.keep + 1), 1
    if phase.name == "gan":
        checkpoints += phase.steps_left // limits.keep_every if limits.keep_every else 0
        published = min(phase.publications, limits.keep_snapshots + 2)
    grids = phase.publications * phase.grid_bytes
    return checkpoints * phase.checkpoint_bytes + published * phase.published_bytes + grids


def _scoring(
    config: RunConfig, found: Findings, gan_seconds: float, launch_seconds: float
) -> tuple[ScoringForecast | None, float]:
    """And the seconds that it adds to the run."""
    trial, scores = found.scoring, found.phases[-1].publications
    if not (trial and scores):
        return None, 0.0
    place = trial.place
    replicas = 1 if place.slows_training else config.eval.replicas
    each = trial.score_seconds / replicas
    # A replica takes about as long to start as the workers did.
    work = launch_seconds + trial.start_seconds + trial.real_seconds / replicas + scores * each
    testing = each + trial.real_seconds / replicas  # The best snapshot, at the very end.
    if place.slows_training:
        after, added = each if scores > 1 else work, work
    else:
        after = added = max(each, work - gan_seconds * (scores - 1) / scores)
    return ScoringForecast(place.name, scores + 1, each, after + testing), added + testing
