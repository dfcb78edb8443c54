import pickle

import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

from t2igan.gan.files import bundle, weights
from t2igan.gan.nn.backbones import pretrained
from t2igan.gan.text.pair import Encoders
from t2igan.gan.text.vocabulary import build_vocabulary, split_words


@pytest.mark.parametrize(
    ("caption", "words"),
    [
        ("A red-winged Bird, 2 eyes.", ["a", "red", "winged", "bird", "2", "eyes"]),
        ("Cafe\u0301 КРАСНЫЙ", ["café", "красный"]),
        ("लाल फूल", ["लाल", "फूल"]),
        ("红花 rose", ["红", "花", "rose"]),
    ],
)
def test_words(caption, words):
    assert split_words(caption) == words


@given(st.lists(st.text()))
def test_the_vocabulary_has_each_word_once_whatever_the_order(captions):
    vocabulary = build_vocabulary(captions)
    assert vocabulary == build_vocabulary(reversed(captions))
    assert sorted(vocabulary[1:]) == sorted({word for caption in captions for word in split_words(caption)})


def test_a_caption_of_unknown_words_still_has_finite_features(encoders):
    text = encoders.text(encoders.text.inputs(["zebra"]))
    assert text.sentence.isfinite().all() and text.word_weights.sum() == 1


@given(st.lists(st.sampled_from(["a", "bird", "blue", "red", "zebra"]), max_size=14), st.integers(0, 2**64))
def test_training_reads_an_ordered_subset_of_a_long_caption(encoders, words, seed):
    text, caption = encoders.text, " ".join(words)
    known = [text.ids[word] for word in words if word != "zebra"]
    row = text.training_inputs(["blue", caption], None, [0, seed])[1]
    assert row.equal(text.training_inputs([caption], None, [seed])[0])
    kept, rest = row[row != 0].tolist(), iter(known)
    assert len(kept) == min(len(known), 6) and all(word in rest for word in kept)


def test_every_word_of_a_long_caption_is_read_equally_often(encoders):
    rows = encoders.text.training_inputs(["red " + "a " * 10 + "blue"] * 1000, None, range(1000))
    for word in "red", "blue":
        assert (rows == encoders.text.ids[word]).sum() / 1000 == pytest.approx(6 / 12, abs=0.05)


def test_clip_equals_open_clips_own_encoder():
    import open_clip

    from t2igan.gan.text.clip import ClipEncoder

    ours, captions = ClipEncoder.pretrained(), ["A red bird!", "ein Vogel " * 60]
    theirs = open_clip.create_model("ViT-B-32-quickgelu", str(weights.hub_file(weights.CLIP))).eval()
    with torch.no_grad():
        expected = theirs.encode_text(open_clip.get_tokenizer("ViT-B-32-quickgelu")(captions), normalize=True)
    for caption, row in zip(captions, expected, strict=True):
        text = ours(ours.inputs([caption]))
        torch.testing.assert_close(F.normalize(text.sentence)[0], row, atol=1e-5, rtol=0)
        assert text.word_weights.sum() == len(ours.read(caption).words)
    assert ours.read(captions[1]).cut and not ours.read(captions[0]).cut


@pytest.fixture
def attngan_files(tmp_path):
    """In the published files' layout, from the stock modules that they were saved from."""
    torch.manual_seed(0)
    text = nn.ModuleDict(
        {"encoder": nn.Embedding(4, 300), "rnn": nn.LSTM(300, 128, batch_first=True, bidirectional=True)}
    )
    image = torchvision.models.inception_v3(aux_logits=False, init_weights=False).eval()
    image.load_state_dict(pretrained(weights.INCEPTION).state_dict())
    image.fc = nn.Identity()
    image.Mixed_5b.branch1x1.bn.running_mean += 0.5
    image.emb_features, image.emb_cnn_code = nn.Conv2d(768, 256, 1, bias=False), nn.Linear(2048, 256)
    words = {0: "<end>", 1: "red", 2: "bird", 3: "a"}
    paths = [tmp_path / name for name in ("text_encoder200.pth", "image_encoder200.pth", "captions.pickle")]
    torch.save(text.state_dict(), paths[0], _use_new_zipfile_serialization=False)
    torch.save({k: v for k, v in image.state_dict().items() if "num_batches" not in k}, paths[1])
    paths[2].write_bytes(pickle.dumps([[[1, 2]], [[3]], words, {word: id for id, word in words.items()}], 2))
    return paths, text, image


@torch.no_grad()
def test_imported_attngan_encoders_compute_what_the_originals_do(attngan_files, cli, tmp_path):
    paths, text, image = attngan_files
    assert cli("import-encoder", *paths, "--out", tmp_path / "out").code == 0
    fields, tensors = bundle.unpack(tmp_path / "out", "encoder")
    encoders = Encoders.restore(fields["text"], tensors)

    ours = encoders.text(encoders.text.inputs(["A red bird."]))
    words, (last, _) = text["rnn"](text["encoder"](torch.tensor([[3, 1, 2]])))
    torch.testing.assert_close((ours.words[:, :3], ours.sentence), (words, last.reshape(1, -1)))

    pixels, regions = torch.rand(1, 3, 64, 64) * 2 - 1, []
    image.Mixed_6e.register_forward_hook(lambda *arguments: regions.append(arguments[-1]))
    whole = image.emb_cnn_code(image(F.interpolate(pixels, 299, mode="bilinear")))
    expected = whole, image.emb_features(regions[0]).flatten(2).mT
    torch.testing.assert_close(tuple(encoders.image_encoder()(pixels)), expected, atol=1e-3, rtol=1e-3)

    assert cli("import-encoder", paths[1], paths[0], paths[2], "--out", tmp_path / "swapped").refused(
        "text encoder first"
    )


@pytest.mark.parametrize("which", range(3))
def test_no_imported_file_can_run_code(which, attngan_files, cli, tmp_path):
    paths, *_ = attngan_files
    paths[which].write_text(f"cos\nmkdir\n(S'{tmp_path}/ran'\ntR.")
    assert cli("import-encoder", *paths, "--out", tmp_path / "out").refused(paths[which].name)
    assert not (tmp_path / "ran").exists()
