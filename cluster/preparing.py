"""Who does `prepare`'s work: a Ray cluster, or threads where starting one would take longer than it saves."""

import contextlib
import functools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from upath import UPath

from t2igan.cluster import machine
from t2igan.cluster.monitor import telemetry
from t2igan.cluster.monitor.display import Display
from t2igan.cluster.ray.connection import connected
from t2igan.shards import storage
from t2igan.shards.convert import convert
from t2igan.shards.manifest import UNFINISHED
from t2igan.shards.plan import ShardPlan
from t2igan.shards.prepare import Job, Map

# Decoding, scaling and encoding release the GIL. The rest of the work keeps threads from filling a large machine.
MAX_THREADS, MAX_IMAGES_FOR_FEW_THREADS = 8, 50_000


@contextlib.contextmanager
def workers(
    root: UPath, plans: list[ShardPlan], address: str | None, count: int | None, display: Display
) -> Iterator[Map]:
    at_once, images = count or machine.cores(), sum(len(plan.records) for plan in plans)
    needs_ray = address or (at_once > MAX_THREADS and images > MAX_IMAGES_FOR_FEW_THREADS)
    converted = 0

    def readings() -> list[telemetry.Reading]:
        return [("shards_written", (), converted), ("shards_planned", (), len(plans))]

    def reporting(job: Job, plans: list[ShardPlan]) -> Iterator[Any]:
        nonlocal converted
        for done, result in enumerate(run(job, plans), 1):
            converted += job is convert
            report(f"{'Converted' if job is convert else 'Wrote'} {done}/{len(plans)} shards", done, len(plans))
            yield result

    with (
        telemetry.serving(root, readings),
        _on_ray(root, plans, address, count, display) if needs_ray else _on_threads(root, at_once) as run,
        display.progress() as report,
    ):
        yield reporting


@contextlib.contextmanager
def _on_threads(root: UPath, count: int) -> Iterator[Map]:
    threads = ThreadPoolExecutor(min(count, 2 * MAX_THREADS), "prepare")
    try:
        yield lambda job, plans: threads.map(functools.partial(job, root), plans)
    finally:
        threads.shutdown(cancel_futures=True)


@contextlib.contextmanager
def _on_ray(
    root: UPath, plans: list[ShardPlan], address: str | None, count: int | None, display: Display
) -> Iterator[Map]:
    with display.logging_to(root / UNFINISHED / "ray.log"), connected(address, count or 1):
        from t2igan.cluster.ray import nodes, sharding

        image = plans[0].records[0].image
        assert image
        marker = str(root / UNFINISHED / "purpose")
        nodes.require_on_every_node(
            {image.path: storage.locate(image.path).exists, str(root): storage.locate(marker).exists}
        )
        yield functools.partial(sharding.map_on_ray, root, count)
