"""The HTTP API of one run or snapshot. No request names a path."""

import base64
import itertools
import threading
import warnings
from typing import Annotated

import pydantic
from fastapi import APIRouter, HTTPException

import t2igan
from t2igan import scoring
from t2igan.cluster.evaluation.collector import Collector, in_this_process
from t2igan.cluster.evaluation.record import record
from t2igan.cluster.evaluation.request import of_snapshot
from t2igan.cluster.run.config.evaluation import MeasureName
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.journal import Line
from t2igan.gan.errors import CaptionWarning
from t2igan.gan.files import pictures
from t2igan.gan.settings import Settings

MAX_IMAGES, MAX_SAMPLES = 64, 50_000


class GenerateRequest(Settings):
    captions: list[Annotated[str, pydantic.Field(min_length=1)]] = pydantic.Field(min_length=1)
    """The texts to draw."""
    count: pydantic.PositiveInt = 1
    """Images for each caption. A request may ask for 64 in all."""
    seed: int = 0
    """The seed of each caption's first image; the others count up from it."""
    truncation: float | None = None
    """Draw noise within this many standard deviations."""


class Picture(Settings):
    caption: str
    seed: int
    png: str


class GenerateAnswer(Settings):
    step: int
    """The snapshot's training step."""
    images: list[Picture]
    """Each has its caption, its seed, and png: the file in base64."""
    warnings: list[str]
    """Unknown words, and captions that were cut."""


class ScoreRequest(Settings):
    step: int | None = None
    """Which of the run's snapshots. By default, the one that generates."""
    samples: int | None = pydantic.Field(None, ge=2, le=MAX_SAMPLES)
    """Images to generate. By default, the run's eval.samples."""
    measures: tuple[MeasureName, ...] = ()
    """Beyond FID and IS: kid, precision_recall, r_precision, clip_score, vs, class_is."""
    seed: pydantic.NonNegativeInt = 0
    """Decides the noise."""


def endpoints(location: str, data: str | None) -> APIRouter:
    model, run, router = t2igan.load(location), Run(location), APIRouter()
    origin, collector = scoring.Origin.of(model.path), Collector(in_this_process())
    generating, evaluating = threading.Lock(), threading.Lock()
    warnings.simplefilter("ignore", CaptionWarning)  # They go to the caller instead.

    @router.post("/generate")
    def generate(request: GenerateRequest) -> GenerateAnswer:
        """Images for a batch of captions: the same ones that `t2igan generate` makes."""
        if len(request.captions) * request.count > MAX_IMAGES:
            raise HTTPException(422, f"A request may ask for at most {MAX_IMAGES} images.")
        with generating:
            notes = [note for caption in request.captions for note in model.review(caption)]
            made = model.generate(
                request.captions, seed=request.seed, count=request.count, truncation=request.truncation
            )
        asked = itertools.product(request.captions, range(request.seed, request.seed + request.count))
        images = [
            Picture(caption=caption, seed=seed, png=base64.b64encode(pictures.png(picture)).decode())
            for (caption, seed), picture in zip(asked, made, strict=True)
        ]
        return GenerateAnswer(step=model.step, images=images, warnings=notes)

    @router.post("/score")
    def score(request: ScoreRequest) -> Line:
        """Scores a snapshot on the test split, and answers when that is done. One runs at a time; another gets 429."""
        snapshot = model.path
        if request.step is not None and request.step != model.step:
            if request.step not in run.snapshots.steps():
                raise HTTPException(404, f"There is no snapshot of step {request.step}.")
            snapshot = run.snapshots[request.step]
        if not evaluating.acquire(blocking=False):
            raise HTTPException(429, "Another score is being made. Try again when it is done.")
        try:
            config = origin.config(samples=request.samples, measures=request.measures)
            work = of_snapshot(snapshot, origin.dataset(data), config, seed=request.seed, cache_gb=origin.cache_gb)
            return record(work, collector.evidence(work))
        finally:
            evaluating.release()

    @router.get("/scores")
    def scores() -> list[Line]:
        """The scores made during training."""
        return run.scores.read()

    return router
