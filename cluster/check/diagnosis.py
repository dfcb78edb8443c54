"""What is wrong, or slower than it need be, each with its mend."""

import dataclasses
import shutil
from collections.abc import Iterator
from pathlib import Path

from upath import UPath

from t2igan.cluster.check.findings import Findings
from t2igan.cluster.check.report import Report, duration
from t2igan.shards import storage

MOST_EXCHANGE, MOST_DATA_WAIT, MOST_LAG, MOST_MEMORY = 0.25, 0.1, 1.3, 0.95
MOST_SECONDS_AFTER_TRAINING = 900


def diagnosed(report: Report, found: Findings, out: UPath | None) -> Report:
    problems, warnings = list(_problems(report, found, out)), [*report.warnings, *_warnings(report, found)]
    return dataclasses.replace(report, problems=problems, warnings=warnings)


def _problems(report: Report, found: Findings, out: UPath | None) -> Iterator[str]:
    for phase in found.phases:
        if phase.non_finite:
            otherwise = ", or set train.precision=fp32" * (phase.precision != "float32")
            yield (
                f"Not finite in the first {phase.name} steps: {', '.join(phase.non_finite)}. "
                f"Lower the learning rates or loss weights{otherwise}."
            )
        elif phase.comparison and (wrong := [each for each in phase.comparison.agreements if not each.agrees]):
            how = "; ".join(f"{each.network}: cosine {each.cosine:.2f}, norm × {each.norm_ratio:.2f}" for each in wrong)
            cure = " and ".join(phase.comparison.cure)
            mend = (
                f"They agree with {cure}, so set that."
                if cure
                else "They do so in eager fp32 too. Upgrade PyTorch and the driver, or try another device."
            )
            yield f"The gradients on {report.device} differ from plain fp32 on the CPU ({how}). {mend}"
    if out and storage.is_local(out) and report.disk_gb and report.disk_gb > (room := _room_gb(Path(out.path))):
        yield (
            f"The run needs {report.disk_gb:.2f} GB, but {out} has room for {room:.2f} GB. Free some, change --out, or "
            "lower checkpoint.keep and checkpoint.keep_snapshots."
        )


def _warnings(report: Report, found: Findings) -> Iterator[str]:
    gan, machines = found.phases[-1], found.machines
    yield from dict.fromkeys(notice for notice in found.notices if notice.startswith("CUDA graphs are off"))
    if (report.all_reduce_share or 0) > MOST_EXCHANGE:
        yield (
            f"The workers spend {report.all_reduce_share:.0%} of a step waiting for each other's gradients. Raise "
            "train.batch_size, so that each takes more groups a step, or use fewer nodes or a faster network."
        )
    if "NCCL over TCP" in found.transports and all(machine.has_rdma for machine in machines):
        yield "The nodes have RDMA, but NCCL uses TCP. Install libibverbs and its providers, and set NCCL_IB_HCA."
    if (report.slowest_by or 0) > MOST_LAG:
        yield (
            f"Rank {report.slowest_rank}, on {report.slowest_host}, takes {report.slowest_by:.1f} times as long as the "
            "median, and all wait for it. See what else runs there, or take that node out."
        )
    if (share := max(gan.wait_seconds) / gan.step_seconds) > MOST_DATA_WAIT:
        host = machines[gan.wait_seconds.index(max(gan.wait_seconds))].host
        yield f"A worker on {host} waits for data for {share:.0%} of a step. Give it more cores, or faster storage."
    if found.on_gpu and any(machine.peak_bytes > MOST_MEMORY * machine.memory_bytes for machine in machines):
        yield "A GPU's memory is nearly full. Lower train.group_size, or set train.zero_stage=1."
    if report.scoring and report.scoring.seconds_after_training > MOST_SECONDS_AFTER_TRAINING:
        yield (
            f"Scoring on {report.scoring.place} ends {duration(report.scoring.seconds_after_training)} after training. "
            "Give it a GPU (eval.gpus) or more eval.replicas, score less often, or lower eval.samples."
        )


def _room_gb(folder: Path) -> float:
    """What the run holds already will be replaced, so it counts as room."""
    held = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    return (shutil.disk_usage(next(place for place in (folder, *folder.parents) if place.exists())).free + held) / 1e9
