"""demo, train, submit, status and import-encoder."""

import dataclasses
import json as jsonlib
import os
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number


def demo(*, out: Path = Path("t2igan-demo")) -> None:
    """Draw captioned shapes, then prepare, train, score and generate. Takes a few minutes on two cores.

    Parameters
    ----------
    out
        A new folder, or that of an earlier demo to go on with.
    """
    from t2igan.demo.tour import run_demo

    run_demo(out)


def train(
    config: str,
    /,
    *,
    data: str,
    out: str,
    set: list[str] | None = None,
    origin: Annotated[str | None, Parameter(name="--from")] = None,
    init: str | None = None,
    address: str | None = None,
) -> None:
    """Train a model, or go on from its last checkpoint.

    Parameters
    ----------
    config
        A TOML file, or a preset: fast, {fast,msgan,ppan}-small, {msgan,attngan}-{cub,coco}, ppan-{cub,flowers,coco}.
    data
        What `prepare` wrote: a folder, or an s3:// or http(s):// address.
    out
        The run directory: a folder, or an s3:// address.
    set
        Change one setting, as in --set train.workers=2. May be repeated.
    origin
        Start a new run from another's checkpoint, RUN/checkpoints/step-NNNNNNNN.
    init
        Start a new run from the weights of a run or snapshot, on any data and at the same or a higher resolution.
    address
        A Ray cluster's HOST:PORT, or auto. Without one, an embedded Ray is started.
    """
    from t2igan.settings import load_config

    under_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
    workers = [f"train.workers={os.environ['WORLD_SIZE']}"] if under_torchrun else []
    settings = load_config(config, [*(set or []), *workers])

    from t2igan.cluster.monitor.display import Display
    from t2igan.cluster.run.directory import Run
    from t2igan.cluster.run.warm_start import origin_of
    from t2igan.shards.dataset import Dataset

    run, dataset, display = Run(out), Dataset(data, settings.data.cache_gb), Display()
    start = origin_of(origin, init)
    if under_torchrun:
        from t2igan.cluster.trainer.standalone import train_under_launcher

        train_under_launcher(run, settings, dataset, start, display)
    else:
        from t2igan.cluster.ray import connection, driver

        driver.train(run, settings, dataset, start, connection.chosen_address(address), display)
        display.say(f"Done. `t2igan generate` will use {run.best_snapshot()}")


def submit(
    *command: Annotated[str, Parameter(allow_leading_hyphen=True)],
    address: Annotated[str, Parameter(env_var="RAY_API_SERVER_ADDRESS")] = "http://127.0.0.1:8265",
    detach: bool = False,
    follow: str | None = None,
    stop: str | None = None,
) -> None:
    """Run prepare, train or evaluate as a Ray job.

    Parameters
    ----------
    command
        The command and its arguments, with paths as the cluster sees them. A train config is read here.
    address
        The cluster's Jobs API, on its dashboard port.
    detach
        Print the job's name and return.
    follow
        Show the output of the job of this name until it ends.
    stop
        Stop the job of this name. Training saves a checkpoint first.
    """
    from t2igan.cli.submission import submit

    submit(list(command), address, detach, follow, stop)


def status(run: str, /, *, json: bool = False) -> None:
    """Show how a run is doing.

    Parameters
    ----------
    run
        The run directory.
    json
        Print one JSON object.
    """
    from t2igan.cluster.monitor.status import read_status
    from t2igan.cluster.run.directory import Run

    found = read_status(Run.existing(run))
    print(jsonlib.dumps(dataclasses.asdict(found)) if json else found.table())


def import_encoder(
    text: Path,
    image: Path,
    captions: Path,
    /,
    *,
    out: str,
    max_words: Annotated[int, Parameter(validator=Number(gte=1, lte=512))] = 18,
) -> None:
    """Convert AttnGAN's published DAMSM encoders, for use as encoder.path.

    Parameters
    ----------
    text
        Its text_encoder*.pth.
    image
        Its image_encoder*.pth.
    captions
        Its captions.pickle, which holds the vocabulary.
    out
        A new folder.
    max_words
        Words of a caption to read: AttnGAN has 18 for CUB and 15 for COCO.
    """
    from t2igan.cluster.run.encoder_import import import_encoder

    print(f"Train with --set encoder.path={import_encoder(text, image, captions, out, max_words)}", file=sys.stderr)
