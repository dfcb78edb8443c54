"""A JSON Lines file with one writer. A line that is cut short or damaged costs that line and no other."""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from upath import UPath

from t2igan.cluster.run.growing import GrowingFile, SmallFile
from t2igan.shards import storage

Line = dict[str, Any]


class Journal:
    def __init__(self, path: UPath, is_whole: Callable[[Line], bool] = lambda _: True, is_small: bool = False) -> None:
        self._file, self.is_whole = (SmallFile if is_small else GrowingFile)(path), is_whole

    @property
    def path(self) -> UPath:
        return storage.locate(self._file.path)

    def __iter__(self) -> Iterator[Line]:
        """In constant memory."""
        return (line for line, _ in self.following() if line is not None)

    def read(self) -> list[Line]:
        return list(self)

    def following(self, offset: int = 0) -> Iterator[tuple[Line | None, int]]:
        """The lines from a byte offset on, each with the offset after it. A damaged one is None."""
        unfinished = b""
        for block in self._file.blocks(offset):
            *texts, unfinished = (unfinished + block).split(b"\n")
            for text in texts:
                offset += len(text) + 1
                if text.strip():
                    yield self._parse(text), offset

    def last(self) -> Line | None:
        return next((line for line, _ in self._backward()), None)

    def append(self, line: Line) -> None:
        self._file.append(_encode([line]))

    def replace(self, lines: Iterable[Line]) -> None:
        self._file.replace(_encode(lines))

    def cut_back(self, phase: str, step: int) -> None:
        """Removes what came after that step, which will be taken and logged again. Reads no more than that."""

        def is_earlier(line: Line) -> bool:
            return line["step"] <= step if line["phase"] == phase else line["phase"] == "encoder"

        self._file.truncate(next((end for line, end in self._backward() if is_earlier(line)), 0))

    def join(self) -> None:
        self._file.join()

    def _backward(self) -> Iterator[tuple[Line, int]]:
        """The whole lines, last first, each with the offset after it."""
        rest = b""
        for start, block in self._file.blocks_backward():
            rest = block + rest
            end = rest.rfind(b"\n") + 1
            while end and ((begin := rest.rfind(b"\n", 0, end - 1) + 1) or not start):
                if (line := self._parse(rest[begin:end])) is not None:
                    yield line, start + end
                end = begin
            rest = rest[:end]

    def _parse(self, text: bytes) -> Line | None:
        try:
            line = json.loads(text)
        except (ValueError, RecursionError):
            return None
        return line if isinstance(line, dict) and self.is_whole(line) else None


def has(line: Line, **types: Any) -> bool:
    return all(isinstance(line.get(key), wanted) for key, wanted in types.items())


def _encode(lines: Iterable[Line]) -> bytes:
    return "".join(json.dumps(line, allow_nan=False) + "\n" for line in lines).encode()
