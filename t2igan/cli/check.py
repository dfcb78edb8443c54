"""check."""

import dataclasses
import json as jsonlib
import os
import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number


def check(
    config: str,
    /,
    *,
    data: str,
    out: str | None = None,
    set: list[str] | None = None,
    origin: Annotated[str | None, Parameter(name="--from")] = None,
    init: str | None = None,
    plugin: list[Path] | None = None,
    address: str | None = None,
    seconds: Annotated[float, Parameter(validator=Number(gt=0, lte=3600))] = 10.0,
    json: bool = False,
) -> None:
    """Take a few steps on the real workers, and say whether a run will work and what it will cost. Leaves no run.

    Parameters
    ----------
    config
        A TOML file or a preset, as for `train`.
    data
        What `prepare` wrote.
    out
        The run directory, to check its storage too. If the run exists, the hours are those that it has left.
    set
        Change one setting, as in --set train.workers=2. May be repeated.
    origin
        As for `train`.
    init
        As for `train`.
    plugin
        As for `train`.
    address
        A Ray cluster's HOST:PORT, or auto. Without one, an embedded Ray is started.
    seconds
        For how long to time the steps.
    json
        Print one JSON object.
    """
    from t2igan import checking

    report = checking.check(config, data, out, set or [], origin, init, plugin or [], address, seconds)
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0":
        return
    if json:
        print(jsonlib.dumps(dataclasses.asdict(report)), flush=True)
    elif table := report.table():
        print(table, flush=True)
    for warning in report.warnings if report.hours else []:
        print(f"Warning: {warning}", file=sys.stderr)
    if report.problems:
        sys.exit("\n".join(f"Problem: {problem}" for problem in report.problems))
    print("The run can start.", file=sys.stderr)
