"""A run's losses, scores and sample grids as TensorBoard events, in a folder for each phase.

The events only mirror the run directory. Where that has changed what was mirrored, as when a resume takes steps
again, they are written anew. So the files hold each step once, even for a reader that knows nothing of restarts.
"""

import contextlib
import io
import itertools
import struct
import time
from collections.abc import Iterable, Iterator
from typing import get_args

from PIL import Image
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c
from upath import UPath

from t2igan.cluster.monitor.metrics import METRICS, line_readings
from t2igan.cluster.run import lease
from t2igan.cluster.run.directory import PhaseName, Run
from t2igan.cluster.run.growing import GrowingFile
from t2igan.cluster.run.journal import Line
from t2igan.gan.scores.registry import titles
from t2igan.shards import remote, storage

LOCAL_SECONDS, REMOTE_SECONDS = 5.0, 60.0
LINES_A_WRITE = 2000


@contextlib.contextmanager
def writing_events(run: Run) -> Iterator[None]:
    mirror = Mirror(run)

    def catch_up() -> None:
        with contextlib.suppress(OSError):  # The writers of real results report storage that is full or away.
            mirror.catch_up()

    try:
        with lease.every(LOCAL_SECONDS if storage.is_local(run.root) else REMOTE_SECONDS, catch_up):
            yield
    finally:
        with remote.impatient():
            catch_up()


class Mirror:
    _scores: dict[int, dict[str, float]]  # Those that are mirrored, by step.
    _grids: set[int]

    def __init__(self, run: Run) -> None:
        self.run, self._is_whole = run, False

    def catch_up(self) -> None:
        scores = {score["step"]: _score_values(score) for score in self.run.good_scores()}
        grids = self.run.sample_grids()
        if not (self._is_whole and self._still_holds(scores)):
            self._start_anew()
        self._is_whole = False  # A write may fail halfway.
        for lines in itertools.batched(self._new_lines(), LINES_A_WRITE):
            for phase, own in itertools.groupby(lines, lambda line: line[0]):
                self._files[phase].write(event for _, event in own)
        self._files["gan"].write(_scalars(step, scores[step]) for step in sorted(scores.keys() - self._scores.keys()))
        for step in sorted(grids.keys() - self._grids):
            self._files["gan"].write(_picture(step, grids[step]))
        self._scores, self._grids, self._is_whole = scores, set(grids), True

    def _start_anew(self) -> None:
        self._files = {phase: _EventFile(self.run.events / phase) for phase in get_args(PhaseName)}
        self._last: Line | None = None
        self._last_offset = 0
        self._scores, self._grids = {}, set()

    def _still_holds(self, scores: dict[int, dict[str, float]]) -> bool:
        there, _ = next(self.run.metrics.following(self._last_offset), (None, 0))
        return self._last in (None, there) and all(scores.get(step) == old for step, old in self._scores.items())

    def _new_lines(self) -> Iterator[tuple[str, Event]]:
        offset, mirrored = self._last_offset, self._last
        for line, end in self.run.metrics.following(offset):
            if line and line != mirrored and line["phase"] in self._files:
                self._last, self._last_offset = line, offset
                yield line["phase"], _scalars(line["step"], _line_values(line), line.get("time"))
            offset = end


class _EventFile:
    """Replaces those in its folder. In an object store, where nothing can grow, each write makes another file."""

    def __init__(self, folder: UPath) -> None:
        self.folder = folder
        self._path: UPath | None = None
        if storage.is_local(folder):
            for earlier in folder.glob("events.*"):
                earlier.write_bytes(b"")  # TensorBoard's Python reader never gets past a file that is removed.
        else:
            storage.remove_tree(folder)

    def write(self, events: Iterable[Event]) -> None:
        if not (content := b"".join(map(_record, events))):
            return
        if self._path and storage.is_local(self._path):
            GrowingFile(self._path).append(content)
            return
        head = [Event(wall_time=time.time(), file_version="brain.Event:2")]
        if not self._path:  # A TensorBoard that is open then drops what it read from earlier files.
            head.append(Event(wall_time=time.time(), step=0, session_log=SessionLog(status=SessionLog.START)))
        self._path = self.folder / f"events.out.tfevents.{time.time():.6f}"
        storage.write_atomically(self._path, b"".join(map(_record, head)) + content)


def _line_values(line: Line) -> dict[str, float]:
    """Of a metric by rank, the highest."""
    values: dict[str, float] = {}
    for name, labels, value in [*line_readings(line), ("images_per_second", (), line.get("images_per_second"))]:
        if value is not None and name in METRICS:
            is_of_the_model = labels and METRICS[name].labels != ("rank",)
            tag = "/".join([name, *labels] if is_of_the_model else ["system", name])
            values[tag] = max(value, values.get(tag, value))
    return values


def _score_values(score: Line) -> dict[str, float]:
    return {f"score/{key}": score[key] for key in titles() if isinstance(score.get(key), int | float)}


def _scalars(step: int, values: dict[str, float], when: float | None = None) -> Event:
    summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
    return Event(wall_time=when or time.time(), step=step, summary=summary)


def _picture(step: int, file: UPath) -> Iterator[Event]:
    with contextlib.suppress(Image.UnidentifiedImageError), Image.open(io.BytesIO(png := storage.read(file))) as grid:
        image = Summary.Image(height=grid.height, width=grid.width, colorspace=3, encoded_image_string=png)
        yield Event(
            wall_time=time.time(), step=step, summary=Summary(value=[Summary.Value(tag="samples", image=image)])
        )


def _record(event: Event) -> bytes:
    """In TFRecord's framing. tensorboardX's own writer reaches storage in ways of its own, and not atomically."""
    content = event.SerializeToString()
    parts = struct.pack("<Q", len(content)), content
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)
