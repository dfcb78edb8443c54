"""The HTTP API of one run or snapshot. No request names a path."""

import asyncio
import base64
import threading
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Annotated

from fastapi import APIRouter, Body, HTTPException, Request
from PIL import Image

from t2igan import generation, scoring
from t2igan.cluster.evaluation.collector import Collector, in_this_process
from t2igan.cluster.evaluation.record import record
from t2igan.cluster.evaluation.request import of_snapshot
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.journal import Line
from t2igan.serve.messages import MAX_IMAGES, GenerateAnswer, GenerateRequest, Picture, ScoreRequest
from t2igan.serve.studio import Studio

if TYPE_CHECKING:
    from t2igan.gan.snapshot import Wish
    from t2igan.model import Model

CLIENT_LEFT = 499


def endpoints(model: "Model", run: Run, data: str | None) -> APIRouter:
    router, studio = APIRouter(), Studio(model)
    origin, extract, evaluating = scoring.Origin.of(model.path), in_this_process(), threading.Lock()
    drawing = Body(openapi_examples={"small": {"value": {"captions": [model.example_caption], "count": 2}}})
    measuring = Body(openapi_examples={"small": {"value": {"samples": 16, "measures": ["kid"]}}})

    def encoded(wish: "Wish", image: Image.Image) -> Picture:
        png = base64.b64encode(generation.labelled_png(image, wish, model.step)).decode()
        return Picture(caption=wish.caption, seed=wish.seed, name=f"{generation.name_of(wish)}.png", png=png)

    async def picture(wish: "Wish") -> Picture:
        return await asyncio.to_thread(encoded, wish, await studio.order(wish))

    @router.post("/generate")
    async def generate(request: Annotated[GenerateRequest, drawing], connection: Request) -> GenerateAnswer:
        """Images for a batch of captions: the same ones that `t2igan generate` makes."""
        if (asked := len(request.captions) * request.count) > MAX_IMAGES:
            raise HTTPException(422, f"That makes {asked:,} images. Ask for at most {MAX_IMAGES} at a time.")
        wishes = list(model.wishes(**request.model_dump()))
        notes = [note for caption in dict.fromkeys(request.captions) for note in model.review(caption)]
        images = await _unless_abandoned(connection, asyncio.gather(*map(picture, wishes)))
        return GenerateAnswer(step=model.step, images=images, warnings=notes)

    def measure(request: ScoreRequest, abandoned: threading.Event) -> Line:
        def go_on(*_: object) -> None:
            if abandoned.is_set():
                raise HTTPException(CLIENT_LEFT)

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
            return record(work, Collector(extract, go_on).evidence(work))
        finally:
            evaluating.release()

    @router.post("/score")
    async def score(request: Annotated[ScoreRequest, measuring], connection: Request) -> Line:
        """Scores a snapshot on the test split, and answers when that is done. One runs at a time; another gets 429.

        Closing the connection ends the work.
        """
        abandoned = threading.Event()
        try:
            return await _unless_abandoned(connection, asyncio.to_thread(measure, request, abandoned))
        finally:
            abandoned.set()

    @router.get("/scores")
    def scores() -> list[Line]:
        """The scores made during training."""
        return run.scores.read()

    return router


async def _unless_abandoned[T](connection: Request, work: Awaitable[T]) -> T:
    """Cancels the work if the client leaves. Once the body is read, that is the only message that can follow."""
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(connection.receive())
    await asyncio.wait([working, leaving], return_when=asyncio.FIRST_COMPLETED)
    leaving.cancel()
    if working.cancel():
        raise HTTPException(CLIENT_LEFT)
    return working.result()
