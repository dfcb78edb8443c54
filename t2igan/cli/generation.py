"""generate and serve."""

import functools
import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter
from cyclopts.validators import Number


def generate(
    model: str,
    /,
    *captions: str,
    out: Path,
    file: Path | None = None,
    seed: int = 0,
    count: Annotated[int, Parameter(validator=Number(gte=1, lte=100_000))] = 1,
    truncation: float | None = None,
    condition_samples: int = 1,
    same_noise: bool = False,
    all_scales: bool = False,
    grid: bool = False,
    interpolate: Annotated[int | None, Parameter(validator=Number(gte=2, lte=1000))] = None,
    attention: bool = False,
    vectors: Path | None = None,
    precision: Literal["fp32", "bf16"] = "fp32",
    plugin: list[Path] | None = None,
) -> None:
    """Make images from captions, and print their paths.

    Parameters
    ----------
    model
        A snapshot, or a run, whose best snapshot is used.
    captions
        Each in quotes.
    out
        The folder for the PNG files. A file of other content is never replaced.
    file
        More captions, one a line. One that cannot be drawn is listed, and the exit code is 1.
    seed
        With the caption, it decides the image.
    count
        Images for each caption, with the seeds SEED, SEED + 1 and so on. A repeated caption counts on.
    truncation
        Draw noise within this many standard deviations. Lower is tamer and less varied.
    condition_samples
        Average this many draws of the sentence code.
    same_noise
        Give all captions one noise for each seed, to compare them.
    all_scales
        Also write each coarser stage's image.
    grid
        Also write one sheet of the images with their captions.
    interpolate
        Write this many steps from the first caption to the second instead.
    attention
        Also write word-attention maps (MS-GAN and AttnGAN).
    vectors
        A .npy file with one row a caption, for a model trained on precomputed vectors.
    precision
        bf16 is faster where the processor has it. Pixels then differ by a few levels.
    plugin
        A Python file that adds the model. May be repeated.
    """
    import t2igan
    from t2igan.cluster import machine
    from t2igan.generation import Order, write_images

    sampling = {"truncation": truncation, "condition_samples": condition_samples, "same_noise": same_noise}
    order = Order.read(captions, file, vectors, seed=seed, count=count, sampling=sampling)
    machine.keep_freed_memory()
    loaded, say = t2igan.load(model, plugin or (), precision), functools.partial(print, file=sys.stderr)
    for path in write_images(loaded, order, out, all_scales, grid, interpolate, attention, say):
        print(path)


def serve(
    model: str,
    /,
    *,
    data: str | None = None,
    host: str = "127.0.0.1",
    port: Annotated[int, Parameter(validator=Number(gte=0, lte=65535))] = 8000,
    precision: Literal["fp32", "bf16"] = "fp32",
    plugin: list[Path] | None = None,
) -> None:
    """Offer generation and scoring over HTTP, with a page to type captions into.

    Parameters
    ----------
    model
        A run or a snapshot.
    data
        The shards to score against. By default, those that the run was trained on.
    host
        The address to listen on. Any but loopback needs a token in T2IGAN_TOKEN.
    port
        0 takes a free one.
    precision
        Of generation, as for `generate`. Scores are always in fp32.
    plugin
        A Python file that adds the model, or a measure. May be repeated.
    """
    from t2igan.cluster import machine
    from t2igan.serve.server import serve

    machine.keep_freed_memory()
    serve(model, data, host, port, plugin or (), precision)
