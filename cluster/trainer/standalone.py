"""Training under torchrun, where the launcher starts and restarts the processes. Snapshots are not scored."""

import contextlib
import os
import threading

import torch
from torch import distributed

from t2igan.cluster.errors import USER_ERRORS, Stopped
from t2igan.cluster.monitor.display import Display
from t2igan.cluster.monitor.watch import watching
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.launch import Launch
from t2igan.cluster.run.signals import stop_on_signals
from t2igan.cluster.trainer.loop import train
from t2igan.cluster.trainer.ranks import Ranks, require_gpu


def join_launcher(config: RunConfig) -> Ranks:
    if config.train.device == "gpu":
        require_gpu()
    on_gpu = config.train.device != "cpu" and torch.cuda.is_available()
    return Ranks.join(torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu"))


def train_under_launcher(launch: Launch, display: Display) -> None:
    run, ranks, stop = launch.run, join_launcher(launch.config), threading.Event()
    with stop_on_signals(stop), contextlib.ExitStack() as held:
        refusal = None
        if ranks.leads:
            try:
                state = held.enter_context(launch.admitted(display.say))
                held.enter_context(watching(run, display))
                state.detail = ""
            except USER_ERRORS as error:
                refusal = error
        if refusal := ranks.gather(refusal)[0]:
            raise refusal
        run.hold()
        train(run, ranks, stop.is_set)
        distributed.destroy_process_group()
        if not run.is_trained():
            raise Stopped
