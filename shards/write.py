"""Writes one shard from converted images. The bytes depend on the plan and those images alone."""

import functools
import io
import json
from collections import Counter
from typing import NamedTuple

import numpy as np
from upath import UPath

from t2igan.shards import storage
from t2igan.shards.captions import count_words
from t2igan.shards.manifest import Shard
from t2igan.shards.plan import ShardPlan
from t2igan.shards.tars import TarWriter


class Written(NamedTuple):
    shard: Shard
    lines: bytes  # Its part of the index.
    caption_words: Counter[int]


def write_shard(root: UPath, plan: ShardPlan) -> Written:
    # Packs were filled in the same shuffled order, so each is read once.
    pack = functools.lru_cache(maxsize=1)(lambda path: storage.read(storage.locate(path)))
    tar, index, caption_words = TarWriter(), [], Counter[int]()
    for number, (record, label) in enumerate(zip(plan.records, plan.labels, strict=True)):
        assert record.image and record.image.length
        path, offset, length = record.image.path, record.image.offset, record.image.length
        key = f"{plan.split}-{plan.number:06d}-{number:04d}"
        fields = {"captions": record.captions, **({} if label is None else {"label": label}), "source": record.name}
        spans = {"jpg": tar.add(f"{key}.jpg", pack(path)[offset : offset + length])}
        tar.add(f"{key}.json", json.dumps(fields).encode())
        if record.vectors is not None:
            np.save(vectors := io.BytesIO(), record.vectors)
            spans["npy"] = tar.add(f"{key}.npy", vectors.getvalue())
        index.append(json.dumps(fields | {"spans": spans}) + "\n")
        caption_words.update(map(count_words, record.captions))

    content = tar.finish()
    storage.write_atomically(root / plan.name, content)
    shard = Shard(name=plan.name, sha256=storage.sha256(content), images=len(index))
    return Written(shard, "".join(index).encode(), caption_words)
