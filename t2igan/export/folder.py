"""Writes an export, checks it, and only then puts it in place."""

import json
import tempfile
from pathlib import Path

import torch
from upath import UPath

from t2igan.cluster.errors import RunError
from t2igan.export import graph
from t2igan.export.card import model_card
from t2igan.gan.snapshot import Snapshot
from t2igan.gan.text.kinds import TEXT_ENCODERS
from t2igan.shards import storage

FILES = "model.onnx", "tokenizer.json", "README.md"


def export(source: UPath, out: UPath) -> list[UPath]:
    if out.is_file():
        raise RunError(f"{out} is a file. Give --out a folder, which will hold {', '.join(FILES)}.")
    if taken := [name for name in FILES if (out / name).exists()]:
        raise RunError(f"{out} already holds {taken[0]}, which will not be replaced. Choose another folder.")
    snapshot = Snapshot.load(source, torch.device("cpu"))
    text = snapshot.encoders.text
    with tempfile.TemporaryDirectory() as scratch:
        model, tokenizer, card = (Path(scratch, name) for name in FILES)
        tokenizer.write_text(json.dumps(TEXT_ENCODERS[text.description()["kind"]].tokenizer_file(text)))
        captions = graph.trial_captions(tokenizer)
        tokens = graph.tokens_of(tokenizer, captions)
        graph.write_graph(snapshot, tokens[:2], model)
        if (difference := graph.largest_difference(snapshot, model, tokens, captions)) > 1:
            raise RunError(f"In ONNX, this model's images are off by {difference} levels of 255. Nothing was written.")
        card.write_text(model_card(snapshot, source, difference), encoding="utf-8")
        for file in model, tokenizer, card:
            storage.write_atomically(out / file.name, file.read_bytes())
    return [out / name for name in FILES]
