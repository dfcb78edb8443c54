"""The whole of `prepare`: read the source, convert its images, merge the copies, and write the shards."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from upath import UPath

from t2igan.shards import copies, storage
from t2igan.shards.account import Account
from t2igan.shards.convert import Pack, convert, source_checksum
from t2igan.shards.errors import DataError
from t2igan.shards.manifest import MANIFEST, SPLITS, UNFINISHED, File, Manifest, Split, read_manifest
from t2igan.shards.plan import ShardPlan, classes_of, plan_shards
from t2igan.shards.record import Record
from t2igan.shards.sources import Reading, read_source
from t2igan.shards.write import Written, write_shard

MIN_SIZE, MAX_SIZE = 16, 2048
MAX_SKIPPED_SHARE = 0.1

_OUR_FILES = re.compile(r"(train|val|test)-\d{6}\.tar|\..*\.tmp")

Job = Callable[[UPath, ShardPlan], Any]
Map = Callable[[Job, list[ShardPlan]], Iterable[Any]]  # The job's results, in the plans' order.
Workers = Callable[[UPath, list[ShardPlan]], contextlib.AbstractContextManager[Map]]


@contextlib.contextmanager
def serially(root: UPath, plans: list[ShardPlan]) -> Iterator[Map]:
    yield lambda job, plans: (job(root, plan) for plan in plans)


def prepare(
    source: Path,
    root: UPath,
    size: int,
    reading: Reading = Reading(),  # noqa: B008
    seed: int = 0,
    max_skipped: float = MAX_SKIPPED_SHARE,
    workers: Workers = serially,
) -> Manifest:
    if not MIN_SIZE <= size <= MAX_SIZE:
        raise DataError(f"The size must lie between {MIN_SIZE} and {MAX_SIZE}, not {size}.")
    source = source.expanduser()
    source = (
        source.parent.resolve() / source.name if source.is_file() else source.resolve()
    )  # A link's name is its kind.
    purpose, account = f"{source!a} at {size} px", Account()
    _require_free(root, purpose)
    with _tidied_if_refused(root):
        layout, records, offered = read_source(source, root / UNFINISHED / "unpacked", account, reading)
        plans = plan_shards(records, size, seed)
        if (root / MANIFEST).exists():
            return _already_prepared(root, plans, size)
    storage.write_atomically(root / UNFINISHED / "purpose", purpose.encode())
    account.require_few_skips(root, offered, max_skipped)  # Fails before the long part, where it can.
    _require_both_splits(plans)

    with workers(root, plans) as run:
        packs: list[Pack] = list(run(convert, plans))
        source_sha256 = _combined(pack.source_sha256 for pack in packs)
        records = copies.merge(list(_readable(plans, packs, account)), account)
        del packs
        account.require_few_skips(root, offered, max_skipped)
        plans = plan_shards(records, size, seed)
        _require_both_splits(plans)
        splits = _indexed(root, plans, list(run(write_shard, plans)))

    _note_unstated_splits(records, plans, account)
    account.write(root)
    manifest = Manifest(
        layout=layout,
        size=size,
        classes=classes_of(records),
        vector_size=None if records[0].vectors is None else records[0].vectors.shape[1],
        splits=splits,
        skipped_images=len(account.notes["image"]),
        skipped_captions=len(account.notes["caption"]),
        source_sha256=source_sha256,
        account=account.tallies(),
    )
    _publish(root, manifest)
    return manifest


def _require_free(root: UPath, purpose: str) -> None:
    """An empty folder will do, or one in which the same command was finished or cut short."""
    marker = root / UNFINISHED / "purpose"
    if not root.exists() or (root / MANIFEST).exists():
        return
    if marker.exists():
        if (other := marker.read_text()) != purpose:
            raise DataError(f"{root} holds unfinished shards of {other}. Finish those, or choose a new folder.")
    elif not root.is_dir() or any(child.name != UNFINISHED for child in root.iterdir()):
        raise DataError(f"{root} is not an empty folder, and nothing in it will be replaced. Choose a new folder.")


@contextlib.contextmanager
def _tidied_if_refused(root: UPath) -> Iterator[None]:
    """A source that is refused leaves nothing unpacked behind."""
    try:
        yield
    except DataError:
        storage.remove_tree(root / UNFINISHED / "unpacked")
        raise


def _already_prepared(root: UPath, plans: list[ShardPlan], size: int) -> Manifest:
    manifest = read_manifest(root)
    if manifest.size != size or manifest.source_sha256 != _combined(map(source_checksum, plans)):
        raise DataError(f"{root} already holds shards of other data or another size. Choose a new folder.")
    storage.remove_tree(root / UNFINISHED)
    return manifest


def _require_both_splits(plans: list[ShardPlan]) -> None:
    if not plans:
        raise DataError("No usable image is left. Lower --max-skipped to see why.")
    if not any(plan.split == "train" for plan in plans):
        record = plans[0].records[0]
        why = f"{record.name} and the rest are held out by the source" if record.split else "it has only one picture"
        raise DataError(f"No image is left to train on: {why}. A folder or table named test, eval or val is held out.")


def _readable(plans: list[ShardPlan], packs: list[Pack], account: Account) -> Iterator[copies.Converted]:
    for plan, pack in zip(plans, packs, strict=True):
        for record, picture in zip(plan.records, pack.pictures, strict=True):
            if isinstance(picture, str):
                account.note("image", record.name, picture)
            else:
                yield record, picture


def _note_unstated_splits(records: list[Record], plans: list[ShardPlan], account: Account) -> None:
    has_its_own = any(record.split in ("val", "test") for record in records)
    for plan in plans:
        for record in plan.records:
            if has_its_own and not record.split:
                account.note("unsplit", record.name)
            elif not has_its_own and plan.split == "test":
                account.note("held_out", record.name)


def _indexed(root: UPath, plans: list[ShardPlan], written: list[Written]) -> dict[str, Split]:
    splits = {}
    for name in SPLITS:
        if own := [result for plan, result in zip(plans, written, strict=True) if plan.split == name]:
            index = b"".join(result.lines for result in own)
            storage.write_atomically(root / f"{name}.jsonl", index)
            splits[name] = Split(
                shards=[result.shard for result in own],
                index=File(name=f"{name}.jsonl", sha256=storage.sha256(index)),
                caption_words=dict(sorted(sum((result.caption_words for result in own), Counter[int]()).items())),
            )
    return splits


def _publish(root: UPath, manifest: Manifest) -> None:
    listed = {shard.name for split in manifest.splits.values() for shard in split.shards}
    for file in list(root.iterdir()):
        if _OUR_FILES.fullmatch(file.name) and file.name not in listed:
            file.unlink()  # Left by an attempt that was killed, or made before the source was mended.
    storage.write_atomically(root / MANIFEST, json.dumps(manifest.model_dump(), indent=1).encode())
    storage.remove_tree(root / UNFINISHED)


def _combined(checksums: Iterable[str]) -> str:
    return storage.sha256("".join(checksums).encode())
