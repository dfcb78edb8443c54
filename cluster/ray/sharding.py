"""Writes shards on Ray Data."""

import functools
import math
import pickle
from collections.abc import Callable
from typing import Any

import ray.data
from upath import UPath

from t2igan.shards import storage
from t2igan.shards.plan import ShardPlan
from t2igan.shards.write import write_shard

IMAGES_A_TASK = 1000


def write_on_ray(root: UPath, plans: list[ShardPlan], written: Callable[[], None], workers: int | None = None) -> None:
    """Ray's own `write_webdataset` is neither repeatable nor safe to run twice."""
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = False
    # Starting a task takes as long as writing a small shard, so a task takes several of those.
    at_once = workers or int(ray.cluster_resources().get("CPU", 1))
    tasks = at_once * max(2, math.ceil(sum(len(plan.records) for plan in plans) / IMAGES_A_TASK / at_once))
    rows = ray.data.from_items([{"plan": pickle.dumps(p)} for p in plans], override_num_blocks=min(tasks, len(plans)))
    results = rows.map(functools.partial(_write, root=str(root)), compute=ray.data.TaskPoolStrategy(size=workers))
    for result in results.iter_rows():
        if result["error"]:
            raise OSError(result["error"])
        written()


def _write(row: dict[str, Any], root: str) -> dict[str, str]:
    try:
        write_shard(storage.locate(root), pickle.loads(row["plan"]))
    except OSError as error:
        return {"error": f"Cannot write to {root}: {error.strerror or error}"}
    return {"error": ""}
