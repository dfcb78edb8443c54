"""Single training samples, read by their place in a shard. So a shuffle of the whole split reads each byte once."""

import bisect
import contextlib
import fcntl
import io
import itertools
import json
import threading
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from upath import UPath

from t2igan.shards import storage
from t2igan.shards.dataset import Dataset, Sample
from t2igan.shards.manifest import Shard
from t2igan.shards.tars import CheckedSpans, checked_spans

TAR_BYTES_A_SAMPLE = 2560  # Headers, padding and captions.


class Seeker:
    """Safe to call from several threads. A remote split that fits the node's cache is downloaded once, whole."""

    def __init__(self, dataset: Dataset) -> None:
        split = dataset.manifest.splits["train"]
        self.dataset, self.shards = dataset, split.shards
        self._lines = dataset.read(split.index).splitlines()
        self._starts = list(itertools.accumulate((shard.images for shard in self.shards), initial=0))
        self._found: dict[int, list[CheckedSpans]] = {}
        self._finding = [threading.Lock() for _ in self.shards]
        self._paths = [dataset.root / shard.name for shard in self.shards]
        self.is_remote = not storage.is_local(dataset.root)
        self._is_cached = self.is_remote and self._estimated_bytes() <= dataset._cache.limit_bytes

    def sample(self, id: int) -> Sample:
        number, fields = self._look_up(id)
        files = {suffix: self._read(number, *span) for suffix, span in fields["spans"].items()}
        vectors = np.load(io.BytesIO(files["npy"])) if "npy" in files else None
        return Sample(id, files["jpg"], fields["captions"], fields.get("label"), vectors)

    def _look_up(self, id: int) -> tuple[int, dict[str, Any]]:
        number, fields = bisect.bisect_right(self._starts, id) - 1, json.loads(self._lines[id])
        if "spans" not in fields:  # Version 0.1 wrote none.
            with self._finding[number]:
                if number not in self._found:
                    self._found[number] = checked_spans(self.dataset.read(self.shards[number]))
            fields["spans"] = self._found[number][id - self._starts[number]]
        return number, fields

    def _estimated_bytes(self) -> int:
        first = [self._look_up(id)[1]["spans"] for id in range(self.shards[0].images)]
        mean = sum(length for spans in first for _, length, _ in spans.values()) / len(first)
        return round((mean + TAR_BYTES_A_SAMPLE) * len(self._lines))

    def _read(self, number: int, offset: int, length: int, checksum: int) -> bytes:
        shard = self.shards[number]
        path = self.dataset._cache.folder / shard.sha256 if self._is_cached else self._paths[number]
        if (content := _span_of(path, offset, length, checksum)) is not None:
            return content
        with contextlib.ExitStack() as stack:
            if self._is_cached:
                _wait_for_other_downloads(stack, shard)
                if (content := _span_of(path, offset, length, checksum)) is not None:
                    return content
            # This fills the cache, or else says what is wrong with the shard.
            return self.dataset.read(shard)[offset : offset + length]


def _span_of(path: UPath, offset: int, length: int, checksum: int) -> bytes | None:
    with contextlib.suppress(OSError):
        if storage.is_local(path):
            with Path(path.path).open("rb", buffering=0) as file:
                file.seek(offset)
                content = file.read(length)
        else:
            content = path.fs.cat_file(path.path, start=offset, end=offset + length)
        if len(content) > length:  # A web server that knows no ranges has sent the whole file.
            content = content[offset : offset + length]
        if zlib.crc32(content) == checksum:
            return content
    return None


def _wait_for_other_downloads(stack: contextlib.ExitStack, shard: Shard) -> None:
    """All of a node's workers want every shard at about the same time."""
    with contextlib.suppress(OSError):  # A full cache disk is no reason to stop training.
        (folder := storage.cache_folder("locks")).mkdir(exist_ok=True)
        fcntl.flock(stack.enter_context((folder / shard.sha256[:2]).open("w")), fcntl.LOCK_EX)
