"""The pieces of work that a score falls into. They cross process borders, so they hold no tensors."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from t2igan.gan.scores.judges import Judge
from t2igan.gan.scores.measure import Features


@dataclass(frozen=True)
class Shards:
    location: str
    fingerprint: str
    cache_gb: float


@dataclass(frozen=True)
class Drawing:
    snapshot: str
    checksum: str  # So that no replica takes other content at the same path for what it has loaded.
    seed: int
    protocol: str | None = None


@dataclass(frozen=True)
class Pairs:
    """Captions of a split, in `fixed_batch`'s order, with their real images or with a snapshot's."""

    shards: Shards
    split: str
    resolution: int
    count: int
    drawing: Drawing | None = None

    def __len__(self) -> int:
        return self.count


Images = Pairs | tuple[str, ...]  # The second is image files.


@dataclass(frozen=True)
class Chunk:
    """Its features do not depend on how the whole was cut up."""

    images: Images  # Of files, only its own.
    numbers: Sequence[int]
    judges: tuple[Judge, ...]
    with_pixels: bool = False

    @classmethod
    def of(cls, images: Images, numbers: Sequence[int], judges: Iterable[Judge], with_pixels: bool = False) -> "Chunk":
        own = images if isinstance(images, Pairs) else tuple(images[number] for number in numbers)
        return cls(own, numbers, tuple(judges), with_pixels)


# Features by the judge's name. Pairs add their "ids" and "labels" under "pairs", and if asked, their "pixels" and
# "captions" under "shown".
Findings = dict[str, Features]
Extract = Callable[[list[Chunk]], Iterable[Findings]]  # In the chunks' order.
