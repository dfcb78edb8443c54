"""Everything that is checked or set up before a run takes any resources."""

import contextlib
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from upath import UPath

from t2igan.cluster import machine
from t2igan.cluster.errors import RunError
from t2igan.cluster.run import lease, repair, warm_start
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.config.length import Done
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.journal import Line
from t2igan.cluster.run.series import Series
from t2igan.gan import plugins
from t2igan.gan.files import bundle, weights
from t2igan.shards import remote, storage
from t2igan.shards.dataset import Dataset

DATA = "data (checksum)"
_BINDS_ENCODER = DATA, "encoder.", "data.flip", "data.epochs_a_caption", "train.seed"


@contextlib.contextmanager
def admitted(
    run: Run,
    config: RunConfig,
    dataset: Dataset,
    origin: warm_start.Origin = None,
    say: Callable[[str], None] = print,
    source: Line | None = None,
) -> Iterator[lease.State]:
    """Creates the run, or checks and repairs it, and holds it against other writers.

    `origin` matters to a new run alone. `source` is recorded, as what the settings came from.
    """
    vet(run, config, dataset)
    with lease.exclusive(run) as lost:
        run.hold()
        settings = _wanted(config, dataset)
        if run.exists():
            _check_continuation(run, settings)  # Again, now that no other command can change it.
            if changes := _differences(_settings(run), settings, ("",)):
                say(f"Changed: {_describe(changes)}.")
            repair.describing_files(run, say)
        is_new = not run.checkpoints["gan"].steps()
        if is_new and isinstance(origin, UPath):
            _check_branch(origin, config, settings)
        start = origin.prepared(config, dataset) if is_new and isinstance(origin, warm_start.Init) else None
        encoder = _reused_encoder(config) if is_new and config.encoder.path and not origin else None
        _fetch_weights(config, encoder)

        identity = {"id": uuid.uuid4().hex} | (run.identity() or {}) | (source or {})
        run.write("run", identity | {"data": str(dataset.root), "fingerprint": dataset.manifest.fingerprint})
        run.write_config(config)
        run.write_plugins(plugins.sources())
        if encoder:
            _copy(encoder, run.encoders)
        if is_new and isinstance(origin, UPath):
            _branch(origin, run)
        if start:
            start.store(run)
        for notice in config.train.notices:
            say(notice)
        with lease.running(run, lost) as state:
            repair.saved_steps(run, say)
            run.stop_request.unlink(missing_ok=True)
            try:
                yield state
            finally:
                with remote.impatient(), contextlib.suppress(OSError):
                    if not lost.is_set():
                        run.metrics.join()


def vet(run: Run, config: RunConfig, dataset: Dataset) -> None:
    """The refusals that need nothing to be written or fetched."""
    _check_data(config, dataset)
    _check_folder(run)
    if config.train.workers > config.train.groups and not run.checkpoints["gan"].steps():
        raise RunError(
            f"A batch of {config.train.batch_size} does not divide among {config.train.workers} workers in groups of "
            f"{config.train.group_size}. Try train.batch_size={config.train.even_batch_size}."
        )
    if config.train.compile is True and not machine.has_compiler():
        raise RunError("train.compile needs a C++ compiler. Install g++, name one in CXX, or set train.compile=false.")
    if run.exists():
        _check_continuation(run, _wanted(config, dataset))


def _wanted(config: RunConfig, dataset: Dataset) -> dict[str, Any]:
    return config.by_key() | {DATA: dataset.manifest.fingerprint[:12]}


def _check_data(config: RunConfig, dataset: Dataset) -> None:
    dataset.require_resolution(config.model.resolution)
    images = dataset.manifest.splits["train"].images
    if config.train.batch_size > images:
        raise RunError(f"train.batch_size is {config.train.batch_size}, but there are only {images} training images.")
    if not (dataset.manifest.captioned or (config.model.learns_without_captions and config.encoder.kind == "clip")):
        raise RunError(f"{dataset.root} has no captions. Only `fast`, with encoder.kind=clip, learns without them.")
    if config.encoder.traits.takes_vectors and dataset.manifest.vector_size is None:
        raise RunError(
            f"{dataset.root} has no precomputed vectors. Put char-CNN-RNN-embeddings.pickle in the source's "
            "train/ and test/ folders and prepare it again, or choose another encoder.kind."
        )


