"""Runs `prepare`'s jobs on Ray Data."""

import functools
import math
import pickle
from collections.abc import Iterator
from typing import Any

import ray.data
from upath import UPath

from t2igan.cluster.errors import USER_ERRORS
from t2igan.shards import storage
from t2igan.shards.plan import ShardPlan
from t2igan.shards.prepare import Job

IMAGES_A_TASK = 1000


def map_on_ray(root: UPath, workers: int | None, job: Job, plans: list[ShardPlan]) -> Iterator[Any]:
    """Ray's own `write_webdataset` is neither repeatable nor safe to run twice."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    # Starting a task takes as long as writing a small shard, so a task takes several of those.
    at_once = workers or int(ray.cluster_resources().get("CPU", 1))
    tasks = at_once * max(2, math.ceil(sum(len(plan.records) for plan in plans) / IMAGES_A_TASK / at_once))
    rows = ray.data.from_items([{"plan": pickle.dumps(p)} for p in plans], override_num_blocks=min(tasks, len(plans)))
    rows.context.execution_options.preserve_order = True
    run = functools.partial(_run, job=job, root=str(root))
    for row in rows.map(run, compute=ray.data.TaskPoolStrategy(size=workers)).iter_rows():
        if isinstance(result := pickle.loads(row["result"]), Exception):
            raise result
        yield result


def _run(row: dict[str, Any], job: Job, root: str) -> dict[str, bytes]:
    """An error that the user can mend comes back as it is, not wrapped in Ray's traceback."""
    try:
        result = job(storage.locate(root), pickle.loads(row["plan"]))
    except (*USER_ERRORS, OSError) as error:
        result = error
    return {"result": pickle.dumps(result)}
