"""The endpoint that serves the metrics to Prometheus.

The trainer writes metrics.jsonl, and a scrape reads the run directory. So one endpoint covers all ranks, and it
outlives their restarts.
"""

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from t2igan.cluster.errors import RunError, Stopped
from t2igan.cluster.monitor.metrics import METRICS, Reading, line_readings
from t2igan.cluster.monitor.status import Status
from t2igan.shards import storage

MAX_LINGER_SECONDS = 20.0


def run_readings(status: Status) -> Iterator[Reading]:
    yield "restarts_total", (), status.restarts
    yield "evaluation_backlog", (), len(status.unscored)
    yield "evaluations_failed", (), len(status.failed_scores)
    if status.phase:
        yield "step", (status.phase,), status.step
        yield "steps", (status.phase,), status.steps
        yield "workers", (), status.workers
        yield "images_per_second", (), status.images_per_second
        yield "checkpoint_age_seconds", (), status.checkpoint_time and time.time() - status.checkpoint_time
    if score := status.latest_score:
        yield "fid", (score["extractor"],), score["fid"]
        yield "inception_score", (score["extractor"],), score["is"]
    if best := status.best_score:
        yield "best_fid", (best["extractor"],), best["fid"]
    if line := status.metrics:
        yield from line_readings(line)


class _Collector:
    def __init__(self, run: str, read: Callable[[], Iterable[Reading]]) -> None:
        self.run, self.read = run, read
        self.scrape_times: list[float] = []
        self.scraped = threading.Event()

    def collect(self) -> Iterable[Metric]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, labels, value in self.read():
            if value is None:
                continue
            if name not in families:
                kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                families[name] = kind(f"t2igan_{name}", METRICS[name].help, labels=["run", *METRICS[name].labels])
            families[name].add_metric([self.run, *labels], value)
        self.scrape_times = [*self.scrape_times[-1:], time.monotonic()]
        self.scraped.set()
        return families.values()

    def wait_for_last_scrape(self) -> None:
        """The final score arrives just before the end. If Prometheus is due soon, let it have that."""
        if len(self.scrape_times) == 2:
            before, last = self.scrape_times
            self.scraped.clear()
            self.scraped.wait(min(2 * last - before + 1 - time.monotonic(), MAX_LINGER_SECONDS))


@contextlib.contextmanager
def serving(output: storage.Location, read: Callable[[], Iterable[Reading]]) -> Iterator[str]:
    """Serves the readings, labelled with the name of the `output` folder, and yields their URL.

    A target file for Prometheus's file discovery is left behind only after a failure, so that the run shows as down.
    """
    folder = storage.locate(output)
    host, port = os.environ.get("T2IGAN_METRICS_HOST", "127.0.0.1"), os.environ.get("T2IGAN_METRICS_PORT", "0")
    registry, collector = prometheus_client.CollectorRegistry(), _Collector(folder.name, read)
    registry.register(collector)
    try:
        server, _ = prometheus_client.start_http_server(int(port), host, registry)
    except (OSError, ValueError) as error:
        raise RunError(
            f"Cannot serve metrics on {host}:{port} ({error}). Check T2IGAN_METRICS_HOST and _PORT."
        ) from None
    address, identity = f"{host}:{server.server_port}", storage.sha256(os.fsencode(str(folder)))[:12]
    targets = storage.locate(os.environ.get("T2IGAN_TARGETS") or storage.cache_folder("targets"))
    # A fixed `instance` keeps each series whole when a restart changes the port.
    target = [{"targets": [address], "labels": {"instance": identity, "run": folder.name}}]
    storage.write_atomically(targets / f"{identity}.json", json.dumps(target).encode())
    try:
        yield f"http://{address}/metrics"
        collector.wait_for_last_scrape()
        (targets / f"{identity}.json").unlink(missing_ok=True)
    except (Stopped, KeyboardInterrupt):
        (targets / f"{identity}.json").unlink(missing_ok=True)
        raise
    finally:
        server.shutdown()
        server.server_close()
