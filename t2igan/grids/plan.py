"""A grid of settings and seeds, laid out as ordinary runs in one folder."""

import itertools
import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from t2igan import training
from t2igan.cluster.errors import RunError
from t2igan.cluster.run import admission
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.launch import Launch
from t2igan.shards import storage

MAX_RUNS = 1000
MAX_NAME_BYTES = 200
ENCODERS = ".encoders"


@dataclass(frozen=True)
class Cell:
    launch: Launch
    command: list[str]  # The arguments of the `t2igan` command that trains it.
    needs: Run | None = None  # The run that pretrains its encoder.


@dataclass(frozen=True)
class Plan:
    cells: list[Cell]
    encoders: list[Cell]  # Runs of one step, so that no cell has pretraining on its clock while the others have not.


def plan(
    sources: Sequence[str],
    data: storage.Location,
    out: storage.Location,
    vary: Sequence[str] = (),
    seeds: int = 1,
    assignments: Sequence[str] = (),
    init: str | None = None,
    plugins: Sequence[str | Path] = (),
) -> Plan:
    """Every run is vetted, and nothing is written yet. Seeds change last, so a stopped grid has whole tables."""
    if not sources:
        raise RunError("Give a preset or a TOML file, or several.")
    if Run(folder := storage.locate(out)).is_claimed():
        raise RunError(f"{folder} is a run. A grid needs a folder of its own to hold its runs: change --out.")
    axes = _axes(vary, seeds, assignments)
    points = list(itertools.islice(itertools.product(axes.pop("train.seed"), sources, *axes.values()), MAX_RUNS + 1))
    if len(points) > MAX_RUNS:
        raise RunError(f"A grid has at most {MAX_RUNS} runs. Vary less, or split it.")
    names = [_name(source, [*own, seed]) for seed, source, *own in points]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise RunError(f"Two runs would be named {repeated[0]}. Give each value once, and each file its own name.")

    options = [f"--data={storage.locate(data)}", *(f"--plugin={file}" for file in plugins)]

    def cell_of(source: str, own: list[str], place: storage.Location) -> Cell:
        launch = training.plan(source, data, place, own, None, init, plugins)
        admission.vet(launch.run, launch.config, launch.dataset)
        more = [*(f"--set={assignment}" for assignment in own), *[f"--init={init}"] * bool(init)]
        return Cell(launch, ["train", source, f"--out={place}", *options, *more])

    def pretraining(source: str, own: list[str], minutes: float, run: Run) -> Cell:
        if run.exists():
            return Cell(training.plan_resume(run.root, (), data, plugins), ["resume", str(run.root), *options])
        return cell_of(source, [*own, "train.steps=1", f"train.minutes={minutes}", "eval.every=0"], run.root)

    cells, encoders = [], {}
    for name, (seed, source, *varied) in zip(names, points, strict=True):
        try:
            cell = cell_of(source, own := [*assignments, *varied, seed], folder / name)
        except RunError as error:
            raise RunError(f"{name}: {error}") from None
        if cell.launch.config.encoder.is_pretrained_here and not (init or cell.launch.run.encoders.steps()):
            if (key := _encoder_key(cell.launch)) not in encoders:
                minutes = cell.launch.config.train.minutes
                encoders[key] = pretraining(source, own, minutes, Run(folder / ENCODERS / key))
            needs = encoders[key].launch.run
            cell = Cell(cell.launch, [*cell.command, f"--set=encoder.path={needs.root}"], needs)
        cells.append(cell)
    return Plan(cells, list(encoders.values()))


def _axes(vary: Sequence[str], seeds: int, assignments: Sequence[str]) -> dict[str, list[str]]:
    """Each key's assignments."""
    axes: dict[str, list[str]] = {}
    fixed = {key.strip(): value for key, _, value in (assignment.partition("=") for assignment in assignments)}
    for axis in vary:
        key, _, listed = (part.strip() for part in axis.partition("="))
        values = [value.strip() for value in re.findall(r"""(?:\[.*?\]|".*?"|'.*?'|[^,])+""", listed)]
        if not (key and values and all(values)):
            raise RunError(f"--vary takes key=value,value, as in model.modulation=true,false, not {axis!r}.")
        if key in axes or key in fixed:
            raise RunError(f"{key} is given twice. List all of its values in one --vary.")
        axes[key] = [f"{key}={value}" for value in values]
    if not 1 <= seeds <= MAX_RUNS:
        raise RunError(f"--seeds is how many seeds each setting gets, from 1 to {MAX_RUNS}.")
    if seeds > 1 and "train.seed" in axes | fixed:
        raise RunError("--seeds decides train.seed. For seeds of your own choice, give only --vary train.seed=A,B,C.")
    counted = [f"train.seed={fixed.get('train.seed', seed)}" for seed in range(seeds)]
    return {"train.seed": counted} | axes


def _name(source: str, own: list[str]) -> str:
    """It does not depend on the other runs, so a grid can be widened later."""
    *varied, seed = own
    parts = [Path(source).stem, *sorted(each.removeprefix("model.") for each in varied), seed.removeprefix("train.")]
    name = ",".join(re.sub(r"[^\w.=+-]+", "_", part) for part in parts).lstrip(".")
    if len(encoded := name.encode()) > MAX_NAME_BYTES:
        return f"{encoded[:MAX_NAME_BYTES].decode(errors='ignore')}-{storage.sha256(encoded)[:8]}"
    return name


def _encoder_key(launch: Launch) -> str:
    """Of all that pretraining depends on, but the seed."""
    config = launch.config
    depends = config.encoder.model_dump(), config.data.flip, config.model.resolution
    return storage.sha256(json.dumps([*depends, config.train.minutes, launch.dataset.manifest.fingerprint]).encode())[
        :8
    ]
