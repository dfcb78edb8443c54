"""What can be found out before any worker starts."""

import contextlib
import dataclasses
import uuid
from collections.abc import Callable, Iterator

from upath import UPath

from t2igan.cluster.check.findings import Brief
from t2igan.cluster.errors import USER_ERRORS, RunError
from t2igan.cluster.run import admission, lease
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.launch import Launch
from t2igan.cluster.run.series import Series
from t2igan.shards import storage


class Refusals(list[str]):
    """Why a run cannot start. One refusal does not hide the next."""

    def of[T](self, attempt: Callable[[], T]) -> T | None:
        try:
            return attempt()
        except (*USER_ERRORS, OSError) as error:
            if str(error) not in self:
                self.append(str(error))
            return None


@contextlib.contextmanager
def stand_in(launch: Launch) -> Iterator[Run]:
    """A hidden run on the storage of the real one, which is admitted as that would be, and then removed."""
    admission.vet(launch.run, launch.config, launch.dataset)
    if lease.is_alive(launch.run.read("state")):
        raise lease.taken(launch.run)
    run = Run(_nearest_folder(launch.run.root) / f".t2igan-check-{uuid.uuid4().hex[:8]}")
    # What a run starts from no longer counts once it has a checkpoint.
    origin = None if launch.run.checkpoints["gan"].steps() else launch.origin
    try:
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(dataclasses.replace(launch, run=run, origin=origin).admitted(lambda _: None))
            except OSError as error:
                raise RunError(f"Cannot write to {launch.run.root}: {error.strerror or error}. Change --out.") from None
            yield run
    finally:
        with contextlib.suppress(OSError):
            storage.remove_tree(run.root)


def brief(launch: Launch, admitted: Run, seconds: float) -> Brief:
    config, run = launch.config, launch.run if launch.run.checkpoints["gan"].steps() else admitted
    pretrains = config.encoder.is_pretrained_here and not (run.done().step or run.warm_start.steps())
    encoder = None if pretrains else latest_files(run.encoders)
    return Brief(config, str(launch.dataset.root), launch.run.done("encoder"), run.done(), encoder, seconds)


def latest_files(series: Series) -> dict[str, bytes] | None:
    if (step := series.latest()) is None:
        return None
    return {file.name: storage.read(file) for file in series[step].iterdir()}


def _nearest_folder(root: UPath) -> UPath:
    """So that no folder is made that would have to be left."""
    return next(place for place in (root, *root.parents) if place.is_dir()) if storage.is_local(root) else root
