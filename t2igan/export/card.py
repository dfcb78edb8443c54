"""The model card: what an exported model is, how it scored, and how to run it."""

import contextlib
import json
import re
from pathlib import PurePosixPath
from typing import Any

import tomli_w
from upath import UPath

from t2igan.cluster.errors import USER_ERRORS
from t2igan.cluster.run.directory import Run
from t2igan.gan.files import weights
from t2igan.gan.snapshot import Snapshot
from t2igan.gan.text.kinds import TEXT_ENCODERS

# As each one's own card states.
LICENCES = {
    **dict.fromkeys([weights.CLIP, weights.DINO, weights.INCEPTION, weights.RESNET18], "Apache-2.0"),
    weights.VGG16: "BSD-3-Clause",
}

CARD = """\
---
pipeline_tag: text-to-image
tags: [gan, onnx, t2igan]
---

# A text-to-image GAN

A `{name}` model that draws {size} × {size} images from captions, trained with t2igan for {step:,} steps.

## Use

After `pip install onnxruntime "tokenizers>=1" pillow`, in this folder:

```python
import numpy as np, onnxruntime
from PIL import Image
from tokenizers import Tokenizer

captions = ["a red and yellow one"]  # Like those it was trained on.
encodings = Tokenizer.from_file("tokenizer.json").compile().encode_batch(captions)
tokens = np.array([encoding.ids for encoding in encodings], dtype=np.int64)
noise = np.random.default_rng(0).standard_normal((len(captions), {noise}), dtype=np.float32)
(images,) = onnxruntime.InferenceSession("model.onnx").run(None, {{"tokens": tokens, "noise": noise}})
Image.fromarray(images[0]).save("image.png")
```

`images` is uint8, batch × {size} × {size} × 3. At export, it differed from t2igan's by at most {difference} of 255.

## Data

{data}

## Scores

{scores}

## Pretrained networks

{networks}

## Settings

{settings}
"""


def model_card(snapshot: Snapshot, folder: UPath, difference: int) -> str:
    """A snapshot that was copied out of its run has no record of its data or scores."""
    run = Run(folder.parent.parent)
    in_run = folder.parent.name == "snapshots" and run.exists()
    tables = run.config().model_dump(exclude_none=True) if in_run else {"model": snapshot.config.model_dump()}
    scores = [score for score in run.good_scores() if score["step"] == snapshot.step] if in_run else []
    public = {name: _without_places(table) for name, table in tables.items() if name not in ("checkpoint", "eval")}
    return CARD.format(
        name=snapshot.config.name,
        size=snapshot.config.resolution,
        step=snapshot.step,
        noise=snapshot.generator.noise_size,
        difference=difference,
        data=_data(run) if in_run else "Unknown: this snapshot was exported apart from its run.",
        scores="\n\n".join(map(_score, scores)) or "None recorded.",
        networks=_networks(snapshot),
        settings=_fenced("toml", tomli_w.dumps(public)),
    )


def _without_places(fields: dict[str, Any]) -> dict[str, Any]:
    """A card is published, and paths and addresses are private."""
    return {key: value for key, value in fields.items() if not re.search(r"^\W*/|://", json.dumps(value))}


def _fenced(language: str, text: str) -> str:
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _data(run: Run) -> str:
    identity = run.identity() or {"data": "unknown", "fingerprint": "unknown"}
    lines = [f"name: {PurePosixPath(identity['data']).name}", f"checksum: {identity['fingerprint'][:12]}"]
    with contextlib.suppress(*USER_ERRORS, OSError):  # The shards may be gone.
        manifest = run.dataset().manifest
        lines.append(f"layout: {manifest.layout}")
        lines += [f"{name}: {s.images:,} images, {s.captions:,} captions" for name, s in manifest.splits.items()]
    return _fenced("text", "\n".join(lines))


def _score(score: dict[str, Any]) -> str:
    heading = f"FID {score['fid']:.1f} on {score['samples']:,} images. It compares only with scores of this protocol:"
    return f"{heading}\n\n{_fenced('json', json.dumps(_without_places(score), indent=1))}"


def _networks(snapshot: Snapshot) -> str:
    description = snapshot.encoders.text.description()
    kind = TEXT_ENCODERS[description["kind"]]
    uses = dict.fromkeys(snapshot.config.pretrained_networks, "in training only")
    for name in kind.pretrained_networks(description.get("config", {})):
        uses[name] = "in training only" if kind.is_pair else "its text encoder is part of model.onnx"
    rows = (
        f"- [{name}](https://huggingface.co/{name}), {LICENCES.get(name, 'under the licence on its page')}: {use}."
        for name, use in uses.items()
    )
    return "\n".join(rows) or "None."
