"""An exported model draws the same images with neither t2igan nor PyTorch."""

import dataclasses
import json
import re
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from tokenizers import Tokenizer

from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.series import write_files
from t2igan.export import graph
from t2igan.export.folder import FILES, export
from t2igan.gan import plugins
from t2igan.gan.files import bundle
from t2igan.gan.nn.layers import to_pixels
from t2igan.gan.registry import MODELS
from t2igan.gan.snapshot import Snapshot
from t2igan.gan.text.clip import ClipEncoder
from t2igan.gan.text.damsm.config import DamsmConfig
from t2igan.gan.text.damsm.lstm import LstmEncoder
from t2igan.gan.text.kinds import TEXT_ENCODERS
from t2igan.gan.text.pair import Encoders
from t2igan.gan.text.vectors import VectorEncoder
from t2igan.shards.captions import tidy
from t2igan.shards.storage import locate
from tests.support import REPOSITORY

CAPTIONS = ["a red circle", "A Blue, SQUARE!", "a reddish zebra", "a red square " * 40, "circle"]
WORDS = ["a", "red", "circle", "blue", "square", "it", "s", "größe", "οδός", "鳥", "x_2"]
OTHERS = "RED GRO\u0308ßE ΟΔΌΣ reds abc 花 ▁ <pad> it’s &amp; ， ﬁ 12 ² 🌸 - . ! \ufffd"
PIECES = [*WORDS, *OTHERS.split(), " ", "\n"]
captions = st.lists(st.sampled_from(PIECES), max_size=30).map("".join)
SCORE = {"step": 6, "extractor": "torchvision", "fid": 123.45, "is": 1.5, "samples": 64, "split": "test"}


def words_encoder():
    return LstmEncoder(DamsmConfig(max_words=6, embedding_size=8, size=8), ["<pad>", *WORDS])


def tokenizer_of(encoder):
    return Tokenizer.from_str(
        json.dumps(TEXT_ENCODERS[encoder.description()["kind"]].tokenizer_file(encoder))
    ).compile()


