"""Every Prometheus metric, declared once, and the endpoint that serves them.

The trainer writes metrics.jsonl, and a scrape reads the run directory. So one endpoint covers all ranks, and it
outlives their restarts.
"""

import contextlib
import json
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import prometheus_client
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from t2igan.cluster.errors import RunError
from t2igan.cluster.monitor.status import Status
from t2igan.shards import storage

MAX_LINGER_SECONDS = 20.0


@dataclass(frozen=True)
class Declared:
    help: str
    labels: tuple[str, ...] = ()


METRICS = {
    "step": Declared("Steps finished in the current phase.", ("phase",)),
    "steps": Declared("Steps that the current phase will take.", ("phase",)),
    "workers": Declared("Training processes."),
    "images_per_second": Declared("Training throughput over all workers."),
    "data_wait_seconds": Declared("Mean time a step spends waiting for its batch.", ("rank",)),
    "compute_seconds": Declared("Mean time of the rest of a step, waiting for other ranks included.", ("rank",)),
    "forward_seconds": Declared("Time of a step's first forward pass, which waits for no other rank.", ("rank",)),
    "memory_bytes": Declared("Peak GPU memory, or resident memory on a CPU.", ("rank",)),
    "loss": Declared("Mean of each loss term.", ("term",)),
    "discriminator_output": Declared("Mean output of the finest discriminator: 1 is real, 0 is fake.", ("images",)),
    "gradient_norm": Declared("Mean norm of a network's gradient.", ("network",)),
    "skipped_steps_total": Declared("Updates skipped because a gradient was not finite."),
    "restarts_total": Declared("Times that the workers were started again."),
    "checkpoint_age_seconds": Declared("Time since the last checkpoint, or since the start."),
    "evaluation_backlog": Declared("Snapshots that wait for a score."),
    "evaluations_failed": Declared("Snapshots whose scoring failed."),
    "fid": Declared("FID of the latest scored snapshot.", ("extractor",)),
    "best_fid": Declared("The lowest FID so far.", ("extractor",)),
    "inception_score": Declared("IS of the latest scored snapshot.", ("extractor",)),
    "shards_written": Declared("Shards that `prepare` has finished."),
    "shards_planned": Declared("Shards that `prepare` will write."),
}

Reading = tuple[str, tuple[str, ...], float | None]  # A metric, its labels' values, and its value.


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
        yield "skipped_steps_total", (), line["skipped_steps"]
        for name, values in line["ranks"].items():
            yield from ((name, (str(rank),), value) for rank, value in enumerate(values))
        for name, value in terms(line).items():
            value = float("nan") if value is None else value
            if name.endswith("_gradient_norm"):
                yield "gradient_norm", (name.removesuffix("_gradient_norm"),), value
            elif name.endswith("_output"):
                yield "discriminator_output", (name.removesuffix("_output"),), value
            else:
                yield "loss", (name,), value


def terms(line: dict) -> dict[str, float | None]:
    """The part of a metrics line that is averaged over steps: losses, outputs and gradient norms."""
    others = "phase", "step", "images", "time", "images_per_second", "skipped_steps", "ranks"
    return {name: value for name, value in line.items() if name not in others}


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

    A target file for Prometheus's file discovery is left behind after a failure, so that the run shows as down.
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
    finally:
        server.shutdown()
        server.server_close()
