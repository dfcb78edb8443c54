"""The measures on real photographs, and against torch-fidelity."""

import numpy as np
import pytest
import torch
import torch_fidelity
from PIL import Image, ImageFilter
from pytest import approx

from t2igan.cluster.evaluation.collector import Collector
from t2igan.gan.files import weights
from t2igan.gan.nn.backbones import pretrained
from t2igan.gan.scores import alignment, copies, judges
from t2igan.gan.scores.extractors import Extractor
from t2igan.scoring import evaluate
from t2igan.shards.dataset import Dataset
from t2igan.shards.stream import fixed_batch
from tests.cluster.scoring import TORCHVISION, PlainInception, real_features, score_folder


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
    assert min(score["dinov2"] for score in spoilt) > 1.1 * real["dinov2"]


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
