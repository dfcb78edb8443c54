"""evaluate, report, study and tally."""

import contextlib
import json as jsonlib
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

MeasureName = Literal["kid", "precision_recall", "r_precision", "clip_score", "vs", "class_is", "all"]
Positive = Parameter(validator=Number(gte=1))


def evaluate(
    model: str | None = None,
    /,
    *,
    data: str | None = None,
    images: Path | None = None,
    reference: Path | None = None,
    extractor: Literal["standard", "torchvision"] | None = None,
    weights: Path | None = None,
    measure: list[MeasureName] | None = None,
    samples: Annotated[int | None, Parameter(validator=Number(gte=2, lte=500_000))] = None,
    split: Literal["test", "train"] = "test",
    resolution: int | None = None,
    seed: Annotated[int, Parameter(validator=Number(gte=0))] = 0,
    batch_size: Annotated[int | None, Positive] = None,
    address: str | None = None,
    replicas: Annotated[int, Positive] = 1,
    json: bool = False,
) -> None:
    """Score a snapshot against shards, or a folder of images against another.

    Parameters
    ----------
    model
        A snapshot, or a run, whose best snapshot is used.
    data
        The shards with the captions and real images. By default, those that the run was trained on.
    images
        A folder of any model's images, to score in place of a snapshot.
    reference
        A folder of real images (with --images), or an .npz file of their statistics.
    extractor
        By default the run's, else standard. Scores of different extractors cannot be compared.
    weights
        A local copy of the standard extractor's weights.
    measure
        A measure beyond FID and IS. May be repeated.
    samples
        Images to generate. By default the run's eval.samples, else 30000.
    split
        Whose captions and real images to use.
    resolution
        Score a coarser stage's images.
    seed
        Decides the noise.
    batch_size
        Images through the networks at once. It does not change the score.
    address
        A Ray cluster's HOST:PORT, to score on a pool there. Without one, this process does the work.
    replicas
        The most replicas of that pool.
    json
        Print one JSON object.
    """
    from t2igan import scoring
    from t2igan.cluster.errors import RunError
    from t2igan.cluster.evaluation import evaluator as evaluation
    from t2igan.cluster.evaluation.request import Extractor, fetch_weights
    from t2igan.cluster.monitor.display import Display
    from t2igan.cluster.ray import connection, driver
    from t2igan.cluster.run.directory import find_snapshot
    from t2igan.shards import storage
    from t2igan.shards.dataset import Dataset

    if bool(model) == bool(images) or (images and not reference):
        raise RunError("Give a run or a snapshot, or else both --images and --reference.")
    snapshot = find_snapshot(model) if model else None
    config, trained_on = scoring.defaults_for(snapshot, extractor, weights, samples)
    dataset = Dataset(scoring.required_data(data or trained_on)) if snapshot else None
    asked = config.measures if measure is None and not reference else measure or []
    measures = scoring.all_measures(dataset, reference) if "all" in asked else asked
    config = config.model_copy(update={"measures": measures, "replicas": replicas})

    display = Display()
    with contextlib.ExitStack() as stack:
        extract = evaluation.in_this_process(batch_size)
        if address := connection.chosen_address(address):
            stack.enter_context(display.logging_to(storage.cache_folder("logs") / "evaluate.log"))
            extract = stack.enter_context(driver.pool_on_cluster(address, config))
        fetch_weights(config)
        evaluator = evaluation.Evaluator(
            Extractor(config.extractor, config.weights), extract, stack.enter_context(display.progress())
        )
        if snapshot and dataset:
            score = evaluator.score_snapshot(
                snapshot,
                dataset,
                config.samples,
                config.measures,
                split=split,
                resolution=resolution,
                seed=seed,
                statistics=reference,
            )
        elif images and reference:
            score = evaluator.score_folder(images, reference, config.measures)
    print(jsonlib.dumps(score) if json else scoring.as_text(score))


def report(
    *runs: str, out: Path = Path("report.html"), mosaic: Annotated[int, Parameter(validator=Number(gte=0, lte=50))] = 10
) -> None:
    """Write one self-contained HTML page about one run, or several side by side.

    Parameters
    ----------
    runs
        Run directories.
    out
        The page.
    mosaic
        Images along a side of the t-SNE mosaic. The paper has 50; 0 leaves it out.
    """
    from t2igan.pages.report import write_report

    print(write_report(runs, out, mosaic))


def study(
    *models: str,
    data: str | None = None,
    out: Path = Path("study.html"),
    captions: Annotated[int, Parameter(validator=Number(gte=1, lte=1000))] = 50,
    seed: Annotated[int, Parameter(validator=Number(gte=0))] = 0,
) -> None:
    """Write MS-GAN's user study: a blind page for the voters, and a key to keep from them.

    Parameters
    ----------
    models
        Two or more runs or snapshots.
    data
        The shards whose test captions to use. By default, those that the first run was trained on.
    out
        The page. Its key is written beside it.
    captions
        How many captions each voter judges.
    seed
        Decides the captions and the noise.
    """
    from t2igan.pages.study import write_study

    print(*write_study(models, data, out, captions, seed), sep="\n")


def tally(key: Path, /, *votes: Path, json: bool = False) -> None:
    """Count a user study's votes into the perceptual similarity score.

    Parameters
    ----------
    key
        The key that `study` wrote.
    votes
        The files that the voters saved.
    json
        Print one JSON object.
    """
    from t2igan.pages.study import count_votes

    result = count_votes(key, votes)
    lines = [f"{share:6.2f}%  {model}" for model, share in result["pss"].items()]
    print(
        jsonlib.dumps(result)
        if json
        else "\n".join([f"{result['votes']} votes from {result['voters']} voters", *lines])
    )
