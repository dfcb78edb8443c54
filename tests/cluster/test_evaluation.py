import functools
import json
import pickle
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
import torch
import torch_fidelity
from PIL import Image, ImageFilter
from pytest import approx
from torch.nn import functional as F
from torch_fidelity.feature_extractor_base import FeatureExtractorBase

from t2igan.cluster.errors import RunError
from t2igan.cluster.evaluation.chunks import Chunk, Pairs, Shards
from t2igan.cluster.evaluation.collector import Collector, in_this_process
from t2igan.cluster.evaluation.record import record
from t2igan.cluster.evaluation.request import conditions, of_folder, of_snapshot
from t2igan.cluster.evaluation.scorekeeper import Backlog, Scorekeeper
from t2igan.cluster.monitor.status import read_status
from t2igan.cluster.run.config.evaluation import EvalConfig
from t2igan.cluster.run.directory import Run, find_snapshot
from t2igan.gan.errors import ModelError
from t2igan.gan.files import weights
from t2igan.gan.nn.backbones import pretrained
from t2igan.gan.scores import alignment, copies, judges
from t2igan.gan.scores.extractors import Extractor
from t2igan.gan.snapshot import Sampling, Snapshot
from t2igan.scoring import evaluate
from t2igan.settings import load_config
from t2igan.shards.dataset import Dataset
from t2igan.shards.prepare import prepare
from t2igan.shards.sources import Reading
from t2igan.shards.storage import locate
from t2igan.shards.stream import fixed_batch
from tests import support

TORCHVISION = Extractor("torchvision")
PLUG_IN = """
import torch
from t2igan.extend import Judge, Measure, register_measure

class Red(torch.nn.Module):
    def forward(self, pixels, captions):
        return {"red": pixels[:, 0].float().mean(dim=(1, 2))}

judge = Judge("red", Red)
register_measure("red", Measure({"red": "Redness"}, lambda seen: {"red": seen.scored["red"].mean()}, (judge,)))
"""


@pytest.fixture(scope="module")
def extract():
    return in_this_process()


def score_folder(extract, images, reference, *measures, extractor=TORCHVISION):
    config = EvalConfig(extractor=extractor.name, weights=extractor.local_file, measures=measures)
    request = of_folder(images, reference, config)
    return record(request, Collector(extract).evidence(request))


def real_features(extract, root, split, count, *wanted):
    pairs = Pairs(Shards(str(root), Dataset(root).manifest.fingerprint, 0), split, 64, count)
    return Collector(extract).real(pairs, list(wanted))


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


@pytest.fixture
def one_attempt(monkeypatch):
    monkeypatch.setattr("t2igan.cluster.evaluation.scorekeeper.ATTEMPTS", 1)


def keep_scores(run, evaluator, *sets):
    run.write_config(load_config("demo", [*support.TINY, "eval.every=3", *sets]))
    (over := threading.Event()).set()
    Scorekeeper(run, run.dataset(), evaluator, print).follow(over, threading.Event())
    return read_status(run)


def test_a_failed_score_is_retried_then_shown_then_made_up_for(trained, extract, tmp_path):
    run, failures = Run(shutil.copytree(trained.root, tmp_path / "run")), []
    whole = (tensors := run.snapshots[6] / "tensors.safetensors").read_bytes()
    tensors.write_bytes(b"damaged")

    def fails_once(chunks):
        failures.append(None)
        return extract(chunks) if len(failures) > 1 else 1 / 0

    status = keep_scores(run, Collector(fails_once))
    assert (status.failed_scores, status.latest_score["step"], status.unscored) == ([6], 3, [])
    assert "damaged" in run.scores.last()["failed"] and "failed scores  6" in status.table()
    tensors.write_bytes(whole)
    assert keep_scores(run, Collector(extract)).failed_scores == []
    assert [score["step"] for score in run.scores.read()] == [3, 6]


def test_the_best_is_chosen_without_the_test_split_and_then_scored_on_it(trained, extract, tmp_path):
    run, asked = Run(shutil.copytree(trained.root, tmp_path / "run")), []

    def watched(chunks):
        asked.extend((chunk.images.split, chunk.images.drawing.snapshot) for chunk in chunks if chunk.images.drawing)
        return extract(chunks)

    best = keep_scores(run, Collector(watched)).best_score
    chosen = find_snapshot(run.root)
    assert asked == [("train", str(run.snapshots[3])), ("train", str(run.snapshots[6])), ("test", str(chosen))]
    assert best["fid"] == min(score["fid"] for score in run.scores.read()) and run.read("best") == best
    assert best["test"] == support.about(evaluate(run.root)) and not Backlog(run, run.dataset())


