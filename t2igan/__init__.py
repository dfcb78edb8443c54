"""A distributed trainer for text-to-image GANs."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path

    from t2igan.model import Model
    from t2igan.shards.storage import Location


def load(location: "Location", plugins: "Iterable[str | Path]" = ()) -> "Model":
    """The model in a snapshot, or in a run's best snapshot. `plugins` are the files that its code is in, if any."""
    from t2igan.cluster.run.directory import find_snapshot
    from t2igan.gan.plugins import load as load_plugins

    load_plugins(plugins)
    snapshot = find_snapshot(location)
    from t2igan.model import Model  # Imports torch, so only once the path is known to be good.

    return Model(snapshot)
