"""A distributed trainer for text-to-image GANs."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from t2igan.model import Model
    from t2igan.shards.storage import Location


def load(location: "Location") -> "Model":
    """The model in a snapshot, or in a run's best snapshot."""
    from t2igan.cluster.run.directory import find_snapshot

    snapshot = find_snapshot(location)
    from t2igan.model import Model  # Imports torch, so only once the path is known to be good.

    return Model(snapshot)
