"""`python -m benchmarks PHOTOS`, on a quiet machine."""

import functools
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args

import cyclopts

from benchmarks import data, inference, machinery, training
from benchmarks.measure import ON_GPU, Row
from benchmarks.training import MODELS, Case

Part = Literal["training", "allocator", "large", "overhead", "workers", "generate", "evaluate", "commands", "data"]
ONLY_ON = {"allocator": False, "workers": False, "large": True}  # Whether a part is for a GPU.


def main(
    photos: Path,
    *,
    only: tuple[Part, ...] = get_args(Part),
    models: tuple[str, ...] = MODELS,
    set: tuple[str, ...] = (),
    rounds: int = 3,
    inception_weights: Path | None = None,
    img2dataset: Path | None = None,
    out: Path | None = None,
) -> None:
    """Measures each item beside its baseline, on the GPU if there is one. Prints a table, and writes JSON to OUT.

    Parameters
    ----------
    photos
        Any data set of photographs that `prepare` reads. A few dozen are enough. For all parts but data, shards of
        256 px will do too.
    set
        Change one setting of each model that is trained, as in --set train.compile=false.
    inception_weights
        A copy of the standard extractor's weights.
    img2dataset
        That program, installed in an environment of its own. Without it, `prepare` is not compared.
    """

    def measure(part: Part, shards: Path, scratch: Path) -> Iterator[Row]:
        if part in ("training", "large"):
            cases = [Case(model, shards, 3 if part == "large" else 1, set) for model in models]
            for together in [cases] if ON_GPU else [[case] for case in cases]:  # So that they compile side by side.
                yield from training.against_plain(together, rounds)
        elif part == "allocator":
            baseline = {"plain with our allocator": functools.partial(training.plain_loop, our_allocator=True)}
            yield from training.against_plain([Case(models[0], shards, 1, set)], rounds, baseline)
        elif part == "overhead":
            yield from machinery.overhead(Case(models[0], shards, 1, set), rounds)
        elif part == "workers":
            yield from machinery.second_worker(Case("msgan-small", shards), rounds)
        elif part == "generate":
            for model in "msgan-cub", "ppan-cub", "fast":
                yield from inference.generating(Case(model, shards), scratch, rounds)
        elif part == "evaluate":
            yield from inference.scoring(shards, inception_weights, scratch, rounds)
        elif part == "commands":
            yield from inference.quick_commands(Case("msgan-small", shards), scratch)
        else:
            yield from data.all_rows(photos.resolve(), img2dataset, scratch)

    rows = []
    print(f"{'':<84}{'t2igan':>10}{'baseline':>10}{'ratio':>10}")
    with tempfile.TemporaryDirectory() as folder:
        shards = Path(folder, "shards")
        if (photos / "manifest.json").exists():
            shards.symlink_to(photos.resolve())
        else:
            data.photo_shards(photos.resolve(), 640, Path(folder))
        for part in (part for part in only if ONLY_ON.get(part, ON_GPU) == ON_GPU):
            for row in measure(part, shards, Path(tempfile.mkdtemp(dir=folder))):
                rows.append(row)
                figures = (f"{value:10.3f}" for key, value in row.items() if key != "what")
                print(f"{row['what']:<84}", *figures, sep="", flush=True)
                if out:
                    out.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    cyclopts.run(main)
