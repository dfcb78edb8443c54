import shutil
import threading

import numpy as np
import pytest
import torch
import torch_fidelity
from PIL import Image, ImageFilter
from pytest import approx
from torch.nn import functional as F
from torch_fidelity.feature_extractor_base import FeatureExtractorBase

from t2igan.cluster.evaluation.evaluator import Evaluator, in_this_process
from t2igan.cluster.evaluation.request import Chunk, Extractor, Pairs
from t2igan.cluster.evaluation.scorekeeper import Scorekeeper
from t2igan.cluster.monitor.status import read_status
from t2igan.cluster.run.directory import Run, find_snapshot
from t2igan.gan.files import weights
from t2igan.gan.nn.backbones import pretrained
from t2igan.gan.scores import alignment
from t2igan.settings import load_config
from t2igan.shards.dataset import Dataset
from t2igan.shards.stream import fixed_batch
from tests import support

TORCHVISION = Extractor("torchvision")


@pytest.fixture(scope="module")
def extract():
    return in_this_process()


def test_a_score_says_how_it_was_made_and_ignores_the_batch_size(trained, cli):
    arguments = "evaluate", trained.root, "--samples=7", "--json", "--measure=kid", "--measure=r_precision"
    one, five = (cli(*arguments, f"--batch-size={size}").json() for size in (1, 5))
    assert one == support.about(five)
    record = {"step": 6, "extractor": "torchvision", "samples": 7, "split": "test", "resolution": 32, "seed": 0}
    assert record.items() <= one.items() and one["extractor_sha256"] == TORCHVISION.checksum
    assert "too few samples" in one["warning"] and one["r_precision_encoder"] == "damsm"
    for change in "--seed=1", "--resolution=16":
        assert cli(*arguments, change).json()["fid"] != approx(one["fid"], rel=1e-4)


def test_every_measure_of_a_snapshot(trained, cli):
    outcome = cli("evaluate", trained.root, "--samples=12", "--measure=all")
    titles = "FID", "IS", "KID", "Precision", "Recall", "R-precision", "CLIP score", "VS", "IS of test classes"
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


def test_real_features_are_cached_by_content_and_statistics_files_are_accepted(folders, extract, tmp_path):
    asked = []
    evaluator = Evaluator(TORCHVISION, lambda chunks: asked.append(chunks) or extract(chunks))
    first = evaluator.score_folder(*folders)["fid"]
    asked.clear()
    assert evaluator.score_folder(folders[0], shutil.copytree(folders[1], tmp_path / "moved"))["fid"] == first
    assert len(asked) == 1

    (features,) = extract(
        [Chunk(tuple(map(str, folders[1].iterdir())), range(4), TORCHVISION, frozenset(["inception"]))]
    )
    np.savez(tmp_path / "real.npz", mu=features["inception"].mean(0), sigma=np.cov(features["inception"].T))
    assert evaluator.score_folder(folders[0], tmp_path / "real.npz")["fid"] == approx(first, rel=1e-4)

    shutil.copy(folders[0] / "00000.png", folders[1] / "00010.png")
    assert evaluator.score_folder(*folders)["fid"] != approx(first)


def test_mistakes(folders, trained, cli, tmp_path):
    images = "evaluate", "--images", folders[0], "--reference"
    np.savez(tmp_path / "other.npz", x=[1])
    assert cli(*images, tmp_path / "other.npz", "--extractor=torchvision").refused("mu and sigma")
    assert cli(*images, tmp_path / "nowhere", "--extractor=torchvision").refused("nowhere")
    assert cli(*images, folders[1], "--extractor=torchvision", "--measure=clip_score").refused("captions")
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

    status = keep_scores(run, Evaluator(TORCHVISION, fails_once))
    assert (status.failed_scores, status.latest_score["step"], status.unscored) == ([6], 3, [])
    assert "damaged" in run.scores.last()["failed"] and "failed scores  6" in status.table()
    tensors.write_bytes(whole)
    assert keep_scores(run, Evaluator(TORCHVISION, extract)).failed_scores == []
    assert [score["step"] for score in run.scores.read()] == [3, 6]


def test_the_best_snapshot_is_marked_used_and_never_pruned(trained, tmp_path):
    run = Run(shutil.copytree(trained.root, tmp_path / "run"))
    for step in 9, 12, 15:
        shutil.copytree(run.snapshots[6], run.snapshots[step])
    # Step 3 has the lowest number, but from fewer samples, so it cannot be compared with the others.
    rows = (3, 1.0, 2), (6, 50.0, 4), (9, 20.0, 4), (12, 30.0, 4), (15, 40.0, 4)
    run.scores.replace({"step": step, "fid": fid, "samples": samples} for step, fid, samples in rows)
    status = keep_scores(run, None, "checkpoint.keep_snapshots=1")
    assert status.best_score["step"] == 9 and status.best_snapshot == str(run.snapshots[9])
    assert (run.snapshots.steps(), find_snapshot(run.root)) == ([3, 9, 15], run.snapshots[9])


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
    ours = Evaluator(extractor, extract).score_folder(test, train, ["kid"])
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

    dataset, evaluator = Dataset(real_shards("flowers", 64)), Evaluator(TORCHVISION, extract)
    train = write_photos(tmp_path / "train", dataset, "train", 48)
    changes = {"real": lambda p: p, "blurred": lambda p: p.filter(ImageFilter.GaussianBlur(3)), "noisy": noisy}
    real, *spoilt = (
        evaluator.score_folder(write_photos(tmp_path / name, dataset, "test", 48, change), train, ["kid"])
        for name, change in changes.items()
    )
    # With so few images most of an FID is bias, which all three share. KID has none.
    assert all(score["fid"] > 1.25 * real["fid"] and score["kid"] > 8 * real["kid"] for score in spoilt)


@pytest.mark.slow
def test_true_captions_beat_shuffled_ones_on_all_three_alignment_measures(real_shards, extract):
    from t2igan.gan.scores.fitted import VisualSemanticSpace

    def features(split, count):
        pairs = Pairs(str(real_shards("flowers", 64)), split, 64)
        return next(
            extract([Chunk(pairs, range(count), TORCHVISION, frozenset(["inception", "clip_image", "clip_text"]))])
        )

    train, test = features("train", 160), features("test", 64)
    space = VisualSemanticSpace(train["inception"], train["clip_text"], train["labels"])
    true, shuffled = (
        np.array(
            [
                alignment.clip_score(test["clip_image"], captions),
                alignment.r_precision(test["clip_image"], captions, test["labels"]),
                space.similarity(test["inception"], captions)[0],
            ]
        )
        for captions in (test["clip_text"], np.roll(test["clip_text"], 1, axis=0))
    )
    assert (true - shuffled > [2, 0.1, 0.03]).all(), (true, shuffled)
