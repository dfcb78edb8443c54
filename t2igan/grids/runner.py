"""Trains a grid's runs on one Ray, as many at once as it has room for. Each is a `t2igan train` of its own."""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass

from t2igan.cluster import machine
from t2igan.cluster.errors import RunError, Stopped
from t2igan.cluster.monitor.display import Display
from t2igan.cluster.monitor.status import describe_score, read_status
from t2igan.cluster.ray import connection
from t2igan.cluster.run.signals import stop_on_signals
from t2igan.grids.plan import Cell, Plan
from t2igan.shards import storage


def run_grid(plan: Plan, address: str | None, parallel: int | None, display: Display) -> None:
    """A run that fails does not hold up the others. It is named in the error at the end."""
    if not (due := [cell for cell in [*plan.encoders, *plan.cells] if not _is_finished(cell)]):
        return
    stop, log = threading.Event(), storage.cache_folder("logs") / "grid.log"
    workers = max(cell.launch.config.train.workers for cell in due)
    with (
        stop_on_signals(stop),
        display.logging_to(log),
        connection.connected(connection.chosen_address(address), workers),
        stop_on_signals(stop),  # Ray has set a handler of its own.
        contextlib.closing(_Fleet(due, parallel or len(due), display.say)) as fleet,
        display.progress() as report,
    ):
        while fleet.waiting or fleet.running:
            if stop.wait(0.5):
                raise Stopped
            fleet.collect()
            fleet.fill()
            ended = len(due) - len(fleet.waiting) - len(fleet.running)
            report(f"{ended} of {len(due)} runs ended, {len(fleet.running)} under way", ended, len(due))
    if fleet.failures:
        raise RunError("\n".join([*fleet.failures, "The other runs are finished. The same command tries these again."]))


def _is_finished(cell: Cell) -> bool:
    run = cell.launch.run
    is_as_asked = run.exists() and run.config().by_key() == cell.launch.config.by_key()
    return is_as_asked and read_status(run).status == "finished"


@dataclass
class _Child:
    cell: Cell
    address: str
    cores: int | None

    def __post_init__(self) -> None:
        self._output = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115
        environment = os.environ | ({machine.CORES: str(self.cores)} if self.cores else {})
        environment.pop("T2IGAN_METRICS_PORT", None)  # Only one run could have it.
        self.process = subprocess.Popen(
            [sys.executable, "-m", "t2igan", *self.cell.command, f"--address={self.address}"],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=self._output,
            env=environment,
        )

    def failure(self) -> str | None:
        """Waits for the end."""
        with self._output as output:
            if not (code := self.process.wait()):
                return None
            output.seek(0)
            text = output.read().strip()
        _, is_explained, message = f"\n{text}".rpartition("\nError: ")
        return message if is_explained else f"it exited with {code} after: {text.rpartition(os.linesep)[2]}"


class _Fleet:
    def __init__(self, cells: list[Cell], parallel: int, say: Callable[[str], None]) -> None:
        from t2igan.cluster.ray import nodes  # Only once Ray's settings are made.

        self.nodes, self.parallel, self.say = nodes, parallel, say
        self.waiting, self.running, self.failures = list(cells), list[_Child](), list[str]()
        widest = max((cell.launch.config.train for cell in cells), key=lambda train: train.workers)
        self.on_gpu = nodes.choose_gpus(widest, widest.workers)

    def collect(self) -> None:
        for child in [child for child in self.running if child.process.poll() is not None]:
            self.running.remove(child)
            run = child.cell.launch.run
            if reason := child.failure():
                self.failures.append(f"{run.root} failed: {reason}")
                self.say(self.failures[-1])
                self.waiting = [cell for cell in self.waiting if cell.needs is not run]
            elif score := run.best_score():
                self.say(f"{run.name}: {describe_score(score.get('test', score))}")

    def fill(self) -> None:
        """On a cluster, one run more than fits waits its turn. That is what asks an autoscaler for nodes."""
        unfinished = [cell.launch.run for cell in self._started() + self.waiting]
        ready = [cell for cell in self.waiting if cell.needs not in unfinished][: self.parallel - len(self.running)]
        slots, wanted = self.nodes.worker_slots(self.on_gpu), _workers(self._started() + ready)
        for cell in ready:
            if _workers(self._started() + [cell] * self.nodes.is_embedded()) > slots:
                return
            cores = None if self.on_gpu else _workers([cell]) * max(1, slots // wanted)
            self.waiting.remove(cell)
            self.running.append(_Child(cell, self.nodes.address(), cores))

    def close(self) -> None:
        """Each saves a checkpoint first."""
        for child in self.running:
            child.process.terminate()
        for child in self.running:
            child.failure()

    def _started(self) -> list[Cell]:
        return [child.cell for child in self.running]


def _workers(cells: list[Cell]) -> int:
    return sum(cell.launch.config.train.workers for cell in cells)
