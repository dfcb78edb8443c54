"""Generating, scoring, and the commands that should answer at once."""

import functools
import json
import os
import subprocess
import sys
import tempfile
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import torch
from PIL import Image

import t2igan
from benchmarks.measure import ON_GPU, T2IGAN, Clock, Row, compared, interleaved, take_turns, timed
from benchmarks.training import DEVICE, Case
from t2igan.cluster import machine
from t2igan.cluster.check.plain import plain_models
from t2igan.cluster.run import admission
from t2igan.cluster.run.directory import Run, write_files
from t2igan.cluster.trainer.precision import has_bf16
from t2igan.gan.files import bundle
from t2igan.gan.scores.extractors import Extractor
from t2igan.gan.snapshot import Snapshot
from t2igan.generation import Order, write_images
from t2igan.model import Model
from t2igan.shards.dataset import Dataset
from t2igan.shards.stream import fixed_batch

CAPTIONS_AT_ONCE = 256 if ON_GPU else 32
CLIENTS = 16
SCORED_IMAGES = 2048 if ON_GPU else 200


def _generate(snapshot: Path, captions: list[str], clock: Clock, precision: str = "fp32") -> None:
    """What the command does once it has started, with the files written."""
    machine.keep_freed_memory()
    _write_images(t2igan.load(snapshot, precision=precision), captions, clock)


def _generate_plainly(snapshot: Path, captions: list[str], clock: Clock) -> None:
    with plain_models(), mock.patch("t2igan.model.in_shares", lambda work, wishes: [work(wishes)]):
        _write_images(t2igan.load(snapshot), captions, clock)


def _write_images(model: Model, captions: list[str], clock: Clock) -> None:
    order = Order(captions, None, seed=0, count=1, sampling={})
    while True:
        with tempfile.TemporaryDirectory() as out:
            written = len(list(write_images(model, order, Path(out), False, False, None, False, print)))
        clock.tick(written)


def _serve(snapshot: Path, captions: list[str], clock: Clock) -> None:
    """Each client asks for one image, and for the next when it has that."""
    server = subprocess.Popen([*T2IGAN, "serve", snapshot, "--port=0"], stderr=subprocess.PIPE, text=True)
    address = next(line.split()[-1] for line in server.stderr if line.startswith("Serving on"))

    def ask(caption: str) -> bytes:
        body, headers = json.dumps({"captions": [caption]}).encode(), {"Content-Type": "application/json"}
        with urllib.request.urlopen(urllib.request.Request(f"{address}/generate", body, headers)) as answer:
            return answer.read()

    with ThreadPoolExecutor(CLIENTS) as clients:
        while True:
            clock.tick(len(list(clients.map(ask, captions))))


def untrained_snapshot(case: Case, folder: Path) -> list[str]:
    """Returns captions for it."""
    encoders, config = case.encoders(), case.config().model
    snapshot = Snapshot(0, config, encoders, config.build_generator(encoders.text))
    write_files(Run(folder).root, bundle.pack("snapshot", *snapshot.contents()))
    captions = fixed_batch(Dataset(case.shards), "train", range(CAPTIONS_AT_ONCE)).captions
    return [" ".join(encoders.text.read(caption).words) for caption in captions]


def generating(case: Case, scratch: Path, rounds: int) -> Iterator[Row]:
    captions = untrained_snapshot(case, folder := scratch / case.model)
    loops = {"fp32": _generate, "plain": _generate_plainly, "serve": _serve}
    if has_bf16(DEVICE):  # Emulated, it takes minutes.
        loops["bf16"] = functools.partial(_generate, precision="bf16")
    contenders = {name: functools.partial(loop, folder, captions) for name, loop in loops.items()}
    rates = {name: result.rate for name, result in take_turns(contenders, rounds, lambda _: False).items()}
    yield compared(f"generate {case.model}, against plain: images/s", rates["fp32"], rates["plain"])
    if "bf16" in rates:
        yield compared("  with --precision bf16", rates["bf16"], rates["plain"])
    yield compared(f"  serve to {CLIENTS} clients, against generate", rates["serve"], rates["fp32"])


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
