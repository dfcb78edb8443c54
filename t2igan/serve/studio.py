"""One thread that draws for all requests, so that those which wait together share a batch."""

import asyncio
import contextlib
import queue
import threading
from concurrent.futures import Future
from typing import TYPE_CHECKING

from PIL import Image

if TYPE_CHECKING:
    from t2igan.gan.snapshot import Wish
    from t2igan.model import Model


class Studio:
    def __init__(self, model: "Model") -> None:
        self._model = model
        self._waiting: queue.SimpleQueue[tuple[Wish, Future[Image.Image]]] = queue.SimpleQueue()
        threading.Thread(target=self._work, daemon=True).start()

    def order(self, wish: "Wish") -> asyncio.Future[Image.Image]:
        """If it is cancelled before its turn, it is never drawn."""
        self._waiting.put((wish, picture := Future[Image.Image]()))
        return asyncio.wrap_future(picture)

    def _work(self) -> None:
        while True:
            batch = self._next_batch()
            try:
                drawn = self._model.draw([wish for wish, _ in batch])[self._model.sizes[-1]]
            except Exception as error:  # These requests fail, and later ones are still served.
                for _, future in batch:
                    future.set_exception(error)
            else:
                for (_, future), picture in zip(batch, drawn, strict=True):
                    future.set_result(picture)

    def _next_batch(self) -> "list[tuple[Wish, Future[Image.Image]]]":
        batch: list[tuple[Wish, Future[Image.Image]]] = []
        with contextlib.suppress(queue.Empty):
            while len(batch) < self._model.batch_size:
                wish, future = self._waiting.get(block=not batch)
                if future.set_running_or_notify_cancel():
                    batch.append((wish, future))
        return batch
