import functools
import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from pytest import approx

from t2igan.cluster.errors import RunError
from t2igan.cluster.evaluation.chunks import Chunk
from t2igan.cluster.evaluation.collector import Collector
from t2igan.cluster.evaluation.record import record
from t2igan.cluster.evaluation.request import of_snapshot
from t2igan.cluster.run.config.evaluation import EvalConfig
from t2igan.cluster.run.directory import Run
from t2igan.gan.errors import ModelError
from t2igan.gan.scores import judges
from t2igan.gan.snapshot import Sampling, Snapshot
from t2igan.scoring import evaluate
from t2igan.shards.prepare import prepare
from t2igan.shards.sources import Reading
from t2igan.shards.storage import locate
from t2igan.shards.stream import fixed_batch
from tests import support
from tests.cluster.scoring import TORCHVISION, PlainInception, score_folder

PLUG_IN = """
import torch
from t2igan.extend import Judge, Measure, register_measure

class Red(torch.nn.Module):
    def forward(self, pixels, captions):
        return {"red": pixels[:, 0].float().mean(dim=(1, 2))}

judge = Judge("red", Red)
register_measure("red", Measure({"red": "Redness"}, lambda seen: {"red": seen.scored["red"].mean()}, (judge,)))
"""


def test_a_score_says_how_it_was_made_and_ignores_the_batch_size(trained, cli):
    arguments = "evaluate", trained.root, "--samples=7", "--json", "--measure=kid", "--measure=r_precision"
    one, five = (cli(*arguments, f"--batch-size={size}").json() for size in (1, 5))
    assert one == support.about(five)
    facts = {"step": 6, "extractor": "torchvision", "samples": 7, "split": "test", "resolution": 32, "seed": 0}
    assert facts.items() <= one.items() and one["extractor_sha256"] == TORCHVISION.checksum
    assert "kid_std" not in one and "too few samples" in one["warning"] and one["r_precision_encoder"] == "damsm"
    for change in "--seed=1", "--resolution=16":
        assert cli(*arguments, change).json()["fid"] != approx(one["fid"], rel=1e-4)


@pytest.mark.slow
def test_every_measure_of_a_snapshot(trained, cli):
    outcome = cli("evaluate", trained.root, "--samples=12", "--measure=all")
    titles = "FID", "IS", "KID", "Precision", "Recall", "R-precision", "CLIP score", "VS", "IS of test classes"
    titles += "DINOv2 distance", "SigLIP score", "SigLIP R-precision", "Copies", "Copies among real"
    assert [line[:20].strip() for line in outcome.out.splitlines()[:-1]] == list(titles)
    assert "nan" not in outcome.out and "too few samples" in outcome.out.splitlines()[0]


@pytest.fixture
def folders(shape_source, tmp_path):
    for name, files in ("a", "0000[0-3].png"), ("b", "0001[0-3].png"):
        (tmp_path / name).mkdir()
        for file in shape_source.glob(files):
            shutil.copy(file, tmp_path / name)
    Image.open(tmp_path / "a/00001.png").resize((50, 70)).save(tmp_path / "a/00001.png")
    return tmp_path / "a", tmp_path / "b"


def test_real_features_are_cached_by_content(folders, extract, tmp_path):
    first, asked = score_folder(extract, *folders).fid, []
    moved = shutil.copytree(folders[1], tmp_path / "moved")
    assert score_folder(lambda chunks: asked.append(chunks) or extract(chunks), folders[0], moved).fid == first
    assert len(asked) == 1
    shutil.copy(folders[0] / "00000.png", folders[1] / "00010.png")
    assert score_folder(extract, *folders).fid != approx(first)


@pytest.mark.slow
def test_statistics_are_recorded_and_must_be_of_the_same_extractor(folders, extract, tmp_path):
    file = tmp_path / "real.npz"
    direct = evaluate(images=folders[0], reference=folders[1], extractor="torchvision", save_statistics=file)
    score = score_folder(extract, folders[0], file)
    assert score.fid == approx(direct.fid, rel=1e-4) and score["reference_extractor"] == "torchvision"
    assert score["reference_sha256"] == judges.file_checksum(file) and pickle.loads(pickle.dumps(score)) == score

    mu, sigma = np.load(file)["mu"], np.load(file)["sigma"]
    np.savez(tmp_path / "unnamed.npz", mu=mu, sigma=sigma)
    assert score_folder(extract, folders[0], tmp_path / "unnamed.npz")["reference_extractor"] is None
    # The same features in other channels are what a network trained afresh would have.
    for fields in {"mu": mu[::-1], "sigma": sigma[::-1, ::-1]}, {"mu": mu, "sigma": sigma, "extractor": "standard"}:
        np.savez(file, **fields)
        with pytest.raises(ModelError, match="cannot be compared with torchvision's"):
            score_folder(extract, folders[0], file)


def test_the_saved_images_give_the_same_score(trained, cli, extract, tmp_path):
    arguments = "evaluate", trained.root, "--samples=5", "--json", "--save-images", tmp_path / "kept"
    score = cli(*arguments).json()
    assert score_folder(extract, tmp_path / "kept/generated", tmp_path / "kept/real").fid == approx(score["fid"], 1e-4)
    lines = [json.loads(line) for line in (tmp_path / "kept/captions.jsonl").read_text().splitlines()]
    assert [line["caption"] for line in lines] == 2 * fixed_batch(trained.dataset(), "test", range(5)).captions
    assert cli(*arguments).refused("not an empty folder")


