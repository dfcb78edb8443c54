"""Writes one shard. The bytes depend on the plan and the source images alone."""

import hashlib
import io
import json
import tarfile
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pydantic
from upath import UPath

from t2igan.shards import images, storage
from t2igan.shards.manifest import Shard
from t2igan.shards.plan import ShardPlan, Skip
from t2igan.shards.tars import add_sample, checked_spans

UNFINISHED = ".unfinished"


@dataclass(frozen=True)
class Receipt:
    """Left for each finished shard, so that a killed `prepare` need not write it again."""

    source_sha256: str
    shard: Shard | None  # None when no image of the plan could be read.
    index: str
    caption_words: dict[int, int]
    skipped: list[Skip]


_RECEIPT = pydantic.TypeAdapter(Receipt)


def read_receipt(root: UPath, plan: ShardPlan) -> Receipt:
    return _RECEIPT.validate_python(json.loads(_receipt_path(root, plan).read_bytes()))


def source_checksum(plan: ShardPlan) -> str:
    """Covers everything that the shard is made from."""
    digest = hashlib.sha256(f"{plan.name} {plan.size}".encode())
    for record, label in zip(plan.records, plan.labels, strict=True):
        digest.update(json.dumps([record.name, record.captions, record.label, label, record.box]).encode())
        digest.update(b"" if record.vectors is None else record.vectors.tobytes())
        try:
            digest.update(record.read_image())
        except OSError:
            digest.update(b"unreadable")
    return digest.hexdigest()


def write_shard(root: UPath, plan: ShardPlan) -> None:
    source_sha256 = source_checksum(plan)  # A pass of its own, so that no more than one source image is in memory.
    if _receipt_path(root, plan).exists():
        if read_receipt(root, plan).source_sha256 == source_sha256 and (root / plan.name).exists():
            return
        _receipt_path(root, plan).unlink()

    tar, index, skipped = io.BytesIO(), [], []
    caption_words: Counter[int] = Counter()
    with tarfile.open(fileobj=tar, mode="w", format=tarfile.USTAR_FORMAT) as writer:
        for number, (record, label) in enumerate(zip(plan.records, plan.labels, strict=True)):
            try:
                jpeg = images.stored_image(record.read_image(), plan.size, record.box)
            except (OSError, images.UnreadableImage) as error:
                skipped.append(Skip("image", record.name, getattr(error, "strerror", None) or str(error)))
                continue
            labelled = {} if label is None else {"label": label}
            fields = {"captions": record.captions, **labelled, "source": record.name}
            sample = {"jpg": jpeg, "json": json.dumps(fields).encode()}
            if record.vectors is not None:
                np.save(vectors := io.BytesIO(), record.vectors)
                sample["npy"] = vectors.getvalue()
            add_sample(writer, f"{plan.split}-{plan.number:06d}-{number:04d}", sample)
            index.append(fields)
            caption_words.update(len(caption.split()) for caption in record.captions)

    shard, lines = None, []
    if index:
        content = tar.getvalue()
        storage.write_atomically(root / plan.name, content)
        shard = Shard(name=plan.name, sha256=storage.sha256(content), images=len(index))
        for fields, spans in zip(index, checked_spans(content, plan.name), strict=True):
            lines.append(json.dumps(fields | {"spans": spans}) + "\n")
    receipt = Receipt(source_sha256, shard, "".join(lines), dict(caption_words), skipped)
    storage.write_atomically(_receipt_path(root, plan), json.dumps(_RECEIPT.dump_python(receipt)).encode())


def _receipt_path(root: UPath, plan: ShardPlan) -> UPath:
    return root / UNFINISHED / f"{plan.name}.json"
