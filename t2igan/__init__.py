"""A distributed trainer for text-to-image GANs. docs/python.md shows how to drive it from Python."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from t2igan.api import Trained, check, grid, load, resume, train
    from t2igan.cluster.check.report import Report
    from t2igan.cluster.errors import DataError, ModelError, RunError, Stopped
    from t2igan.cluster.evaluation.record import Score
    from t2igan.model import Model
    from t2igan.preparing import prepare
    from t2igan.scoring import evaluate
    from t2igan.seeds import Variant
    from t2igan.shards.manifest import Manifest

__all__ = [
    "DataError",
    "Manifest",
    "Model",
    "ModelError",
    "Report",
    "RunError",
    "Score",
    "Stopped",
    "Trained",
    "Variant",
    "check",
    "evaluate",
    "grid",
    "load",
    "prepare",
    "resume",
    "train",
]
_HOMES = {
    **dict.fromkeys(["DataError", "ModelError", "RunError", "Stopped"], "cluster.errors"),
    "Manifest": "shards.manifest",
    "Model": "model",
    "Report": "cluster.check.report",
    "Score": "cluster.evaluation.record",
    "Variant": "seeds",
    "evaluate": "scoring",
    "prepare": "preparing",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Each name is imported at its first use, so that `t2igan --help` waits for none of them."""
        if name not in __all__:
            raise AttributeError(f"module 't2igan' has no attribute {name!r}")
        return getattr(importlib.import_module(f"t2igan.{_HOMES.get(name, 'api')}"), name)

    def __dir__() -> list[str]:
        return __all__
