"""The driver's side of `prepare`, `train` and `evaluate`. Ray is imported only once a connection is being made."""

import contextlib
import os
import signal
import threading
import uuid
from collections.abc import Iterator
from concurrent.futures import wait

from upath import UPath

from t2igan.cluster.errors import RunError, Stopped
from t2igan.cluster.evaluation.chunks import Extract
from t2igan.cluster.evaluation.collector import Collector
from t2igan.cluster.evaluation.request import check_scoring
from t2igan.cluster.evaluation.scorekeeper import Backlog, Scorekeeper
from t2igan.cluster.monitor import telemetry
from t2igan.cluster.monitor.display import Display
from t2igan.cluster.monitor.status import read_status
from t2igan.cluster.ray.connection import connected, require_listener
from t2igan.cluster.run import admission, lease
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.config.evaluation import EvalConfig
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.warm_start import Origin
from t2igan.shards import storage
from t2igan.shards.dataset import Dataset
from t2igan.shards.plan import ShardPlan
from t2igan.shards.write import UNFINISHED


def write_shards(
    root: UPath, plans: list[ShardPlan], address: str | None, workers: int | None, display: Display
) -> None:
    written = 0

    def readings() -> list[telemetry.Reading]:
        return [("shards_written", (), written), ("shards_planned", (), len(plans))]

    def count() -> None:
        nonlocal written
        written += 1
        report(f"{written}/{len(plans)} shards", written, len(plans))

    with (
        telemetry.serving(root, readings),
        display.logging_to(root / UNFINISHED / "ray.log"),
        display.progress() as report,
        connected(address, workers or 1),
    ):
        from t2igan.cluster.ray import nodes, sharding

        image, marker = plans[0].records[0].path or "", str(root / UNFINISHED / "purpose")
        nodes.require_on_every_node({image: storage.locate(image).exists, str(root): storage.locate(marker).exists})
        sharding.write_on_ray(root, plans, count, workers)


def train(run: Run, config: RunConfig, dataset: Dataset, origin: Origin, address: str | None, display: Display) -> None:
    if address:
        require_listener(address)  # Before the run directory is made.
    elif config.train.device == "gpu":
        from t2igan.cluster.trainer.ranks import require_gpu

        require_gpu()
    if config.eval.every:
        check_scoring(config, dataset)
    with admission.admitted(run, config, dataset, origin, display.say) as state:
        if run.is_trained() and not (config.eval.every and Backlog(run, dataset)):
            steps = read_status(run).step
            display.say(f"{run.root} has already taken its {steps} steps. Raise {config.train.key} to go on.")
            return
        with (
            display.logging_to(run.log),
            telemetry.serving(run.root, lambda: telemetry.run_readings(read_status(run))) as url,
        ):
            display.say(f"Prometheus metrics: {url}")
            stop = threading.Event()
            # Twice: Ray must not be interrupted while it starts, and then it sets a SIGTERM handler of its own.
            with _stop_on_signals(stop), connected(address, config.train.workers), _stop_on_signals(stop):
                if stop.is_set():
                    raise Stopped
                _check_nodes(run, dataset)
                with display.following(lambda: read_status(run)):
                    _train_and_score(run, dataset, state, stop, display)
        if config.eval.every and run.done().step in read_status(run).failed_scores:
            raise RunError("Training is done, but its last snapshot has no score. The same command tries again.")


@contextlib.contextmanager
def pool_on_cluster(address: str, config: EvalConfig) -> Iterator[Extract]:
    with connected(address):
        from t2igan.cluster.ray.pool import scoring_pool

        with scoring_pool(f"t2igan-{uuid.uuid4().hex[:12]}", config) as extract:
            yield extract


def _train_and_score(run: Run, dataset: Dataset, state: lease.State, stop: threading.Event, display: Display) -> None:
    from t2igan.cluster.ray import nodes
    from t2igan.cluster.ray.supervisor import Supervisor, in_background

    config = run.config()
    # A run that has trained before was known to fit, so it may go on with what is left of its cluster.
    on_gpu = nodes.choose_gpus(config.train, config.train.min_workers if run.read("progress") else config.train.workers)
    supervisor = Supervisor(run, state, on_gpu, stop, display.say)
    if not config.eval.every:
        supervisor.train()
        return

    from t2igan.cluster.ray.pool import scoring_pool

    name = f"t2igan-{storage.sha256(os.fsencode(str(run.root)))[:12]}"
    training_over, abandoned = threading.Event(), threading.Event()

    def report(text: str, *_: float) -> None:
        if training_over.is_set():
            state.detail = f"scoring: {text}"

    with scoring_pool(name, config.eval, config.train.workers * on_gpu, training_over) as extract:
        scorekeeper = Scorekeeper(run, dataset, Collector(extract, report), display.say)
        scoring = in_background(lambda: scorekeeper.follow(training_over, abandoned))
        try:
            supervisor.train()
            state.detail = "scoring"
            training_over.set()
            while not wait([scoring], timeout=0.25).done:
                if stop.is_set():
                    raise Stopped
            state.detail = ""
            scoring.result()
        finally:
            abandoned.set()


def _check_nodes(run: Run, dataset: Dataset) -> None:
    from t2igan.cluster.ray import nodes

    root, identity, data, fingerprint = str(run.root), run.read("run"), str(dataset.root), dataset.manifest.fingerprint
    nodes.require_on_every_node(
        {
            f"the data, {data}": lambda: Dataset(data).manifest.fingerprint == fingerprint,
            f"the run directory, {root}": lambda: Run(root).read("run") == identity,
        }
    )


@contextlib.contextmanager
def _stop_on_signals(stop: threading.Event) -> Iterator[None]:
    """The first Ctrl-C, or a SIGTERM, asks for a checkpoint. A second Ctrl-C leaves at once."""

    def handle(number: int, _: object) -> None:
        if stop.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        stop.set()

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in signal.SIGINT, signal.SIGTERM:
                stack.callback(signal.signal, number, signal.signal(number, handle))
        yield
