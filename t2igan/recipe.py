"""What a run was given. It keeps all of that until it is told otherwise, whatever becomes of its preset."""

import contextlib
import json
import os
from collections.abc import Sequence
from typing import Self

import pydantic

from t2igan import settings
from t2igan.cluster.errors import RunError
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.directory import Run
from t2igan.settings import Tables

SUBMITTED = "T2IGAN_SUBMITTED_CONFIGS"  # A job cannot see the submitter's files, so their tables come in this variable.
MOST_NAMED = 5


class Recipe(pydantic.BaseModel):
    """Kept in run.json."""

    preset: str | None = None
    preset_layers: list[Tables] = []
    files: list[Tables] = []  # The user's, as last read.
    given: list[Tables] = []  # What files and --set have said, oldest first.

    @classmethod
    def read(cls, source: str, assignments: Sequence[str]) -> Self:
        preset, files = json.loads(os.environ.get(SUBMITTED, "{}")).get(source) or settings.read_source(source)
        layers = settings.preset_layers(preset) if preset else []
        given = [*files, settings.parse_assignments(assignments)]
        return cls(preset=preset, preset_layers=layers, files=files, given=given)

    @classmethod
    def of(cls, run: Run) -> Self | None:
        """None for a run of release 0.1."""
        with contextlib.suppress(pydantic.ValidationError):
            return cls.model_validate((run.identity() or {}).get("recipe"))
        return None

    def config(self) -> RunConfig:
        return settings.build_config(self.given, self.preset_layers)


def what_is_kept(config: RunConfig, now: Recipe) -> str:
    """A line that names the settings in which a run differs from what this command would start."""
    try:
        fresh = now.config().by_key()
    except RunError:
        return ""
    kept = [f"{key}={value}" for key, value in config.by_key().items() if fresh.get(key, value) != value]
    more = f" and {len(kept) - MOST_NAMED} more" if len(kept) > MOST_NAMED else ""
    return f"The run keeps its own {', '.join(kept[:MOST_NAMED])}{more}." if kept else ""


def environment_for_job(*sources: str) -> dict[str, str]:
    return {SUBMITTED: json.dumps({source: settings.read_source(source) for source in sources}, default=str)}


def resumed(run: Run, assignments: Sequence[str]) -> tuple[RunConfig, Recipe]:
    return _amended(run, Recipe.of(run), [settings.parse_assignments(assignments)])


def continued(run: Run, now: Recipe) -> tuple[RunConfig, Recipe]:
    """For `train` on a run that exists. A file tells it only what has changed in the file."""
    before, model = Recipe.of(run), run.config().model
    # Release 0.1 recorded no preset, and its `fast` ones were an MS-GAN.
    was_fast = now.preset in ("fast", "fast-small") and getattr(model, "feature_discriminators", False)
    is_same_preset = before.preset == now.preset if before else was_fast
    named = _by_key([*([] if is_same_preset else now.preset_layers), *now.given]).get(("model", "name"), model.name)
    if named != model.name:
        return now.config(), now  # One model's settings mean nothing to another.
    changes = [_changed(before.files if before else [], now.files), now.given[-1]]
    if before and before.preset and before.preset != now.preset:  # Admission decides whether that can be.
        recipe = now.model_copy(update={"given": _followed_by(before.given, changes)})
        return recipe.config(), recipe
    config, recipe = _amended(run, before, changes)
    return config, recipe.model_copy(update={"preset": now.preset, "files": now.files or recipe.files})


def _amended(run: Run, before: Recipe | None, changes: list[Tables]) -> tuple[RunConfig, Recipe]:
    stored = run.config().model_dump()
    before = before or Recipe(given=[stored])
    recipe = before.model_copy(update={"given": _followed_by(before.given, changes)})
    if run.checkpoints["gan"].steps():  # What followed from other settings, like the batch from the workers, is fixed.
        return settings.build_config([stored, *changes]), recipe
    return recipe.config(), recipe


def _followed_by(earlier: list[Tables], later: list[Tables]) -> list[Tables]:
    return [layer for layer in earlier if layer not in later] + [layer for layer in later if layer]


def _changed(before: list[Tables], now: list[Tables]) -> Tables:
    old, tables = _by_key(before), Tables()
    for (table, key), value in _by_key(now).items():
        if (table, key) not in old or old[table, key] != value:
            tables.setdefault(table, {})[key] = value
    return tables


def _by_key(layers: list[Tables]) -> dict[tuple[str, str], object]:
    return {(name, key): value for layer in layers for name, table in layer.items() for key, value in table.items()}
