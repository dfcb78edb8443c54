"""The driver's side of `train`. Ray is imported only once a connection is being made."""

import threading

from t2igan.cluster.errors import RunError, Stopped
from t2igan.cluster.evaluation.request import check_scoring
from t2igan.cluster.evaluation.scorekeeper import Backlog
from t2igan.cluster.monitor.display import Display
from t2igan.cluster.monitor.status import read_status
from t2igan.cluster.monitor.watch import watching
from t2igan.cluster.ray.connection import connected, require_listener
from t2igan.cluster.ray.scoring import scoring_beside
from t2igan.cluster.run import lease
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.launch import Launch
from t2igan.cluster.run.signals import stop_on_signals
from t2igan.shards.dataset import Dataset


def require_workers_in_reach(config: RunConfig, address: str | None) -> None:
    if address:
        require_listener(address)
    elif config.train.device == "gpu":
        from t2igan.cluster.trainer.ranks import require_gpu

        require_gpu()


def train(launch: Launch, address: str | None, display: Display) -> None:
    run, config, dataset = launch.run, launch.config, launch.dataset
    require_workers_in_reach(config, address)  # Before the run directory is made.
    if config.eval.every:
        check_scoring(config, dataset)
    with launch.admitted(display.say) as state:
        if run.is_trained() and not (config.eval.every and Backlog(run, dataset)):
            display.say(f"{run.root} has already taken its {run.done().step} steps. Raise {config.train.key} to go on.")
            return
        stop = threading.Event()
        # Signals twice: Ray must not be interrupted while it starts, and then it sets a SIGTERM handler of its own.
        with (
            stop_on_signals(stop),
            display.logging_to(run.log),
            watching(run, display),
            connected(address, config.train.workers),
            stop_on_signals(stop),
        ):
            if stop.is_set():
                raise Stopped
            _train_and_score(launch, state, stop, display)
        if config.eval.every and run.done().step in read_status(run).failed_scores:
            raise RunError("Training is done, but its last snapshot has no score. The same command tries again.")


def check_nodes(run: Run | None, dataset: Dataset) -> None:
    from t2igan.cluster.ray import nodes

    data, fingerprint = str(dataset.root), dataset.manifest.fingerprint
    probes = {f"the data, {data}": lambda: Dataset(data).manifest.fingerprint == fingerprint}
    if run:
        root, identity = str(run.root), run.read("run")
        probes[f"the run directory, {root}"] = lambda: Run(root).read("run") == identity
    nodes.require_on_every_node(probes)


def _train_and_score(launch: Launch, state: lease.State, stop: threading.Event, display: Display) -> None:
    from t2igan.cluster.ray import nodes
    from t2igan.cluster.ray.supervisor import Supervisor

    run, config = launch.run, launch.config.train
    check_nodes(run, launch.dataset)
    state.detail = "looking for workers"
    # A run that has trained before was known to fit, so it may go on with what is left of its cluster.
    on_gpu = nodes.choose_gpus(config, config.min_workers if run.read("progress") else config.workers, stop)
    with scoring_beside(run, launch.dataset, state, stop, config.workers * on_gpu, display.say):
        Supervisor(run, state, on_gpu, stop, display.say).train()
