"""Captioned shapes to train on, and a check of whether a picture has the colours that its caption names."""

import csv
import itertools
import random
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

COLOURS = {
    "red": (220, 40, 40),
    "green": (40, 170, 70),
    "blue": (40, 80, 220),
    "yellow": (240, 215, 50),
    "white": (235, 235, 235),
    "black": (25, 25, 25),
}
RADII = {"small": 0.17, "large": 0.31}  # As a share of the picture's side.
SHAPES = ("circle", "square", "triangle")
SIDE = 96
REDRAWS = 20


class Scene(NamedTuple):
    size: str
    colour: str
    shape: str
    background: str

    @property
    def caption(self) -> str:
        return f"a {self.size} {self.colour} {self.shape} on a {self.background} background"


SCENES = [
    Scene(*choice)
    for choice in itertools.product(RADII, ("red", "green", "yellow", "white"), SHAPES, ("blue", "black"))
]


def draw(scene: Scene, chance: random.Random) -> Image.Image:
    picture = Image.new("RGB", (SIDE, SIDE), COLOURS[scene.background])
    radius = SIDE * RADII[scene.size] * chance.uniform(0.95, 1.05)
    x, y = (SIDE * chance.uniform(0.49, 0.51) for _ in "xy")
    pen, fill = ImageDraw.Draw(picture), COLOURS[scene.colour]
    if scene.shape == "circle":
        pen.circle((x, y), radius, fill)
    elif scene.shape == "square":
        pen.regular_polygon((x, y, 1.25 * radius), 4, fill=fill)
    else:
        pen.polygon([(x, y - 1.1 * radius), (x + 1.1 * radius, y + radius), (x - 1.1 * radius, y + radius)], fill)
    return picture


def write_source(folder: Path, images: int) -> None:
    """A folder that `prepare` reads. Each caption is its own class, so that equal captions are never a wrong pair."""
    folder.mkdir(parents=True, exist_ok=True)
    chance, drawn = random.Random(0), set[int]()
    scenes = itertools.cycle(chance.sample(SCENES, len(SCENES)))
    with (folder / "captions.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "caption", "label"])
        for number, scene in zip(range(images), scenes, strict=False):
            for _ in range(REDRAWS):  # `prepare` would merge copies.
                if (pixels := hash((picture := draw(scene, chance)).tobytes())) not in drawn:
                    break
            drawn.add(pixels)
            picture.save(folder / f"{number:05d}.png", compress_level=1)
            table.writerow([f"{number:05d}.png", scene.caption, scene.caption])


def has_right_colours(picture: Image.Image, scene: Scene) -> bool:
    """With each pixel taken as its nearest named colour: the background must be the commonest one at the border,
    and the shape's the commonest other one, on at least 3% of the picture."""
    names, palette = list(COLOURS), np.array(list(COLOURS.values()))
    nearest = np.square(np.asarray(picture, dtype=int)[:, :, None] - palette).sum(axis=-1).argmin(axis=-1)
    border = np.bincount(np.concatenate([nearest[0], nearest[-1], nearest[:, 0], nearest[:, -1]])).argmax()
    shares = np.bincount(nearest.ravel(), minlength=len(names)) / nearest.size
    shares[border] = 0
    return names[border] == scene.background and names[shares.argmax()] == scene.colour and bool(shares.max() >= 0.03)