def test_changed_data_at_the_runs_path_is_refused(trained, shape_source, cli, tmp_path):
    run = Run(shutil.copytree(trained.root, tmp_path / "run"))
    prepare(shape_source, locate(tmp_path / "other"), 32, seed=1)
    run.write("run", run.read("run") | {"data": str(tmp_path / "other")})
    for place in run.root, run.snapshots[3]:
        assert cli("evaluate", place).refused("no longer holds the data")


@pytest.mark.slow
def test_a_plug_in_adds_a_measure_with_a_judge_of_its_own(trained, tmp_path):
    (tmp_path / "red.py").write_text(PLUG_IN)
    command = [sys.executable, "-m", "t2igan", "evaluate", trained.root, "--measure=red", "--plugin=red.py"]
    command += ["--save-images=kept"]
    printed = subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout
    red = np.mean([np.asarray(Image.open(file))[..., 0] for file in (tmp_path / "kept/generated").iterdir()])
    assert f"{'Redness':<20}{red:.4g}" in printed.splitlines()


@pytest.mark.slow
def test_the_protocols_make_images_as_the_papers_code_does(trained, folders, extract, tmp_path):
    evaluate(images=folders[0], reference=folders[1], extractor="torchvision", save_statistics=tmp_path / "real.npz")
    dataset, config = trained.dataset(), EvalConfig(extractor="torchvision")
    snapshot, options = Snapshot.load(trained.snapshots[6]), {"statistics": tmp_path / "real.npz", "protocol": "df-gan"}
    request = of_snapshot(trained.snapshots[6], dataset, config, **options)
    evidence = Collector(extract).evidence(request)
    score = record(request, evidence)
    assert (score["protocol"], score.samples, "is" in score) == ("df-gan", 12, False)

    noise = 0.88 * torch.stack([snapshot.noise(number, Sampling(truncation=2)) for number in range(2)])
    with torch.no_grad():
        made = snapshot.generator(snapshot.encode(fixed_batch(dataset, "test", range(2)).captions), noise).images[-1]
        (expected,) = PlainInception("plain", ["2048"])((made + 1) / 2 * 255)
    assert evidence["fid"].scored["inception"][:2] == approx(expected.numpy(), abs=1e-4)

    dataset.manifest = dataset.manifest.model_copy(update={"layout": "cub"})
    for name, rounds in ("df-gan", 10), ("galip", 12):
        assert (
            len(of_snapshot(trained.snapshots[6], dataset, config, **options | {"protocol": name}).scored)
            == 12 * rounds
        )
    with pytest.raises(RunError, match="authors published"):
        of_snapshot(trained.snapshots[6], dataset, config, protocol="galip")


def test_scoring_is_in_full_precision_whatever_the_caller_has_set(extract, folders, request):
    backends = torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn

    class Witness(torch.nn.Module):
        def forward(self, pixels, _):
            exact = all(backend.fp32_precision == "ieee" for backend in backends)
            return {"exact": torch.tensor([exact and not torch.is_autocast_enabled("cpu")])}

    for backend in backends:
        request.addfinalizer(functools.partial(setattr, backend, "fp32_precision", backend.fp32_precision))
        backend.fp32_precision = "tf32"
    with torch.autocast("cpu"):
        (found,) = extract([Chunk((str(folders[0] / "00000.png"),), [0], (judges.Judge("witness", Witness),))])
    assert found["witness"]["exact"].all() and all(backend.fp32_precision == "tf32" for backend in backends)


def test_without_captions_only_the_measures_that_read_none_are_allowed(trained, shape_source, cli, tmp_path):
    prepare(shape_source, locate(tmp_path), 32, Reading(captions="none"))
    assert cli("evaluate", trained.root, "--data", tmp_path, "--measure=siglip").refused("siglip needs captions")
    assert cli("study", trained.snapshots[3], trained.snapshots[6], "--data", tmp_path).refused("needs captions")


def test_mistakes(folders, trained, cli, tmp_path):
    images = "evaluate", "--images", folders[0], "--reference"
    np.savez(tmp_path / "other.npz", x=[1])
    assert cli(*images, tmp_path / "other.npz", "--extractor=torchvision").refused("mu and sigma")
    assert cli(*images, tmp_path / "nowhere", "--extractor=torchvision").refused("nowhere")
    assert cli(*images, folders[1], "--extractor=torchvision", "--measure=clip_score").refused("captions")
    assert cli("evaluate", trained.root, "--measure=kidd").refused("Did you mean kid?")
    assert cli("evaluate", trained.root, "--split=val").refused("no val split")
    assert cli("evaluate", trained.root, "--resolution=64").refused("16, 32 px")
    assert cli("evaluate", shutil.copytree(trained.snapshots[6], tmp_path / "alone")).refused("--data")
    (tmp_path / "weights.pth").write_text(f"cos\nmkdir\n(S'{tmp_path}/ran'\ntR.")
    assert cli(*images, folders[1], "--weights", tmp_path / "weights.pth").refused("not a plain PyTorch state dict")
    assert not (tmp_path / "ran").exists()
    (folders[0] / "00002.png").write_bytes(b"broken")
    assert "00002.png" in cli(*images, folders[1], "--extractor=torchvision").err


def test_without_the_standard_weights_train_says_so_before_it_starts(shape_shards, cli, tmp_path, monkeypatch):
    from torch_fidelity import feature_extractor_inceptionv3 as standard

    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    monkeypatch.setattr(standard, "URL_INCEPTION_V3", (tmp_path / "unreachable-0.pth").as_uri())
    outcome = cli("train", "demo", "--data", shape_shards, "--out", tmp_path / "run", "--set=eval.extractor=standard")
    assert outcome.refused("eval.weights", "torchvision", "eval.every=0") and not (tmp_path / "run").exists()
