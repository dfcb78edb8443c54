"""Training under torchrun, where the launcher starts and restarts the processes. Snapshots are not scored."""

import contextlib
import os
import signal
import threading

import torch
from torch import distributed

from t2igan.cluster.errors import USER_ERRORS, Stopped
from t2igan.cluster.monitor import telemetry
from t2igan.cluster.monitor.display import Display
from t2igan.cluster.monitor.status import read_status
from t2igan.cluster.run import admission
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.warm_start import Origin
from t2igan.cluster.trainer.loop import train
from t2igan.cluster.trainer.ranks import Ranks, require_gpu
from t2igan.shards.dataset import Dataset


def train_under_launcher(run: Run, config: RunConfig, dataset: Dataset, origin: Origin, display: Display) -> None:
    if config.train.device == "gpu":
        require_gpu()
    on_gpu = config.train.device != "cpu" and torch.cuda.is_available()
    ranks = Ranks.join(torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu"))
    stop = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: stop.set())

    with contextlib.ExitStack() as held:
        refusal = None
        if ranks.leads:
            try:
                state = held.enter_context(admission.admitted(run, config, dataset, origin))
                admission.set_aside_damaged_checkpoints(run, display.say)
                run.stop_request.unlink(missing_ok=True)
                url = held.enter_context(telemetry.serving(run.root, lambda: telemetry.run_readings(read_status(run))))
                display.say(f"Prometheus metrics: {url}")
                held.enter_context(display.following(lambda: read_status(run)))
                state.detail = ""
            except USER_ERRORS as error:
                refusal = error
        if refusal := ranks.gather(refusal)[0]:
            raise refusal
        train(run, ranks, stop.is_set)
        distributed.destroy_process_group()
        if not run.is_trained():
            raise Stopped
