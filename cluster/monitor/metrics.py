"""Every metric, declared once. Prometheus, TensorBoard and the terminal all read a run through this."""

from collections.abc import Iterator
from dataclasses import dataclass

from t2igan.cluster.run.journal import Line


@dataclass(frozen=True)
class Declared:
    help: str
    labels: tuple[str, ...] = ()


METRICS = {
    "step": Declared("Steps finished in the current phase.", ("phase",)),
    "steps": Declared("Steps that the current phase will take.", ("phase",)),
    "workers": Declared("Training processes."),
    "images_per_second": Declared("Training throughput over all workers."),
    "data_wait_seconds": Declared("Mean time a step spends waiting for its batch.", ("rank",)),
    "compute_seconds": Declared("Mean time of the rest of a step, waiting for other ranks included.", ("rank",)),
    "forward_seconds": Declared("Time of a step's first forward pass, which waits for no other rank.", ("rank",)),
    "memory_bytes": Declared("Peak GPU memory, or resident memory on a CPU.", ("rank",)),
    "loss": Declared("Mean of each loss term.", ("term",)),
    "discriminator_output": Declared("Mean output of the finest discriminator: 1 is real, 0 is fake.", ("images",)),
    "gradient_norm": Declared("Mean norm of a network's gradient.", ("network",)),
    "skipped_steps_total": Declared("Updates skipped because a gradient was not finite."),
    "restarts_total": Declared("Times that the workers were started again."),
    "checkpoint_age_seconds": Declared("Time since the last checkpoint, or since the start."),
    "evaluation_backlog": Declared("Snapshots that wait for a score."),
    "evaluations_failed": Declared("Snapshots whose scoring failed."),
    "fid": Declared("FID of the latest scored snapshot.", ("extractor",)),
    "best_fid": Declared("The lowest FID so far.", ("extractor",)),
    "inception_score": Declared("IS of the latest scored snapshot.", ("extractor",)),
    "shards_written": Declared("Shards that `prepare` has finished."),
    "shards_planned": Declared("Shards that `prepare` will write."),
}

Reading = tuple[str, tuple[str, ...], float | None]  # A metric, its labels' values, and its value.


def terms(line: Line) -> dict[str, float | None]:
    """The part of a metrics line that is averaged over steps: losses, outputs and gradient norms."""
    others = "phase", "step", "images", "time", "images_per_second", "skipped_steps", "ranks"
    return {name: value for name, value in line.items() if name not in others}


def line_readings(line: Line) -> Iterator[Reading]:
    """A term that was never finite reads as NaN."""
    yield "skipped_steps_total", (), line.get("skipped_steps")
    for name, values in line.get("ranks", {}).items():
        yield from ((name, (str(rank),), value) for rank, value in enumerate(values))
    for name, value in terms(line).items():
        value = float("nan") if value is None else value
        if name.endswith("_gradient_norm"):
            yield "gradient_norm", (name.removesuffix("_gradient_norm"),), value
        elif name.endswith("_output"):
            yield "discriminator_output", (name.removesuffix("_output"),), value
        else:
            yield "loss", (name,), value


def main_losses(line: Line) -> dict[str, float]:
    """What each network minimises, by the network's name."""
    return {
        labels[0].removesuffix("_loss"): value
        for name, labels, value in line_readings(line)
        if name == "loss" and labels[0].endswith("_loss") and value is not None
    }
