"""What `prepare` left out or changed. Whatever is in a source is either in the shards as it was, or noted here."""

import json
import posixpath
from collections import Counter, defaultdict
from typing import NamedTuple

from upath import UPath

from t2igan.shards import storage
from t2igan.shards.errors import DataError
from t2igan.shards.manifest import NOTES, SKIPPED, Tally

SKIPS = ("image", "caption")  # Faults of the source, of which only a share is tolerated.
KINDS = {
    "image": "Images skipped",
    "caption": "Captions skipped",
    "unnamed": "Images left out because nothing gives them a caption",
    "undownloaded": "Rows left out because their download had failed",
    "absent": "Names in split lists that have no image",
    "file": "Files not used",
    "column": "Columns not used",
    "copy": "Copies merged into one sample with all their captions",
    "shared": "Pictures that the source has in two splits, kept out of training",
    "unsplit": "Images that the source puts in no split, taken as training images",
    "held_out": "Images held out as the test split, since the source has none",
    "joined": "Images with a caption whose lines were joined into one",
    "enlarged": "Images enlarged",
    "cut": "Images cut to twice their short side",
    "transparent": "Images whose transparency was filled with white",
    "padded": "Images that look padded, with plain bars on two sides",
    "animated": "Images of which only the first frame was taken",
}
EXAMPLES, COLUMNS_NAMED = 3, 40


class Note(NamedTuple):
    kind: str
    source: str
    reason: str = ""


class Account:
    def __init__(self) -> None:
        self.notes: dict[str, list[Note]] = defaultdict(list)

    def note(self, kind: str, source: str, reason: str = "") -> None:
        self.notes[kind].append(Note(kind, source, reason))

    def tallies(self) -> dict[str, Tally]:
        return {
            kind: Tally(count=len(notes), examples=_examples(notes)) for kind in KINDS if (notes := self.notes[kind])
        }

    def write(self, root: UPath) -> None:
        for name, kinds in (SKIPPED, SKIPS), (NOTES, [kind for kind in KINDS if kind not in SKIPS]):
            lines = [json.dumps(note._asdict()) + "\n" for kind in kinds for note in sorted(self.notes[kind])]
            if lines:
                storage.write_atomically(root / name, "".join(lines).encode())
            else:
                (root / name).unlink(missing_ok=True)

    def require_few_skips(self, root: UPath, offered: dict[str, int], max_share: float) -> None:
        for kind in reversed(SKIPS):  # Bad captions first: they are why their images are skipped.
            if len(skips := self.notes[kind]) > max_share * offered[kind]:
                self.write(root)
                ((reason, _),) = Counter(skip.reason for skip in skips).most_common(1)
                example = next(skip.source for skip in skips if skip.reason == reason)
                raise DataError(
                    f"{len(skips)} of {offered[kind]} {kind}s cannot be used, more than {max_share:.0%} "
                    f"({example!r}: {reason}).\nMend those listed in {root / SKIPPED}, or raise --max-skipped."
                )


def _examples(notes: list[Note]) -> list[str]:
    if notes[0].kind == "column":
        return list(dict.fromkeys(note.source for note in notes))[:COLUMNS_NAMED]
    if notes[0].kind != "file":
        return [f"{note.source}: {note.reason}".removesuffix(": ") for note in sorted(notes)[:EXAMPLES]]
    # The rarest suffixes first, so that one stray archive shows among a thousand label files.
    suffixes = Counter(posixpath.splitext(note.source)[1] for note in notes)
    ranked = sorted(notes, key=lambda note: (suffixes[posixpath.splitext(note.source)[1]], note))
    return [f"{note.source}: {note.reason}".removesuffix(": ") for note in ranked[: 2 * EXAMPLES]]


def summary(tallies: dict[str, Tally]) -> list[str]:
    """A line for each kind of note."""
    lines = []
    for kind, tally in tallies.items():
        shown = [example if example.isprintable() else ascii(example) for example in tally.examples]
        more = ["..."] * (tally.count > len(shown))
        lines.append(f"{KINDS.get(kind, kind)}: {tally.count:,} ({'; '.join(shown + more)})")
    return lines
