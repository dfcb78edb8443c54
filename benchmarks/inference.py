"""Generating, scoring, and the commands that should answer at once."""

import functools
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

import torch
from PIL import Image

import t2igan
from benchmarks.measure import ON_GPU, T2IGAN, Clock, Row, compared, interleaved, take_turns, timed
from benchmarks.training import Case
from t2igan.cluster.check.plain import plain_models
from t2igan.cluster.run import admission
from t2igan.cluster.run.directory import Run, write_files
from t2igan.gan.files import bundle
from t2igan.gan.scores.extractors import Extractor
from t2igan.gan.snapshot import Snapshot
from t2igan.shards.dataset import Dataset
from t2igan.shards.stream import fixed_batch

CAPTIONS_AT_ONCE = 128 if ON_GPU else 8
SCORED_IMAGES = 2048 if ON_GPU else 200


def _generate(snapshot: Path, captions: list[str], clock: Clock) -> None:
    model = t2igan.load(snapshot)
    while True:
        clock.tick(len(model.generate(captions)))


def _generate_plainly(snapshot: Path, captions: list[str], clock: Clock) -> None:
    with plain_models():
        _generate(snapshot, captions, clock)


def generating(case: Case, scratch: Path, rounds: int) -> Iterator[Row]:
    encoders, config = case.damsm().encoders(), case.config().model
    snapshot = Snapshot(0, config, encoders, config.build_generator(encoders.text))
    write_files(Run(folder := scratch / case.model).root, bundle.pack("snapshot", *snapshot.contents()))
    captions = fixed_batch(Dataset(case.shards), "train", range(CAPTIONS_AT_ONCE)).captions
    captions = [" ".join(encoders.text.read(caption).words) for caption in captions]
    loops = {"t2igan": _generate, "plain": _generate_plainly}
    contenders = {name: functools.partial(loop, folder, captions) for name, loop in loops.items()}
    results = take_turns(contenders, rounds, lambda _: False)
    yield compared(f"generate {case.model}, against plain: images/s", results["t2igan"].rate, results["plain"].rate)


def scoring(shards: Path, weights: Path | None, scratch: Path, rounds: int) -> Iterator[Row]:
    """Both as whole commands, with nothing cached."""
    file, folders, scores = Extractor("standard", str(weights or "")).file, [scratch / "a", scratch / "b"], {}
    for folder, flip in zip(folders, (1, -1), strict=True):
        folder.mkdir()
        for number, pixels in enumerate(fixed_batch(Dataset(shards), "train", range(SCORED_IMAGES), 256).images):
            Image.fromarray(pixels[::flip]).rotate(number).save(folder / f"{number:05d}.png", compress_level=1)
    ours = [*T2IGAN, "evaluate", "--images", folders[0], "--reference", folders[1], "--weights", file, "--json"]
    peer = [sys.executable, "-m", "torch_fidelity.fidelity", "--input1", folders[0], "--input2", folders[1], "--json"]
    peer += ["--fid", "--isc", "--no-cache", "--silent", "--feature-extractor-weights-path", file]
    peer += ["--gpu=0"] if torch.cuda.is_available() else ["--cpu"]

    def rate(name: str, command: list[object]) -> float:
        seconds, _ = timed(command, scratch / "cache", env=os.environ | {"XDG_CACHE_HOME": str(scratch / "cache")})
        log = (scratch / "log").read_text()
        scores[name] = json.loads(log[log.index("{") : log.rindex("}") + 1])
        return 2 * SCORED_IMAGES / seconds

    rates = interleaved({"t2igan": lambda: rate("t2igan", ours), "peer": lambda: rate("peer", peer)}, rounds)
    yield compared(f"evaluate 2 × {SCORED_IMAGES} images, against torch-fidelity: images/s", *rates.values())
    for key, theirs in ("fid", "frechet_inception_distance"), ("is", "inception_score_mean"):
        yield compared(f"  its {key.upper()}", scores["t2igan"][key], scores["peer"][theirs])


def quick_commands(case: Case, scratch: Path) -> Iterator[Row]:
    with admission.admitted(Run(scratch / "run"), case.config(), Dataset(case.shards)):
        pass
    misspelt = [*T2IGAN, "train", case.preset, "--data=.", "--out=.", "--set=train.step=1"]
    commands = {
        "--help": [*T2IGAN, "--help"],
        "a config error": ["sh", "-c", '! "$@"', "sh", *misspelt],
        "inspect": [*T2IGAN, "inspect", case.shards],
        "status": [*T2IGAN, "status", scratch / "run"],
    }
    contenders = {
        name: lambda command=command: timed(command, scratch / "out")[0] for name, command in commands.items()
    }
    for name, seconds in interleaved(contenders, 5).items():
        yield {"what": f"{name}: seconds", "t2igan": seconds}