def untrained(folder, name, text, **settings):
    """A snapshot whose BatchNorm statistics are measured, so that its images span the range."""
    config = MODELS[name](**settings)
    generator = config.build_generator(text.eval())
    for layer in generator.modules():
        if isinstance(layer, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            layer.momentum = None  # A plain mean, in which nothing is left of the first variance of 1.
    if not isinstance(text, VectorEncoder):
        with torch.no_grad():
            encoded = text(text.inputs(CAPTIONS))
            for _ in range(30):
                generator(encoded, torch.randn(len(CAPTIONS), generator.noise_size))
    write_files(folder, bundle.pack("snapshot", *Snapshot(1, config, Encoders(text), generator).contents()))
    return folder


def assert_same_images(source, out):
    snapshot = Snapshot.load(source)
    noise = torch.randn(len(CAPTIONS), snapshot.generator.noise_size, generator=torch.Generator().manual_seed(1))
    ours = to_pixels(snapshot.generator(snapshot.encode(CAPTIONS), noise).images[-1]).permute(0, 2, 3, 1).numpy()
    inputs = {"tokens": graph.tokens_of(out / "tokenizer.json", CAPTIONS), "noise": noise.numpy()}
    (images,) = onnxruntime.InferenceSession(out / "model.onnx").run(["images"], inputs)
    assert images.dtype == np.uint8 and images.shape == ours.shape and ours.std(axis=0).mean() > 1
    assert np.abs(images.astype(int) - ours).max() <= 1


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    run = Run(shutil.copytree(trained.root.path, (folder := tmp_path_factory.mktemp("export")) / "run"))
    run.scores.append(SCORE | {"weights": "/home/me/inception.pth"})
    export(run.best_snapshot(), locate(folder / "out"))
    return folder / "out"


@pytest.fixture(scope="module", params=[words_encoder, ClipEncoder])
def encoder_and_tokenizer(request):
    with torch.device("meta"):
        encoder = request.param()
    return encoder, tokenizer_of(encoder)


@given(caption=captions)
@example(caption="a red circle " * 50)
@example(caption="ΟΔΌΣ.a ΟΔΌΣ. a")
def test_the_tokenizer_gives_the_encoders_ids(encoder_and_tokenizer, caption):
    encoder, tokenizer = encoder_and_tokenizer
    ours, theirs = encoder.inputs([tidy(caption)])[0].tolist(), list(tokenizer.encode(caption).ids)
    assert theirs == ours + [0] * (len(theirs) - len(ours))


def test_the_trial_captions_are_read_alike(encoder_and_tokenizer, tmp_path):
    encoder, _ = encoder_and_tokenizer
    content = TEXT_ENCODERS[encoder.description()["kind"]].tokenizer_file(encoder)
    (file := tmp_path / "tokenizer.json").write_text(json.dumps(content))
    trials = graph.trial_captions(file)
    assert graph.tokens_of(file, trials).tolist() == encoder.inputs(trials).tolist()


def test_a_trained_model_draws_the_same_images(exported, trained):
    assert_same_images(trained.best_snapshot(), exported)


def test_the_cards_program_runs_without_torch(exported):
    program = re.search(r"```python\n(.*?)```", (exported / "README.md").read_text(), re.DOTALL)[1]
    alone = "import sys; sys.modules['torch'] = sys.modules['t2igan'] = None\n"
    subprocess.run([sys.executable, "-c", alone + program], cwd=exported, check=True)
    assert Image.open(exported / "image.png").size == (32, 32) and len(program.splitlines()) <= 10


def test_the_card_describes_the_run_and_no_file_names_a_path(exported, trained):
    card = (exported / "README.md").read_text()
    for fact in "FID 123.5", '"extractor": "torchvision"', "resnet18.a1_in1k), Apache-2.0", "batch_size = 8", "train: ":
        assert fact in card
    for name in FILES:
        for path in "/home/me", trained.data, sys.prefix, "gan/models":
            assert path.encode() not in (exported / name).read_bytes()


def test_an_export_replaces_nothing(trained, tmp_path, cli):
    (tmp_path / "README.md").write_text("Mine.")
    assert cli("export", trained.root, "--out", tmp_path).refused("README.md")
    assert cli("export", trained.root, "--out", tmp_path / "README.md").refused("is a file")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["Mine."]


def test_a_model_of_vectors_is_refused(tmp_path, cli):
    source = untrained(locate(tmp_path / "snapshot"), "ppan", VectorEncoder(4), resolution=16, stages=1)
    assert cli("export", source, "--out", tmp_path / "out").refused("no tokenizer")


def test_the_check_sees_a_graph_that_draws_something_else(exported, trained):
    snapshot = Snapshot.load(trained.snapshots[6])
    tokens = graph.tokens_of(exported / "tokenizer.json", CAPTIONS)
    other = dataclasses.replace(snapshot, generator=Snapshot.load(trained.snapshots[3]).generator)
    assert graph.largest_difference(other, exported / "model.onnx", tokens, CAPTIONS) > 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text", "settings"),
    [
        ("msgan", words_encoder, {"modulation": False}),
        ("msgan", ClipEncoder.pretrained, {}),
        ("fast", ClipEncoder.pretrained, {}),
        ("ppan", words_encoder, {}),
    ],
)
def test_every_model_exports(name, text, settings, tmp_path, cli):
    torch.manual_seed(0)
    source = untrained(locate(tmp_path / "snapshot"), name, text(), resolution=64, generator_width=16, **settings)
    assert cli("export", source, "--out", tmp_path / "out").out.split() == [str(tmp_path / "out" / f) for f in FILES]
    assert_same_images(source, tmp_path / "out")


@pytest.mark.slow
def test_the_example_model_exports(tmp_path):
    """Its layers are not folded, so they reach the exporter as they are in training."""
    with mock.patch.dict(plugins._sources), mock.patch.dict(MODELS._entries), mock.patch.dict(MODELS._plugins):
        plugins.load(REPOSITORY / "examples/own_model.py")
        source = untrained(locate(tmp_path / "snapshot"), "own", words_encoder(), resolution=16)
        export(source, locate(tmp_path / "out"))
        assert_same_images(source, tmp_path / "out")
