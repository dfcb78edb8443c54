"""Archives, and the layouts of published data sets."""

import json
import pickle
import tarfile

import numpy as np
import pytest

from t2igan.shards.dataset import Dataset
from t2igan.shards.errors import DataError
from t2igan.shards.pickles import load_data_pickle
from t2igan.shards.prepare import prepare
from t2igan.shards.storage import locate
from tests.shards.layouts import Read, lay_out, picture, tarred, zipped

MEMBERS = {"./0.png": None, "./0.txt": "first\nsecond", "./0.json": '{"url": "x"}', "./0.depth.png": None}
MEMBERS |= {
    "a.v1.png": None,
    "a.v1.json": '{"caption": "third"}',
    "a.v2.png": None,
    "a.v2.txt": "last",
    "a.v2.cls": "7",
}
ARCHIVES = {"0.tar": tarred(MEMBERS), "0.tar.gz": tarred(MEMBERS, "w:gz"), "0.tar.xz": tarred(MEMBERS, "w:xz")}
ARCHIVES["0.zip"] = zipped(MEMBERS)


@pytest.mark.parametrize("name", ARCHIVES)
def test_other_tools_archives(tmp_path, name):
    read = Read(lay_out(tmp_path, {name: ARCHIVES[name]}))
    assert read.captions == {f"{name}/0": ["first", "second"], f"{name}/a.v1": ["third"], f"{name}/a.v2": ["last"]}
    assert (read.layout, read.labels[f"{name}/a.v2"]) == ("webdataset", "7")
    assert read.notes == {"unnamed": [f"{name}/0.depth.png"], "column": ["url"]}
    assert read.records[f"{name}/a.v1"].image.read() == picture(ascii("a.v1.png"))


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive_cut_anywhere_is_refused(tmp_path, name):
    whole = ARCHIVES[name]
    for length in range(0, len(whole.rstrip(b"\0")) - 4, 197):
        with pytest.raises(DataError, match=f"{name} is truncated"):
            Read(lay_out(tmp_path, {name: whole[:length]}))


def test_a_tars_hard_link_is_its_target(tmp_path):
    with tarfile.open(lay_out(tmp_path, {"0.tar": tarred({"a.png": None, "b.txt": "one"})}) / "0.tar", "a") as tar:
        link = tarfile.TarInfo("b.png")
        link.type, link.linkname = tarfile.LNKTYPE, "a.png"
        tar.addfile(link)
    assert Read(tmp_path).records["0.tar/b"].image.read() == picture(ascii("a.png"))


def coco(year):
    def captions(name):
        return json.dumps(
            {"images": [{"id": 7, "file_name": name}], "annotations": [{"image_id": 7, "caption": "A cat"}]}
        )

    files = {f"annotations/captions_{part}{year}.json": captions(f"{part}.jpg") for part in ("train", "val")}
    return files | {f"{part}{year}/{part}.jpg": None for part in ("train", "val")}


CUB = {
    "CUB_200_2011/images.txt": "1 001.A/one.jpg\n5 002.B/two.jpg\n",
    "CUB_200_2011/bounding_boxes.txt": "5 0 0 4 4\n1 8.0 6.0 8.0 4.0\n",
    "CUB_200_2011/images/001.A/one.jpg": None,
    "CUB_200_2011/images/002.B/two.jpg": None,
    "text/001.A/one.txt": "{}\na\ufffd\ufffdbird\n",
    "text/002.B/two.txt": "another\n",
    "test/filenames.pickle": pickle.dumps(["002.B/two"], 0).replace(b"\n", b"\r\n"),
}
FLOWERS = {
    "jpg/image_1.jpg": None,
    "text_c10/class_00001/image_1.txt": "a rose",
    "testclasses.txt": "class_00001",
    "setid.mat": "",
}


@pytest.mark.parametrize("year", [2014, 2017])
def test_coco(tmp_path, year):
    read = Read(lay_out(tmp_path, coco(year)))
    assert read.splits == {f"train{year}/train.jpg": "train", f"val{year}/val.jpg": "val"}
    assert (read.layout, list(read.captions.values())) == ("coco", [["A cat"]] * 2)


