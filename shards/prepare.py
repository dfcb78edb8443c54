"""The whole of `prepare`, apart from who runs the shard writers."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path

from upath import UPath

from t2igan.shards import storage
from t2igan.shards.errors import DataError
from t2igan.shards.manifest import MANIFEST, SKIPPED, SPLITS, File, Manifest, Split, read_manifest
from t2igan.shards.plan import Plan, ShardPlan, Skip, plan_shards
from t2igan.shards.sources import read_source
from t2igan.shards.write import UNFINISHED, read_receipt, source_checksum, write_shard

MIN_SIZE, MAX_SIZE = 16, 2048
MAX_SKIPPED_SHARE = 0.1

_OUR_FILES = re.compile(r"(train|val|test)-\d{6}\.tar|\.(train|val|test|skipped|manifest)[-.].*\.tmp")

ShardWriter = Callable[[UPath, list[ShardPlan]], None]


def write_serially(root: UPath, plans: list[ShardPlan]) -> None:
    for plan in plans:
        write_shard(root, plan)


def prepare(
    source: Path,
    root: UPath,
    size: int,
    layout: str | None = None,
    seed: int = 0,
    max_skipped: float = MAX_SKIPPED_SHARE,
    write_shards: ShardWriter = write_serially,
) -> Manifest:
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise DataError(f"The size must lie between {MIN_SIZE} and {MAX_SIZE}, not {size}.")
    source = source.expanduser()
    source = source.parent.resolve() / source.name if source.is_file() else source.resolve()  # A link's name counts.
    plan = plan_shards(*read_source(source, layout), size, seed)
    if (root / MANIFEST).exists():
        return _already_prepared(root, plan)
    _claim(root, f"{source!a} at {size} px")
    _account_for_skips(root, plan, plan.skipped, max_skipped)  # Fails before the long part, where it can.
    write_shards(root, plan.shards)
    return _finish(root, plan, max_skipped)


def _already_prepared(root: UPath, plan: Plan) -> Manifest:
    manifest = read_manifest(root)
    if manifest.size != plan.size or manifest.source_sha256 != _combined(map(source_checksum, plan.shards)):
        raise DataError(f"{root} already holds shards of other data or another size. Choose a new folder.")
    storage.remove_tree(root / UNFINISHED)
    return manifest


def _claim(root: UPath, purpose: str) -> None:
    """Takes an empty folder, or one in which the same command was cut short."""
    marker = root / UNFINISHED / "purpose"
    if marker.exists():
        if (other := marker.read_text()) != purpose:
            raise DataError(f"{root} holds unfinished shards of {other}. Finish those, or choose a new folder.")
    elif root.exists() and (not root.is_dir() or any(child.name != UNFINISHED for child in root.iterdir())):
        raise DataError(f"{root} is not an empty folder, and nothing in it will be replaced. Choose a new folder.")
    else:
        storage.write_atomically(marker, purpose.encode())


def _account_for_skips(root: UPath, plan: Plan, skipped: list[Skip], max_share: float) -> Counter[str]:
    if skipped:
        lines = sorted(json.dumps(asdict(skip)) + "\n" for skip in skipped)
        storage.write_atomically(root / SKIPPED, "".join(lines).encode())
    else:
        (root / SKIPPED).unlink(missing_ok=True)
    counts = Counter(skip.kind for skip in skipped)
    for kind, total in ("image", plan.images), ("caption", plan.captions):
        if counts[kind] > max_share * total:
            first = next(skip for skip in skipped if skip.kind == kind)
            raise DataError(
                f"{counts[kind]} of {total} {kind}s cannot be used, more than {max_share:.0%} "
                f"({first.source!r}: {first.reason}).\nMend those listed in {root / SKIPPED}, or raise --max-skipped."
            )
    return counts


def _finish(root: UPath, plan: Plan, max_skipped: float) -> Manifest:
    receipts = [(shard.split, read_receipt(root, shard)) for shard in plan.shards]
    unreadable = [skip for _, receipt in receipts for skip in receipt.skipped]
    skip_counts = _account_for_skips(root, plan, plan.skipped + unreadable, max_skipped)

    splits = {}
    for name in SPLITS:
        own = [receipt for split, receipt in receipts if split == name]
        shards = [receipt.shard for receipt in own if receipt.shard]
        if not shards and name == "val":
            continue
        if not shards:
            raise DataError(f"No usable image is left for the {name} split. Each split needs at least one.")
        index = "".join(receipt.index for receipt in own).encode()
        storage.write_atomically(root / f"{name}.jsonl", index)
        index_file = File(name=f"{name}.jsonl", sha256=storage.sha256(index))
        caption_words = sum((Counter(receipt.caption_words) for receipt in own), Counter[int]())
        splits[name] = Split(shards=shards, index=index_file, caption_words=dict(sorted(caption_words.items())))

    listed = {shard.name for split in splits.values() for shard in split.shards}
    for file in list(root.iterdir()):
        if _OUR_FILES.fullmatch(file.name) and file.name not in listed:
            file.unlink()  # Left by an attempt that was killed, or made before the source was mended.

    vectors = plan.shards[0].records[0].vectors
    manifest = Manifest(
        layout=plan.layout,
        size=plan.size,
        classes=plan.classes,
        vector_size=None if vectors is None else vectors.shape[1],
        splits=splits,
        skipped_images=skip_counts["image"],
        skipped_captions=skip_counts["caption"],
        source_sha256=_combined(receipt.source_sha256 for _, receipt in receipts),
    )
    storage.write_atomically(root / MANIFEST, json.dumps(manifest.model_dump(), indent=1).encode())
    storage.remove_tree(root / UNFINISHED)
    return manifest


def _combined(checksums: Iterable[str]) -> str:
    return storage.sha256("".join(checksums).encode())