def test_other_conditions_score_the_kept_snapshots_again_before_any_is_pruned(trained, extract, tmp_path, one_attempt):
    run = Run(shutil.copytree(trained.root, tmp_path / "run"))
    keep_scores(run, Collector(extract))
    before = run.scores.read()
    keep_scores(run, Collector(lambda _: 1 / 0), "eval.samples=5", "checkpoint.keep_snapshots=1")
    assert run.snapshots.steps() == [3, 6] and Backlog(run, run.dataset())
    best = keep_scores(run, Collector(extract), "eval.samples=5", "checkpoint.keep_snapshots=1").best_score
    assert [(score["samples"], score["earlier"]) for score in run.scores.read()] == [(5, [old]) for old in before]
    assert best["test"]["samples"] == 5 and run.snapshots.steps() == sorted({best["step"], 6})


def test_the_best_snapshot_is_marked_used_and_never_pruned(trained, tmp_path):
    run = Run(shutil.copytree(trained.root, tmp_path / "run"))
    for step in 9, 12, 15:
        shutil.copytree(run.snapshots[6], run.snapshots[step])
    chosen_on, test = (conditions(run.dataset(), run.config().eval, split, 32) for split in ("train", "test"))
    rows = (3, 60.0), (6, 50.0), (9, 20.0), (12, 30.0), (15, 40.0)
    run.scores.replace(chosen_on | {"step": step, "fid": fid, "is": 1, "test": test} for step, fid in rows)
    status = keep_scores(run, None, "checkpoint.keep_snapshots=1")
    assert status.best_score["step"] == 9 and status.best_snapshot == str(run.snapshots[9])
    assert (run.snapshots.steps(), find_snapshot(run.root)) == ([9, 15], run.snapshots[9])


class PlainInception(FeatureExtractorBase):
    """For torch-fidelity: the torchvision extractor, with none of our code and nothing folded."""

    def __init__(self, name, features_list, **_):
        super().__init__(name, features_list)
        self.network = pretrained(weights.INCEPTION).eval()

    get_provided_features_list = staticmethod(lambda: ("2048", "logits"))
    get_default_feature_layer_for_metric = staticmethod(lambda metric: "logits" if metric == "isc" else "2048")
    can_be_compiled = staticmethod(lambda: False)
    get_dummy_input_for_compile = staticmethod(lambda: None)

    def forward(self, pixels):
        images = F.interpolate(pixels / 255, size=(299, 299), mode="bilinear", align_corners=False)
        constants = zip((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), strict=True)
        images = torch.stack(
            [images[:, c] * std / 0.5 + (mean - 0.5) / 0.5 for c, (mean, std) in enumerate(constants)], 1
        )
        pooled = self.network.forward_head(self.network.forward_features(images), pre_logits=True)
        return tuple({"2048": pooled, "logits": self.network.fc(pooled)}[name] for name in self.features_list)


def write_photos(folder, dataset, split, count, change=lambda picture: picture):
    folder.mkdir()
    for number, pixels in enumerate(fixed_batch(dataset, split, range(count), 64).images):
        change(Image.fromarray(pixels)).save(folder / f"{number:03d}.png")
    return folder


def standard_layout_weights(path):
    """The real ones cannot be fetched everywhere, so torchvision's stand in, in the standard network's layout."""
    state = pretrained(weights.INCEPTION).state_dict()
    torch.save(state | {name: torch.cat([state[name], state[name][:8]]) for name in ("fc.weight", "fc.bias")}, path)
    return str(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["torchvision", "standard"])
