"""grid."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from cyclopts.validators import Number


def grid(
    *configs: str,
    data: str,
    out: str,
    vary: list[str] | None = None,
    seeds: int = 1,
    set: list[str] | None = None,
    init: str | None = None,
    plugin: list[Path] | None = None,
    address: str | None = None,
    parallel: Annotated[int | None, Parameter(validator=Number(gte=1))] = None,
) -> None:
    """Train every combination of some settings and seeds, and compare them. The same command goes on after a stop.

    Parameters
    ----------
    configs
        One or more presets or TOML files.
    data
        What `prepare` wrote.
    out
        The folder for the runs.
    vary
        A setting and its values, as in --vary model.modulation=true,false. May be repeated.
    seeds
        How many seeds each combination gets.
    set
        Change one setting in all runs. May be repeated.
    init
        Start every run from the weights of this run or snapshot.
    plugin
        A Python file that adds a model, a text encoder or a measure. May be repeated.
    address
        A Ray cluster's HOST:PORT, or auto. Without one, an embedded Ray is started.
    parallel
        The most runs at once. By default, as many as there are GPUs or cores for.
    """
    from t2igan import api
    from t2igan.seeds import as_text

    variants = api.grid(
        *configs,
        data=data,
        out=out,
        vary=vary or (),
        seeds=seeds,
        set=set or (),
        plugins=plugin or (),
        parallel=parallel,
        init=init,
        address=address,
    )
    print(as_text(variants))
