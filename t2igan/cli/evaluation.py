"""evaluate, report, study and tally."""

import json as jsonlib
import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number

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
    measure: list[str] | None = None,
    samples: Annotated[int | None, Parameter(validator=Number(gte=2, lte=500_000))] = None,
    split: Literal["test", "val", "train"] = "test",
    resolution: int | None = None,
    seed: Annotated[int, Parameter(validator=Number(gte=0))] = 0,
    protocol: str | None = None,
    save_images: Path | None = None,
    save_nearest: Path | None = None,
    save_statistics: Path | None = None,
    batch_size: Annotated[int | None, Positive] = None,
    address: str | None = None,
    replicas: Annotated[int, Positive] = 1,
    plugin: list[Path] | None = None,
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
        A measure beyond FID and IS, such as kid, dinov2 or siglip, or all. May be repeated.
    samples
        Images to generate. By default the run's eval.samples, else 30000.
    split
        Whose captions and real images to use.
    resolution
        Score a coarser stage's images.
    seed
        Decides the noise.
    protocol
        df-gan or galip: make the images as that paper's code does. Give its .npz file as --reference.
    save_images
        A new folder for the generated and real images that were scored, for another tool to check.
    save_nearest
        A PNG file for the samples most like copies, beside their nearest training images.
    save_statistics
        An .npz file for the real images' statistics, to use as a --reference.
    batch_size
        Images through the networks at once. It does not change the score.
    address
        A Ray cluster's HOST:PORT, to score on a pool there. Without one, this process does the work.
    replicas
        The most replicas of that pool.
    plugin
        A Python file that adds the model, or a measure. May be repeated.
    json
        Print one JSON object.
    """
    from t2igan import scoring

    score = scoring.evaluate(
        model,
        data=data,
        images=images,
        reference=reference,
        extractor=extractor,
        weights=weights,
        measures=measure,
        samples=samples,
        split=split,
        resolution=resolution,
        seed=seed,
        protocol=protocol,
        save_images=save_images,
        save_nearest=save_nearest,
        save_statistics=save_statistics,
        batch_size=batch_size,
        address=address,
        replicas=replicas,
        plugins=plugin or (),
    )
    print(jsonlib.dumps(score) if json else score)


def report(
    *runs: str,
    out: Path = Path("report.html"),
    mosaic: Annotated[int, Parameter(validator=Number(gte=0, lte=50))] = 10,
    plugin: list[Path] | None = None,
) -> None:
    """Write one self-contained HTML page about one run, or several side by side.

    Parameters
    ----------
    runs
        Run directories, or folders of them. Runs that differ only in their seed are taken together.
    out
        The page.
    mosaic
        Images along a side of the t-SNE mosaic. The paper has 50; 0 leaves it out.
    plugin
        A Python file that adds a model, or a measure. May be repeated.
    """
    from t2igan.gan import plugins
    from t2igan.pages.report import write_report

    plugins.load(plugin or ())
    print(write_report(runs, out, mosaic))


def study(
    *models: str,
    data: str | None = None,
    out: Path = Path("study.html"),
    captions: Annotated[int, Parameter(validator=Number(gte=1, lte=1000))] = 50,
    seed: Annotated[int, Parameter(validator=Number(gte=0))] = 0,
    plugin: list[Path] | None = None,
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
    plugin
        A Python file that adds a model. May be repeated.
    """
    from t2igan.gan import plugins
    from t2igan.pages.study import write_study

    plugins.load(plugin or ())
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

    result = count_votes(key, votes, lambda note: print(note, file=sys.stderr))
    lines = [f"{share:6.2f}%  {model}" for model, share in result["pss"].items()]
    print(
        jsonlib.dumps(result)
        if json
        else "\n".join([f"{result['votes']} votes from {result['voters']} voters", *lines])
    )