def test_fid_is_and_kid_agree_with_torch_fidelity(name, real_shards, extract, tmp_path):
    dataset = Dataset(real_shards("flowers", 64))
    test, train = (write_photos(tmp_path / split, dataset, split, 40) for split in ("test", "train"))
    if name == "standard":
        extractor = Extractor(name, standard_layout_weights(tmp_path / "weights.pth"))
        options = {"feature_extractor_weights_path": extractor.local_file}
    else:
        torch_fidelity.register_feature_extractor("plain", PlainInception)
        extractor, options = TORCHVISION, {"feature_extractor": "plain"}
    theirs = torch_fidelity.calculate_metrics(
        input1=str(test), input2=str(train), isc=True, fid=True, kid=True, kid_subset_size=40,
        cuda=False, cache=False, verbose=False, batch_size=8, save_cpu_ram=True, **options,
    )  # fmt: skip
    ours = score_folder(extract, test, train, "kid", extractor=extractor)
    names = (
        "frechet_inception_distance",
        "inception_score_mean",
        "inception_score_std",
        "kernel_inception_distance_mean",
    )
    assert [ours[key] for key in ("fid", "is", "is_std", "kid")] == approx([theirs[key] for key in names], rel=1e-3)


@pytest.mark.slow
def test_real_images_score_far_better_than_blurred_or_noisy_ones(real_shards, extract, tmp_path):
    def noisy(picture):
        noise = np.random.default_rng(0).normal(0, 60, (64, 64, 3))
        return Image.fromarray((np.asarray(picture) + noise).clip(0, 255).astype(np.uint8))

    dataset = Dataset(real_shards("flowers", 64))
    train = write_photos(tmp_path / "train", dataset, "train", 48)
    changes = {"real": lambda p: p, "blurred": lambda p: p.filter(ImageFilter.GaussianBlur(3)), "noisy": noisy}
    real, *spoilt = (
        score_folder(extract, write_photos(tmp_path / name, dataset, "test", 48, change), train, "kid", "dinov2")
        for name, change in changes.items()
    )
    # With so few images most of an FID is bias, which all three share. KID has none.
    assert all(score["fid"] > 1.25 * real["fid"] and score["kid"] > 8 * real["kid"] for score in spoilt)
    assert all(score["dinov2"] > 1.25 * real["dinov2"] for score in spoilt)


@pytest.mark.slow
def test_true_captions_beat_shuffled_ones_on_every_alignment_measure(real_shards, extract):
    from t2igan.gan.scores.fitted import VisualSemanticSpace

    root, both = real_shards("flowers", 64), (TORCHVISION.judge, judges.CLIP_TEXT)
    train = real_features(extract, root, "train", 160, *both)
    test = real_features(extract, root, "test", 64, *both, judges.CLIP_IMAGE, judges.SIGLIP)
    space = VisualSemanticSpace(train["inception"], train["clip_text"], train["labels"])
    true, shuffled = (
        np.array(
            [
                alignment.clip_score(test["clip_image"], captions),
                alignment.r_precision(test["clip_image"], captions, test["labels"]),
                space.similarity(test["inception"], captions)[0],
                alignment.r_precision(test["siglip_image"], np.roll(test["siglip_text"], shift, 0), test["labels"]),
            ]
        )
        for shift in (0, 1)
        for captions in [np.roll(test["clip_text"], shift, axis=0)]
    )
    assert (true - shuffled > [2, 0.1, 0.03, 0.1]).all(), (true, shuffled)


@pytest.mark.slow
def test_cropped_and_mirrored_training_images_are_copies_and_other_photographs_are_not(real_shards, extract, tmp_path):
    root = real_shards("flowers", 64)
    train, test = (real_features(extract, root, split, 200, judges.DINOV2)["dinov2"] for split in ("train", "test"))
    folder = write_photos(
        tmp_path / "copied", Dataset(root), "train", 32, lambda p: p.crop((4, 2, 62, 60)).transpose(0)
    )
    copied = Collector(extract).real(tuple(sorted(map(str, folder.iterdir()))), [judges.DINOV2])["dinov2"]
    assert copies.nearest(copied, train).ids[:, 0].tolist() == list(range(32))
    assert copies.share_of_copies(copied, train) > 0.8 and copies.share_of_copies(test, train) < 0.05


@pytest.mark.slow
def test_the_sheet_of_nearest_training_images(trained, tmp_path):
    score = evaluate(trained.root, samples=4, save_nearest=tmp_path / "nearest.png")
    assert score["copies"] == 0 and Image.open(tmp_path / "nearest.png").width == 8 + 8 * 136
