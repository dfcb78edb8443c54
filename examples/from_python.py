"""From drawn shapes to a picture: `python examples/from_python.py FOLDER`. It takes a few minutes on two cores."""

import sys
from pathlib import Path

import t2igan
from t2igan.demo import shapes


def main(work: Path, steps: int = 600) -> None:
    (photos := work / "photos").mkdir(parents=True, exist_ok=True)
    shapes.write_source(photos, 600)  # In place of your own captioned pictures.
    manifest = t2igan.prepare(photos, work / "shards", size=32)
    print(manifest.splits["train"].images, "training images")

    settings = {"train.steps": steps, "encoder.steps": steps // 2, "eval.every": steps, "eval.samples": 8}
    run = t2igan.train("demo", work / "shards", work / "run", set=settings)
    print("The best snapshot is", run.best_snapshot)

    score = t2igan.evaluate(run, measures=["kid"])
    print(f"FID {score.fid:.1f}, KID {score['kid']:.3f}")

    (picture,) = run.load().generate("a red circle")
    picture.save(work / "red-circle.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
