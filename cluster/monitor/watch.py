"""Every view of a run while it trains."""

import contextlib
from collections.abc import Iterator

from t2igan.cluster.monitor import telemetry
from t2igan.cluster.monitor.display import Display
from t2igan.cluster.monitor.events import writing_events
from t2igan.cluster.monitor.status import read_status
from t2igan.cluster.run.directory import Run
from t2igan.shards import storage


@contextlib.contextmanager
def watching(run: Run, display: Display) -> Iterator[None]:
    seconds = 1.0 if storage.is_local(run.root) else 10.0  # An object store charges for each listing.
    with telemetry.serving(run.root, lambda: telemetry.run_readings(read_status(run))) as url:
        display.say(f"Prometheus metrics: {url}")
        with writing_events(run), display.following(lambda: read_status(run), seconds):
            yield
