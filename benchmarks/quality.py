"""`python -m benchmarks.quality RUN... --out FOLDER`: the table, plot and grids of docs/results.md.

Adversarial training on ImageNet features can flatter Inception's scores, so each run is also scored in DINOv2's.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn import functional as F

from t2igan.cluster import machine
from t2igan.cluster.batches import pixels_on
from t2igan.cluster.run.directory import Run
from t2igan.cluster.trainer import precision
from t2igan.gan.files import pictures
from t2igan.gan.nn.backbones import pretrained
from t2igan.gan.scores import alignment, distances
from t2igan.gan.scores.extractors import Extractor
from t2igan.gan.scores.judges import CLIP_IMAGE
from t2igan.gan.snapshot import Snapshot, default_device
from t2igan.gan.text.clip import ClipEncoder
from t2igan.shards.stream import Batch, fixed_batch

DINO, DINO_SIDE = "timm/vit_small_patch14_dinov2.lvd142m", 112
DEVICE = default_device()


class Judges:
    def __init__(self, test: Batch) -> None:
        self.test, self.groups = test, alignment.groups_of(test.ids, test.labels)
        inception = Extractor("torchvision").judge.load().to(DEVICE)
        dino = pretrained(DINO, img_size=DINO_SIDE).eval().to(DEVICE)
        mean, deviation = (255 * torch.tensor(dino.pretrained_cfg[key], device=DEVICE) for key in ("mean", "std"))

        def dino_features(pixels: Tensor) -> Tensor:
            images = F.interpolate(pixels.float(), DINO_SIDE, mode="bicubic", antialias=True)
            return dino((images - mean[:, None, None]) / deviation[:, None, None])

        self.spaces = {"fid": lambda pixels: inception(pixels)["inception"], "dino": dino_features}
        self.real = {name: _features(space, pixels_on(DEVICE, test.images)) for name, space in self.spaces.items()}
        clip, text = CLIP_IMAGE.load().eval().to(DEVICE), ClipEncoder.pretrained().to(DEVICE)
        self.clip = lambda pixels: clip(pixels)["clip_image"]
        self.read = lambda captions: _features(lambda tokens: text(tokens).sentence, text.inputs(captions))
        self.captions = self.read(test.captions)

    def distance(self, space: str, pixels: Tensor) -> dict[str, float]:
        fake, real = _features(self.spaces[space], pixels), self.real[space]
        scores = {space: distances.frechet_distance(distances.Gaussian.fit(fake), distances.Gaussian.fit(real))}
        return scores | ({"kid": distances.kernel_distance(fake, real)[0]} if space == "fid" else {})

    def everything(self, pixels: Tensor, own: Batch | None = None) -> dict[str, float]:
        """The images are of the test captions, unless they have their `own`."""
        images, captions = _features(self.clip, pixels), self.read(own.captions) if own else self.captions
        groups = alignment.groups_of(own.ids, own.labels) if own else self.groups
        agreement = {
            "clip": alignment.clip_score(images, captions),
            "r": alignment.r_precision(images, captions, groups),
        }
        return self.distance("fid", pixels) | self.distance("dino", pixels) | agreement

    def draw(self, snapshot: Snapshot) -> Tensor:
        return snapshot.generate(self.test.captions, range(len(self.groups)))[snapshot.config.resolution]


def _features(network: Callable[[Tensor], Tensor], inputs: Tensor) -> np.ndarray:
    with precision.autocast(DEVICE, precision.compute_type("auto", DEVICE)):
        return torch.cat([network(part.to(DEVICE)) for part in inputs.split(16)]).float().cpu().numpy()


def _minutes(run: Run, step: int) -> float:
    """From the start of an unbroken run to a GAN step."""
    steps, times = zip(*((m["step"], m["time"]) for m in run.metrics.read() if m["phase"] == "gan"), strict=True)
    return (float(np.interp(step, steps, times)) - (run.root / "run.json").stat().st_mtime) / 60


def _references(run: Run, judges: Judges) -> Iterator[dict[str, Any]]:
    trained = Snapshot.load(run.best_snapshot())
    real = fixed_batch(run.dataset(), "train", range(len(judges.groups)), trained.config.resolution)
    yield {"run": "real training images"} | judges.everything(pixels_on(DEVICE, real.images), real)
    torch.manual_seed(0)
    task = trained.config.build_task(trained.encoders, 0)
    task.initialise()
    untrained = Snapshot(0, trained.config, trained.encoders, task.generator.eval().to(DEVICE))
    yield {"run": "untrained generator"} | judges.everything(judges.draw(untrained))


def _snapshots(run: Run, judges: Judges, out: Path, typed: list[str]) -> Iterator[dict[str, Any]]:
    *earlier, last = run.snapshots.steps()
    for step in earlier:
        pixels = judges.draw(Snapshot.load(run.snapshots[step]))
        yield {"run": run.name, "minutes": _minutes(run, step)} | judges.distance("fid", pixels)
    snapshot = Snapshot.load(run.snapshots[last])
    yield {"run": run.name, "minutes": _minutes(run, last)} | judges.everything(judges.draw(snapshot))
    captions = judges.test.captions[:8] + [caption for caption in typed for _ in range(2)]
    shown = snapshot.generate(captions, range(len(captions)))[snapshot.config.resolution]
    pictures.captioned_grid(pictures.to_pictures(shown), captions, 8).save(out / f"{run.name}.png", optimize=True)


def _plot(rows: list[dict[str, Any]], file: Path) -> None:
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.add_subplot(xlabel="minutes, encoder pretraining included", ylabel="FID")
    for name in dict.fromkeys(row["run"] for row in rows if "minutes" in row):
        axes.plot(*zip(*[(r["minutes"], r["fid"]) for r in rows if r["run"] == name], strict=True), "o-", label=name)
    axes.axhline(rows[0]["fid"], color="grey", linestyle="--", label=rows[0]["run"])
    axes.set_xlim(left=0)
    axes.legend(frameon=False)
    figure.savefig(file, dpi=120)


@torch.no_grad()
def main(*runs: Path, out: Path, samples: int = 512, caption: tuple[str, ...] = ()) -> None:
    """Scores runs on one data set, on its first SAMPLES test images. Each CAPTION is added to the grids twice."""
    machine.keep_freed_memory()
    out.mkdir(parents=True, exist_ok=True)
    first, rows = Run.existing(runs[0]), []
    judges = Judges(fixed_batch(first.dataset(), "test", range(samples), first.config().model.resolution))
    for source in _references(first, judges), *(_snapshots(Run.existing(r), judges, out, [*caption]) for r in runs):
        for row in source:
            print(json.dumps(row), flush=True)
            rows.append(row)
    _plot(rows, out / "fid.png")


if __name__ == "__main__":
    cyclopts.run(main)
