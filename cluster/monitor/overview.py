"""All the runs in a folder."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from rich.cells import cell_len, set_cell_size
from upath import UPath

from t2igan.cluster.errors import USER_ERRORS, RunError
from t2igan.cluster.monitor.status import Status, read_status
from t2igan.cluster.run.directory import Run
from t2igan.shards import storage

DEPTH = 3  # Folders further down are not searched: they may be whole data sets.


@dataclass(frozen=True)
class Overview:
    runs: list[Status]  # Each named by its path within the folder.
    unreadable: dict[str, str]  # With the reason.

    def table(self) -> str:
        if not (self.runs or self.unreadable):
            return "No runs."
        rows = [("run", "state", "progress", "best score"), *map(_row, self.runs)]
        rows += [(name, "unreadable", "-", reason) for name, reason in self.unreadable.items()]
        cells = [[cell if cell.isprintable() else ascii(cell) for cell in row] for row in rows]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        return "\n".join("  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells)


def read_overview(location: storage.Location) -> Overview:
    if not (folder := storage.locate(location)).is_dir():
        raise RunError(f"{folder} is not a folder. Give the one that holds your runs.")

    def read(run: Run) -> tuple[str, Status | str]:
        name = run.root.path.removeprefix(folder.path).strip("/") or run.name
        try:
            return name, replace(read_status(run), run=name)
        except (*USER_ERRORS, OSError) as error:
            return name, str(error)

    with ThreadPoolExecutor(8) as pool:  # An object store answers slowly, but many at once.
        found = dict(pool.map(read, runs_in(folder)))
    return Overview(
        [status for status in found.values() if isinstance(status, Status)],
        {name: reason for name, reason in found.items() if isinstance(reason, str)},
    )


def runs_in(folder: UPath, depth: int = DEPTH) -> Iterator[Run]:
    with contextlib.suppress(PermissionError):
        if (run := Run(folder)).is_claimed():
            yield run
        elif depth:
            for name in storage.subfolders(folder):
                yield from runs_in(folder / name, depth - 1) if not name.startswith(".") else ()


def _row(status: Status) -> tuple[str, str, str, str]:
    best = status.best_score
    return (
        status.run,
        status.status,
        f"{status.phase} step {status.step}/{status.steps}" if status.phase else "not started",
        f"FID {best['fid']:.2f} at step {best['step']} ({best['extractor']}, {best['samples']} samples)"
        if best
        else "-",
    )
