"""The whole product in a few minutes, on shapes that it draws itself."""

import random
from pathlib import Path

from t2igan import training
from t2igan.cluster.errors import RunError
from t2igan.cluster.monitor.display import Display
from t2igan.cluster.ray import driver
from t2igan.cluster.run.directory import Run, find_snapshot
from t2igan.demo import shapes
from t2igan.gan.files import pictures
from t2igan.preparing import prepare
from t2igan.settings import load_config
from t2igan.shards import storage

IMAGES, ON_THE_SHEET, SAMPLES_A_CAPTION = 1440, 24, 4


def run_demo(out: Path) -> None:
    config, display = load_config("demo"), Display()
    if out.exists() and any(out.iterdir()) and not (out / "shapes").is_dir():
        raise RunError(f"{out} is neither empty nor an earlier demo's folder. Choose another with --out.")

    display.say(f"1/3 Drawing {IMAGES} captioned shapes, and cutting them into shards")
    shapes.write_source(out / "shapes", IMAGES)
    root = storage.locate(out / "shards")
    prepare(out / "shapes", root, size=config.model.resolution)

    display.say("2/3 Training the DAMSM encoders, then a tiny MS-GAN")
    run = Run(out / "run")
    driver.train(training.plan("demo", root, run.root), None, display)

    display.say("3/3 Generating")
    from t2igan.gan.snapshot import Snapshot

    scenes = random.Random(1).sample(shapes.SCENES, len(shapes.SCENES)) * SAMPLES_A_CAPTION
    captions = [scene.caption for scene in scenes]
    pixels = Snapshot.load(find_snapshot(run.root)).generate(captions, range(len(captions)))
    samples = pictures.to_pictures(pixels[config.model.resolution])
    grid = pictures.captioned_grid(samples[:ON_THE_SHEET], captions[:ON_THE_SHEET])
    storage.write_atomically(sheet := out.resolve() / "samples.png", pictures.png(grid))
    right = sum(map(shapes.has_right_colours, samples, scenes))
    print(f"Right colours, of both shape and background: {right / len(scenes):.1%} ({right} of {len(scenes)} samples)")
    print(f"Samples: {sheet}")
