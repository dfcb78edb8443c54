"""`python -m benchmarks.quality RUN... --out FOLDER`: the scores, plot and samples of docs/results.md."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import torch
from matplotlib.figure import Figure
from torch.nn import functional as F

import t2igan
from t2igan.cluster import machine
from t2igan.cluster.run.directory import Run
from t2igan.gan.files import pictures
from t2igan.gan.scores.judges import SIGLIP
from t2igan.model import Model
from t2igan.scoring import evaluate
from t2igan.shards.stream import fixed_batch

SHOWN, COLUMNS, COLOUR_SEEDS = 32, 8, 4
SHADES = {
    "red": ["cherry", "vermilion", "carmine", "tomato"],
    "yellow": ["saffron", "banana", "sunflower", "daffodil"],
    "blue": ["sapphire", "cerulean", "ultramarine", "cornflower"],
}


@torch.no_grad()
def colours_followed(model: Model, subject: str, trained_words: set[str]) -> dict[str, float]:
    """How often SigLIP, choosing among the three colours, sees the one asked for: by name, and by an unseen word."""
    judge, choices = SIGLIP.load().eval(), [f"a {colour} {subject}" for colour in SHADES]

    def share(words: list[tuple[int, str]], count: int) -> float:
        right = []
        for colour, word in words:
            pixels = np.stack(model.generate(f"a {word} {subject}", count=count))
            found = judge(torch.from_numpy(pixels).permute(0, 3, 1, 2), choices)
            right += ((found["siglip_image"] @ F.normalize(found["siglip_text"]).T).argmax(dim=1) == colour).tolist()
        return float(np.mean(right))

    unseen = [(n, word) for n, shades in enumerate(SHADES.values()) for word in shades if word not in trained_words]
    return {"named": share(list(enumerate(SHADES)), 4 * COLOUR_SEEDS), "unseen": share(unseen, COLOUR_SEEDS)}


def _minutes(run: Run, step: int) -> float:
    """From the start of an unbroken run to a GAN step."""
    steps, times = zip(*((m["step"], m["time"]) for m in run.metrics.read() if m["phase"] == "gan"), strict=True)
    return (float(np.interp(step, steps, times)) - (run.root / "run.json").stat().st_mtime) / 60


def _rows(run: Run, samples: int, subject: str, out: Path) -> Iterator[dict[str, Any]]:
    for step in run.snapshots.steps():
        score = evaluate(run.snapshots[step], extractor="torchvision", measures=["dinov2"], samples=samples)
        yield {
            "run": run.name,
            "step": step,
            "minutes": _minutes(run, step),
            "fid": score.fid,
            "dinov2": score["dinov2"],
        }
    model, dataset = t2igan.load(run.snapshots[step]), run.dataset()
    captions = fixed_batch(dataset, "test", range(SHOWN)).captions
    grid = pictures.captioned_grid(model.generate(captions), captions, COLUMNS)
    grid.save(out / f"{run.name}.jpg", quality=88)
    if subject:
        words = {word.strip(".,") for caption in dataset.captions("train") for word in caption.lower().split()}
        yield {"run": run.name, **colours_followed(model, subject, words)}


def _plot(rows: list[dict[str, Any]], file: Path) -> None:
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel="minutes of the whole command", ylabel="FID")
    for name in dict.fromkeys(row["run"] for row in rows):
        axes.plot(*zip(*[(r["minutes"], r["fid"]) for r in rows if r["run"] == name], strict=True), "o-", label=name)
    axes.set(xlim=0, ylim=0)
    axes.legend(frameon=False)
    figure.savefig(file, dpi=120)


def main(*runs: Path, out: Path, samples: int = 512, subject: str = "") -> None:
    """Scores every snapshot on the first SAMPLES test captions. With a SUBJECT, such as bird, also tests colours."""
    machine.keep_freed_memory()
    out.mkdir(parents=True, exist_ok=True)
    rows = []
    for run in runs:
        for row in _rows(Run.existing(run), samples, subject, out):
            print(json.dumps(row), flush=True)
            rows.append(row)
    _plot([row for row in rows if "fid" in row], out / "fid.png")


if __name__ == "__main__":
    cyclopts.run(main)
