"""Reads prepared shards. Every file is checked against the manifest before a byte of it is used."""

import bisect
import functools
import io
import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from t2igan.shards import storage
from t2igan.shards.cache import DownloadCache
from t2igan.shards.errors import DataError
from t2igan.shards.manifest import File, read_manifest

DEFAULT_CACHE_GB = 10.0


@dataclass(frozen=True, slots=True)
class Sample:
    id: int  # Its place in its split.
    jpeg: bytes
    captions: list[str]
    label: int | None
    vectors: np.ndarray | None


class Dataset:
    def __init__(self, location: storage.Location, cache_gb: float = DEFAULT_CACHE_GB) -> None:
        self.root = storage.locate(location)
        self.manifest = read_manifest(self.root)
        self._cache = DownloadCache(int(cache_gb * 2**30))
        self._starts = {
            name: list(itertools.accumulate((shard.images for shard in split.shards), initial=0))
            for name, split in self.manifest.splits.items()
        }
        self._recent_shard = functools.lru_cache(maxsize=2)(self.shard)

    @property
    def choice_split(self) -> str:
        """The split on which to choose an encoder or a snapshot. Never `test`, on which results are reported.

        Without a `val` it is `train`: the papers train on all of theirs, and a small set has no images to spare.
        """
        return "val" if "val" in self.manifest.splits else "train"

    def require_resolution(self, resolution: int) -> None:
        if self.manifest.size < resolution:
            raise DataError(
                f"{self.root} was prepared at {self.manifest.size} px, but the model makes {resolution} px images. "
                f"Prepare it again with --size {resolution}, or choose a smaller preset."
            )

    def shard(self, split: str, number: int) -> list[Sample]:
        from webdataset import tariterators  # It imports torch, which commands that only read the manifest can spare.

        shard = self.manifest.splits[split].shards[number]
        # webdataset takes a damaged tar for a short one, so it only ever sees bytes that have passed our checksum.
        members = tariterators.tar_file_expander([{"url": shard.name, "stream": io.BytesIO(self.read(shard))}])
        samples = []
        for id, files in enumerate(tariterators.group_by_keys(members), self._starts[split][number]):
            fields = json.loads(files["json"])
            vectors = np.load(io.BytesIO(files["npy"])) if "npy" in files else None
            samples.append(Sample(id, files["jpg"], fields["captions"], fields.get("label"), vectors))
        return samples

    def samples(self, split: str, ids: Iterable[int]) -> Iterator[Sample]:
        """Quick when the ids ascend."""
        starts = self._starts[split]
        for id in ids:
            number = bisect.bisect_right(starts, id) - 1
            yield self._recent_shard(split, number)[id - starts[number]]

    def index(self, split: str) -> Iterator[dict[str, Any]]:
        """Each sample's JSON, in order, without reading the images."""
        return map(json.loads, io.BytesIO(self.read(self.manifest.splits[split].index)))

    def captions(self, split: str) -> Iterator[str]:
        return (caption for fields in self.index(split) for caption in fields["captions"])

    def files(self) -> list[File]:
        return [file for split in self.manifest.splits.values() for file in (split.index, *split.shards)]

    def read(self, file: File) -> bytes:
        try:
            return self._cache.read(self.root / file.name, file.sha256)
        except FileNotFoundError:
            raise DataError(f"{self.root / file.name} is missing. Copy or prepare it again.") from None
