"""Rebuilds what is damaged in a run directory, and names what cannot be rebuilt."""

from collections.abc import Callable

from t2igan.cluster.errors import RunError
from t2igan.cluster.run.directory import CONFIG, Run
from t2igan.cluster.run.series import Series
from t2igan.gan.errors import DamagedFiles
from t2igan.gan.files import bundle
from t2igan.shards import storage

Warn = Callable[[str], None]


def describing_files(run: Run, warn: Warn) -> None:
    """Admission then writes run.json and config.toml anew."""
    mends = {
        "run.json": "It is restored." if run.identity() else "It is rebuilt, trusting that the data is the same.",
        CONFIG: f"The settings last used are restored, and what it held is in damaged-{CONFIG}.",
        "best.json": "It is rebuilt from the scores.",
        "scores.jsonl": "Snapshots that lost their score are scored again.",
    }
    damaged = run.damaged_files()
    for name in damaged:
        warn(f"Warning: {run.root / name} is damaged. {mends[name]}")
    if CONFIG in damaged and (run.root / CONFIG).exists():
        storage.write_atomically(run.root / f"damaged-{CONFIG}", storage.read(run.root / CONFIG))
    if "scores.jsonl" in damaged:
        run.scores.replace(run.scores.read())
    if lost := sum(line is None for line, _ in run.metrics.following()):
        warn(f"Warning: {run.metrics.path} has {lost} damaged line{'s' * (lost > 1)}, which the curves leave out.")


def saved_steps(run: Run, warn: Warn) -> None:
    """Afterwards the checkpoint to go on from is whole, and so are the latest snapshot and the best."""
    _checkpoints(run, warn)
    whole: set[int] = set()
    while steps := run.snapshots.steps():
        best = run.best_score()
        if (step := max({steps[-1], best["step"] if best else steps[-1]} - whole, default=None)) is None:
            break
        if damage := _damage(run.snapshots, step):
            warn(f"Warning: {damage} It is set aside.")
            run.snapshots.set_aside(step)
        else:
            whole.add(step)
    if (best := run.best_score()) != run.read("best") and best:
        run.write("best", best)
    elif not best:
        (run.root / "best.json").unlink(missing_ok=True)


def _checkpoints(run: Run, warn: Warn) -> None:
    series = run.checkpoints["gan" if run.checkpoints["gan"].steps() else "encoder"]
    damaged: dict[int, DamagedFiles] = {}
    for step in reversed(series.steps()):
        if damage := _damage(series, step):
            damaged[step] = damage
            continue
        for bad, reason in damaged.items():
            warn(f"Warning: {reason} Going on from step {step}.")
            series.set_aside(bad)
        return
    if damaged:
        raise RunError(f"Every checkpoint in {series.root} is damaged. Restore one, or remove them to start over.")


def _damage(series: Series, step: int) -> DamagedFiles | None:
    try:
        fields = bundle.read_fields(series[step], series.kind)
        for file, key in bundle.CHECKSUM_KEYS.items():
            if file == bundle.TENSORS or key in fields:
                bundle.read_tensor_file(series[step], series.kind, file)
    except DamagedFiles as error:
        return error
    return None
