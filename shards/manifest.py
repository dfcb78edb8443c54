"""What a folder of shards holds. The manifest is written last, so a folder that has one is whole."""

import json

import pydantic
from upath import UPath

from t2igan.shards import storage
from t2igan.shards.errors import DataError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
SKIPPED = "skipped.jsonl"
NOTES = "notes.jsonl"
UNFINISHED = ".unfinished"  # Where `prepare` works.
SPLITS = ("train", "val", "test")  # Only `val` may be absent.


class File(pydantic.BaseModel, frozen=True):
    name: str = pydantic.Field(pattern=r"^\w[\w.-]*$")
    sha256: str = pydantic.Field(pattern=r"^[0-9a-f]{64}$")


class Shard(File, frozen=True):
    images: pydantic.PositiveInt


class Split(pydantic.BaseModel, frozen=True):
    shards: list[Shard]
    index: File  # One JSON line an image, so that captions can be read without the images.
    caption_words: dict[int, int]  # How many captions have each number of words.

    @property
    def captions(self) -> int:
        return sum(self.caption_words.values())

    @property
    def images(self) -> int:
        return sum(shard.images for shard in self.shards)


class Tally(pydantic.BaseModel, frozen=True):
    count: int
    examples: list[str]


class Manifest(pydantic.BaseModel, frozen=True):
    format_version: int = FORMAT_VERSION
    layout: str
    size: int  # The training resolution; images are stored with a margin for crops.
    classes: list[str]  # A sample's label is an index into this list.
    vector_size: int | None  # The width of the precomputed caption vectors, if the source had them.
    splits: dict[str, Split]
    skipped_images: int
    skipped_captions: int
    source_sha256: str
    account: dict[str, Tally] = {}  # What was left out or changed, by kind of note.

    @property
    def captioned(self) -> bool:
        """False after `prepare --captions none`: each sample then has one empty caption."""
        return any(self.splits["train"].caption_words)

    @property
    def fingerprint(self) -> str:
        """Equal for equal content, wherever it is stored."""
        checksums = [shard.sha256 for _, split in sorted(self.splits.items()) for shard in split.shards]
        return storage.sha256("".join(checksums).encode())


def read_manifest(root: UPath) -> Manifest:
    try:
        fields = json.loads(storage.read(root / MANIFEST))
        if fields["format_version"] > FORMAT_VERSION:
            raise DataError(f"{root} has shard format {fields['format_version']}, newer than this t2igan. Upgrade it.")
        return Manifest.model_validate(fields)
    except FileNotFoundError:
        raise DataError(f"{root} has no {MANIFEST}. Write shards with `t2igan prepare`, and let it finish.") from None
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{root / MANIFEST} is damaged, or not from `t2igan prepare`. Prepare again.") from None
