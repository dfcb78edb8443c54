"""The text encoder and the generator as one ONNX graph, and the proof that it draws what they draw."""

import contextlib
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from t2igan.gan.errors import ModelError
from t2igan.gan.nn.layers import to_pixels
from t2igan.gan.snapshot import Snapshot
from t2igan.shards.captions import tidy


class Pipeline(nn.Module):
    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__()
        self.text, self.generator = snapshot.encoders.text, snapshot.generator

    def forward(self, tokens: Tensor, noise: Tensor) -> Tensor:
        return to_pixels(self.generator(self.text(tokens), noise).images[-1].permute(0, 2, 3, 1))


def write_graph(snapshot: Snapshot, tokens: np.ndarray, file: Path) -> None:
    """`tokens` are an example of at least two rows. With one, the batch size would be fixed."""
    example = torch.from_numpy(tokens), torch.zeros(len(tokens), snapshot.generator.noise_size)
    try:
        with _quiet(), torch.no_grad():
            program = torch.onnx.export(
                Pipeline(snapshot).eval(),
                example,
                input_names=["tokens", "noise"],
                output_names=["images"],
                dynamic_shapes=({0: "batch"}, {0: "batch"}),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ModelError(f"This model cannot be written as ONNX: {reason}") from None
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with this machine's paths.
    program.save(file, external_data=False)


def tokens_of(tokenizer: Path, captions: list[str]) -> np.ndarray:
    encodings = Tokenizer.from_file(str(tokenizer)).compile().encode_batch(captions)
    return np.array([encoding.ids for encoding in encodings], dtype=np.int64)


def trial_captions(tokenizer: Path) -> list[str]:
    """Made of what the model can read: short, with capitals and unknown words, and too long."""
    reader, random = Tokenizer.from_file(str(tokenizer)).compile(), np.random.default_rng(0)

    def words(count: int) -> str:
        text = reader.decode(random.integers(1, min(reader.get_vocab_size(), 5000), count).tolist())
        return tidy("".join(filter(str.isprintable, text)))  # Some of CLIP's tokens are stray bytes.

    short, middle, long = map(words, (1, 6, 600))
    return [f"{short} a", f"{middle.upper()}, qxzqx's!", long]


@torch.inference_mode()
def largest_difference(snapshot: Snapshot, graph: Path, tokens: np.ndarray, captions: list[str]) -> int:
    """In levels of 255, between the snapshot's images and the graph's, in one batch and alone."""
    noise = np.random.default_rng(0).standard_normal((len(captions), snapshot.generator.noise_size), dtype=np.float32)
    ours = Pipeline(snapshot)(snapshot.encoders.text.inputs(captions), torch.from_numpy(noise)).numpy().astype(int)
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    if isinstance(session.get_inputs()[0].shape[0], int):
        raise ModelError("This model's code fixes the batch size in ONNX. Write x.shape[0] in place of len(x).")
    return max(
        int(np.abs(session.run(None, {"tokens": tokens[rows], "noise": noise[rows]})[0] - ours[rows]).max())
        for rows in (slice(None), slice(1))
    )


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's remarks are about its own workings."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
