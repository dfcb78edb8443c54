"""demo, train, resume, status, runs and import-encoder."""

import dataclasses
import json as jsonlib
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
    plugin: list[Path] | None = None,
    address: str | None = None,
) -> None:
    """Train a model, or go on from its last checkpoint. A run keeps each setting until it is given another.

    Parameters
    ----------
    config
        A TOML file, or a preset: fast, {fast,msgan,ppan}-small, {msgan,attngan}-{cub,coco}, ppan-{cub,flowers,coco}.
    data
        What `prepare` wrote: a folder, or an s3://, gs://, az:// or http(s):// address.
    out
        The run directory: a folder, or an s3://, gs:// or az:// address.
    set
        Change one setting, as in --set train.workers=2. May be repeated.
    origin
        Start a new run from another's checkpoint, RUN/checkpoints/step-NNNNNNNN.
    init
        Start a new run from the weights of a run or snapshot, on any data and at the same or a higher resolution.
    plugin
        A Python file that adds a model, a text encoder or a measure. May be repeated.
    address
        A Ray cluster's HOST:PORT, or auto. Without one, an embedded Ray is started.
    """
    from t2igan import training

    training.train(training.plan(config, data, out, set or [], origin, init, plugin or []), address)


def resume(
    run: str,
    /,
    *,
    set: list[str] | None = None,
    data: str | None = None,
    plugin: list[Path] | None = None,
    address: str | None = None,
) -> None:
    """Go on with a run, with the settings, data and plug-ins that it has.

    Parameters
    ----------
    run
        The run directory.
    set
        Change one setting, as in --set train.workers=2. May be repeated.
    data
        Where the run's data is now, if it has moved.
    plugin
        A file to use in place of the run's copy of the same name.
    address
        A Ray cluster's HOST:PORT, or auto. Without one, an embedded Ray is started.
    """
    from t2igan import training

    training.train(training.plan_resume(run, set or [], data, plugin or []), address)


def status(run: str, /, *, json: bool = False) -> None:
    """Show how a run is doing. Exits with 3 if it has failed or is dead.

    Parameters
    ----------
    run
        The run directory.
    json
        Print one JSON object.
    """
    from t2igan.cluster.monitor.status import read_status
    from t2igan.cluster.run.directory import Run

    found = read_status(Run.existing(run), look_for_damage=True)
    print(jsonlib.dumps(dataclasses.asdict(found)) if json else found.table())
    if found.status in ("failed", "dead"):
        sys.exit(3)


def runs(folder: str, /, *, json: bool = False) -> None:
    """List the runs in a folder and below it, with their state, progress and best score.

    Parameters
    ----------
    folder
        A folder, or an s3://, gs:// or az:// address.
    json
        Print one JSON object.
    """
    from t2igan.cluster.monitor.overview import read_overview

    found = read_overview(folder)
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
