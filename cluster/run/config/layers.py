"""How presets, a user's files and --set arguments add up, so that a run means the same at any size."""

import math
from collections.abc import Sequence
from typing import Any

from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.config.length import with_whole_length
from t2igan.cluster.run.config.train import is_count

Tables = dict[str, dict[str, Any]]


def merged(layers: Sequence[Tables]) -> Tables:
    tables: Tables = {}
    for layer in layers:
        for name, table in layer.items():
            tables[name] = tables.get(name, {}) | (with_whole_length(table) if name in ("train", "encoder") else table)
    return tables


def combined(presets: Sequence[Tables], own: Sequence[Tables]) -> RunConfig:
    """Each layer overrides those before it. Raises pydantic's error."""
    presets = [_in_groups(preset) for preset in presets]
    tables = merged([*presets, *own])
    train = tables.setdefault("train", {})
    inherited = train.get("group_size")
    if _batch_overrules_group([*presets, *own], train.get("batch_size")):
        _fit_group(train)
    config = RunConfig.model_validate(tables)
    if inherited != config.train.group_size:
        config.train.note_inherited_group(inherited)
    designed = merged(presets).get("train", {})
    if not (batch := designed.get("batch_size", designed.get("group_size"))):
        return config
    return _at_equal_images(config, config.train.batch_size / batch, given=merged(own))


def _in_groups(preset: Tables) -> Tables:
    """A preset's batch is that of one worker."""
    train = dict(preset.get("train", {}))
    if "batch_size" in train and "group_size" not in train:
        train["group_size"] = train.pop("batch_size")
    return preset | {"train": train}


def _batch_overrules_group(layers: Sequence[Tables], batch: Any) -> bool:
    """It does if it was given later, unless the group came with that very batch, as in a run's stored settings."""
    is_given_later = False
    for train in (layer.get("train", {}) for layer in reversed(layers)):
        if "group_size" in train:
            return is_given_later and (batch is None or train.get("batch_size") != batch)
        is_given_later |= bool(train.keys() & {"batch_size", "accumulate"})
    return False


def _fit_group(train: dict[str, Any]) -> None:
    """Keeps the inherited size if the batch allows, and else takes the nearest that divides each worker's pass."""
    wanted, workers, passes = train.pop("group_size", None), train.get("workers", 1), train.get("accumulate", 1)
    if not all(map(is_count, (wanted, workers, passes))):
        return
    batch = train.setdefault("batch_size", wanted * workers)
    if not is_count(batch):
        return
    if batch % wanted == 0 and batch >= wanted * workers * passes:
        train["group_size"] = wanted
    elif batch % (workers * passes) == 0 and (each := batch // (workers * passes)) > 1:
        sizes = [size for size in range(2, min(each, 64 * wanted) + 1) if each % size == 0] or [each]
        train["group_size"] = min(sizes, key=lambda size: abs(math.log(size / wanted)))


def _at_equal_images(config: RunConfig, ratio: float, given: Tables) -> RunConfig:
    """What a preset counts in steps keeps its meaning in images when the batch is `ratio` times the preset's."""
    values = {
        ("train", "steps"): math.ceil(config.train.steps / ratio),
        ("eval", "every"): math.ceil(config.eval.every / ratio),
        ("model", "average_decay"): config.model.average_decay**ratio,
    }
    changes = {
        table: getattr(config, table).model_copy(update={key: value})
        for (table, key), value in values.items()
        if key not in given.get(table, {})
    }
    return config.model_copy(update=changes)
