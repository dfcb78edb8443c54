"""Ways to time contenders side by side."""

import ctypes
import multiprocessing
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Hashable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil
import torch

T2IGAN = [sys.executable, "-m", "t2igan"]
ON_GPU = torch.cuda.is_available()
TURN_SECONDS = 1.0 if ON_GPU else 5.0

Row = dict[str, Any]
Name = TypeVar("Name", bound=Hashable)


def compared(what: str, t2igan: float, baseline: float) -> Row:
    return {"what": what, "t2igan": t2igan, "baseline": baseline, "ratio": t2igan / baseline}


def interleaved[Name: Hashable](contenders: dict[Name, Callable[[], float]], rounds: int) -> dict[Name, float]:
    """The median of each, with the rounds taken in turn so that a noisy minute hits all alike."""
    results = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in contenders}


def timed(command: list[Any], output: Path, **options: Any) -> tuple[float, int]:
    """Seconds, and the peak memory of the command's own process. What it prints goes to `log`, beside `output`."""
    shutil.rmtree(output, ignore_errors=True)
    started, peak = time.perf_counter(), 0
    with (output.parent / "log").open("w+") as log:
        process = psutil.Popen(list(map(str, command)), stdout=log, stderr=subprocess.STDOUT, **options)
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
    if process.returncode:
        raise SystemExit((output.parent / "log").read_text())
    return time.perf_counter() - started, peak


class Result(NamedTuple):
    rate: float  # Images a second.
    gigabytes: float  # At the peak: resident on a CPU, reserved on a GPU.
    first_seconds: float  # From the process's start to the end of its first step.


class Clock:
    """A contender calls `tick` after each step, and is held there while it is another's turn."""

    def __init__(self, referee: Connection) -> None:
        self.referee, self.images, self.started = referee, 0, 0.0
        self.untimed = 0

    def tick(self, images: int) -> None:
        if self.untimed:
            self.untimed -= 1
            self._start()
            return
        self.images += images
        if time.perf_counter() - self.started < TURN_SECONDS:
            return
        _wait_for_device()
        rate = self.images / (time.perf_counter() - self.started)
        peak = torch.cuda.max_memory_reserved() if ON_GPU else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        self.untimed = _lend_memory()
        self.referee.send(Result(rate, peak / 1e9, time.time() - psutil.Process().create_time()))
        self.referee.recv()
        self._start()

    def _start(self) -> None:
        _wait_for_device()
        self.images, self.started = 0, time.perf_counter()


def _lend_memory() -> int:
    """The others need it. Returns the steps that it takes to get it back."""
    if ON_GPU:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        return 3
    held = psutil.Process().memory_info().rss
    ctypes.CDLL(None).malloc_trim(0)
    return int(psutil.Process().memory_info().rss < held / 2)


def _wait_for_device() -> None:
    if ON_GPU:
        torch.cuda.synchronize()


Contender = Callable[[Clock], None]


def take_turns[Name: Hashable](
    contenders: dict[Name, Contender], rounds: int, in_line: Callable[[Name], bool]
) -> dict[Name, Result]:
    """Each has a process of its own. They warm up together, except that those `in_line` wait for each other."""
    context, pipes, processes = multiprocessing.get_context("spawn"), {}, []
    first: dict[Name, Result] = {}
    latest: dict[Name, Result] = {}

    def turn(name: Name) -> float:
        pipes[name].send(None)
        latest[name] = pipes[name].recv()
        return latest[name].rate

    try:
        for name, contender in contenders.items():
            pipes[name], theirs = context.Pipe()
            processes.append(context.Process(target=_compete, args=(contender, theirs)))
            processes[-1].start()
            theirs.close()
            if not in_line(name):
                pipes[name].send(None)
        for name in sorted(contenders, key=in_line, reverse=True):
            if in_line(name):
                pipes[name].send(None)
            first[name] = pipes[name].recv()
        rates = interleaved({name: lambda name=name: turn(name) for name in contenders}, rounds)
    finally:
        for process in processes:
            for child in psutil.Process(process.pid).children(recursive=True):  # The compiler's workers.
                child.kill()
            process.kill()
            process.join()
    return {name: Result(rates[name], latest[name].gigabytes, first[name].first_seconds) for name in contenders}


def _compete(contender: Contender, referee: Connection) -> None:
    os.dup2(2, 1)  # Keeps the libraries' logs out of the table.
    referee.recv()
    contender(Clock(referee))