def test_cubs_pickles_may_share_classes_but_not_contradict_the_class_list(tmp_path):
    lay_out(tmp_path, CUB | {"text/001.A/two.txt": "moved", "train/filenames.pickle": pickle.dumps(["001.A/one"])})
    (tmp_path / "text/002.B/two.txt").unlink()
    assert Read(tmp_path).splits == {"one.jpg": "train", "two.jpg": "test"}
    with pytest.raises(DataError, match=r"contradicts itself.*filenames\.pickle.*testclasses\.txt"):
        Read(lay_out(tmp_path, {"testclasses.txt": "001.A"}))


def test_cub_with_its_boxes_split_and_vectors(tmp_path):
    vectors = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
    files = {f"{split}/char-CNN-RNN-embeddings.pickle": pickle.dumps(list(vectors), 2) for split in ("train", "test")}
    source = lay_out(tmp_path / "in", CUB | files | {"train/filenames.pickle": pickle.dumps(["001.A/one"])})
    assert Read(source).records["one.jpg"].box == (6, 2, 18, 14)
    manifest = prepare(source, locate(tmp_path / "out"), 16, max_skipped=0.5)
    (sample,) = Dataset(tmp_path / "out").shard("train", 0)
    assert (sample.captions, sample.vectors.tolist()) == (["a bird"], [[3, 4, 5]])
    assert (manifest.classes, sample.label, manifest.vector_size) == (["001.A", "002.B"], 0, 3)


@pytest.mark.parametrize(
    ("files", "missing", "message"),
    [
        (coco(2017), "annotations", "COCO's captions.*annotations/captions_train2017.json"),
        (coco(2014), "val2014", "COCO's images.*val2014"),
        (CUB, "text", "Reed's captions.*text_c10"),
        (CUB, "test", "split.*testclasses.txt"),
        (CUB, "CUB_200_2011/bounding", "bounding_boxes.txt"),
        (FLOWERS, "text_c10", "Reed's captions.*text_c10"),
        (FLOWERS, "jpg", "102flowers.tgz.*jpg"),
    ],
)
def test_a_missing_piece_is_named_with_its_place(tmp_path, files, missing, message):
    with pytest.raises(DataError, match=message):
        Read(lay_out(tmp_path, {name: content for name, content in files.items() if not name.startswith(missing)}))


def test_a_pickle_cannot_run_code(tmp_path):
    (path := tmp_path / "bad.pickle").write_text(f"cos\nmkdir\n(S'{tmp_path}/ran'\ntR.")
    with pytest.raises(DataError, match=r"would call os\.mkdir"):
        load_data_pickle(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "layout", "train", "test", "classes"),
    [
        ("cub", "cub", 117, 68, 50),
        ("coco", "coco", 48, 48, 0),
        ("flowers", "flowers", 3595, 933, 96),  # Three of its photographs are there twice.
        ("flickr8k", "table", 28, 4, 0),
        ("webdataset", "webdataset", 28, 4, 0),
    ],
)
@pytest.mark.slow
def test_the_real_samples(real_shards, name, layout, train, test, classes):
    dataset = Dataset(real_shards(name, 64))
    manifest = dataset.manifest
    assert (manifest.layout, manifest.skipped_images, len(manifest.classes)) == (layout, 0, classes)
    assert (manifest.splits["train"].images, manifest.splits["test"].images) == (train, test)
    assert not any(mark in caption for caption in dataset.captions("train") for mark in ("\ufffd", "\n", "{}"))
    labels = [{fields.get("label") for fields in dataset.index(split)} for split in ("train", "test")]
    assert not classes or labels[0].isdisjoint(labels[1])


def test_the_real_python_2_pickles(real_data):
    assert len(load_data_pickle(real_data / "cub_full_index/train/class_info.pickle")) == 8855
    assert len(load_data_pickle(real_data / "cub_full_index/test/filenames.pickle")) == 2933