def _check_folder(run: Run) -> None:
    if run.is_claimed() or not run.root.exists():
        return
    if not run.root.is_dir() or any(not child.name.startswith(".") for child in run.root.iterdir()):
        raise RunError(f"{run.root} is neither empty nor a run, and nothing in it will be replaced. Change --out.")


def _settings(run: Run) -> dict[str, Any]:
    identity = run.identity()
    return run.config().by_key() | ({DATA: identity["fingerprint"][:12]} if identity else {})


def _differences(old: dict[str, Any], new: dict[str, Any], prefixes: tuple[str, ...]) -> dict[str, tuple[Any, Any]]:
    keys = (key for key in new if key in old and key.startswith(prefixes))
    return {key: (old[key], new[key]) for key in keys if old[key] != new[key]}


def _describe(differences: dict[str, tuple[Any, Any]]) -> str:
    return "; ".join(f"{key} was {old}, now {new}" for key, (old, new) in differences.items())


def _check_continuation(run: Run, settings: dict[str, Any]) -> None:
    """A setting is binding once something trained with it is saved."""
    step = run.checkpoints["gan"].latest()
    binding: tuple[str, ...] = ()
    if step or run.snapshots.steps():
        binding = (*_BINDS_ENCODER, "model.", "train.batch_size", "train.group_size")
    elif run.encoders.steps() or run.checkpoints["encoder"].steps():
        binding = _BINDS_ENCODER
    if differences := _differences(_settings(run), settings, binding):
        raise RunError(f"{run.root} was started differently: {_describe(differences)}.\nUndo that, or change --out.")
    if step and 0 < settings["train.steps"] < step:
        raise RunError(f"{run.root} is at step {step}, past train.steps={settings['train.steps']}. Ask for more steps.")


def _check_branch(origin: UPath, config: RunConfig, settings: dict[str, Any]) -> None:
    parent = Run(origin.parent.parent)
    if not (parent.exists() and origin.parent == parent.checkpoints["gan"].root and origin.exists()):
        raise RunError(f"{origin} is not a run's checkpoint. Give a folder such as RUN/checkpoints/step-00050000.")
    differences = {
        key: (old, new)
        for key, (old, new) in _differences(_settings(parent), settings, (DATA, "encoder.", "model.")).items()
        # Rates and loss weights may change, as long as no part of a network appears or goes.
        if not (
            key == "model.halve_rate_every" or (key.startswith("model.") and isinstance(new, float) and old and new)
        )
    }
    if differences:
        raise RunError(f"A branch needs the data and networks of {parent.root}: {_describe(differences)}.")
    if config.train.is_reached(done := Done.of(bundle.read_fields(origin, "checkpoint"))):
        raise RunError(f"{origin} is at step {done.step}. A branch needs a larger {config.train.key}.")


def _branch(origin: UPath, run: Run) -> None:
    parent = Run(origin.parent.parent)
    if (best := parent.encoders.latest()) is not None:
        _copy(parent.encoders[best], run.encoders)
    _copy(origin, run.checkpoints["gan"])


def _reused_encoder(config: RunConfig) -> UPath:
    other = Run(config.encoder.path)
    if (other.root / "encoder.json").exists():
        return other.root
    if (best := other.encoders.latest()) is None:
        raise RunError(f"encoder.path: {other.root} has no DAMSM encoder. Give a run, or what `import-encoder` wrote.")
    return other.encoders[best]


def _copy(folder: UPath, series: Series) -> None:
    """So that a run never depends on another run's files."""
    index = f"{series.kind}.json"
    files = {bundle.TENSORS: bundle.read_tensor_file(folder, series.kind), index: storage.read(folder / index)}
    series.publish(bundle.read_fields(folder, series.kind)["step"], files)


def _fetch_weights(config: RunConfig, reused: UPath | None) -> None:
    encoder = bundle.read_fields(reused, "encoder")["text"]["config"] if reused else config.encoder.model_dump()
    for repository in *config.model.pretrained_networks, *config.encoder.traits.pretrained_networks(encoder):
        weights.hub_file(repository)
