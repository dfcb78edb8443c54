import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2igan.shards.errors import DataError
from t2igan.shards.prepare import prepare
from t2igan.shards.storage import locate
from tests.shards.layouts import Read, lay_out, tarred


def captioned(*names):
    return dict.fromkeys(names) | {"captions.csv": "image,caption\n" + "".join(f"{name},a thing\n" for name in names)}


@pytest.mark.parametrize(
    "splits",
    [
        {"train/3/a.png": "train", "valid/3/a.png": "val", "test/3/a.png": "test"},
        {"Training/a.png": "train", "eval/a.png": "test"},
        {"images/a.png": None, "test_images/a.png": "test"},
        {"cars_train/a.png": "train", "cars_test/a.png": "test"},
        {"bullet_train/a.png": None, "test_tube/a.png": None, "contest/a.png": None},
        {"train/train/a.png": "train", "test/train/a.png": "test"},
        {"test_data/train/a.png": "train", "test_data/test/a.png": "test"},
        {"train2014/a.png": "train", "val2014/a.png": "val"},
        {"train_001.png": "train", "test_001.png": "test"},
        {"train.png": None, "blood_test.png": None},
    ],
    ids=lambda splits: list(splits)[-1],
)
def test_the_path_gives_the_split(tmp_path, splits):
    assert Read(lay_out(tmp_path, captioned(*splits))).splits == splits


@pytest.mark.parametrize(
    "files",
    [
        {"train.txt": "pics/a.png\n", "test.txt": "pics/b.png\n"},
        {"splits/trainlist.txt": "a.png 3\n", "splits/testlist.txt": "b.png 4\n"},
        {"My.trainImages.txt": "a\r\n", "My.testImages.txt": "b\r\n"},
        {"train.csv": "image\na.png\n", "test.csv": "image\nb.png\n"},
        {"train.csv": "id,label\na,x\n", "test.csv": "id,label\nb,y\n"},
        {"train/filenames.pickle": pickle.dumps(["a"]), "test/filenames.pickle": pickle.dumps(["b"])},
        {"splits.json": json.dumps({"train": ["a.png"], "test": ["b.png"]})},
        {"train.json": '["a.png"]', "test.json": '["b.png"]'},
        {"parts.csv": "file,subset\na.png,Train\nb.png,Test\n"},
        {"parts.csv": "file,is_train\na.png,1\nb.png,0\n"},
        {"pics/a.json": '{"split": "train"}', "pics/b.json": '{"split": "test"}'},
    ],
    ids=lambda files: next(iter(files)),
)
@pytest.mark.parametrize("by_table", [True, False])
def test_a_list_gives_the_split_whatever_gives_the_captions(tmp_path, files, by_table):
    images = captioned("pics/a.png", "pics/b.png")
    if not by_table:
        images = {"pics/a.png": None, "pics/b.png": None, "pics/a.txt": "one", "pics/b.txt": "two"}
    read = Read(lay_out(tmp_path, images | files))
    assert read.splits == {"pics/a.png": "train", "pics/b.png": "test"}
    assert read.notes.keys() <= {"column"}


def test_lists_hold_for_a_table_that_is_given_as_the_source(tmp_path):
    lay_out(tmp_path, captioned("a.png", "b.png") | {"test.txt": "b.png"})
    assert Read(tmp_path / "captions.csv").splits == {"a.png": None, "b.png": "test"}


def test_a_long_list_counts_for_the_few_of_its_images_that_are_here(tmp_path):
    listing = "".join(f"{number}.png\n" for number in range(1000))
    assert Read(lay_out(tmp_path, captioned("a.png", "7.png") | {"test.txt": listing})).splits["7.png"] == "test"


def test_a_test_list_with_wrong_paths_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"test\.txt names obj/b\.png.*pics/b\.png"):
        Read(lay_out(tmp_path, captioned("pics/a.png", "pics/b.png") | {"test.txt": "obj/b.png"}))


def test_each_splits_table_finds_its_own_namesake(tmp_path):
    files = {"train/1.png": None, "test/1.png": None}
    read = Read(lay_out(tmp_path, files | {f"{s}.csv": f"image,caption\n1.png,for {s}\n" for s in ("train", "test")}))
    assert read.captions == {"train/1.png": ["for train"], "test/1.png": ["for test"]}


@pytest.mark.parametrize(
    ("folder", "column", "split"),
    [("train", "val", "val"), ("val", "test", "test"), ("val2014", "restval", "train"), ("test", "", "test")],
)
def test_a_column_may_cut_a_split_from_a_folder(tmp_path, folder, column, split):
    table = f"image,caption,split\n{folder}/a.png,one,{column}\nb.png,two,train\n"
    read = Read(lay_out(tmp_path, {f"{folder}/a.png": None, "b.png": None, "t.csv": table}))
    assert read.splits[f"{folder}/a.png"] == split


def test_a_column_divides_a_set_that_is_all_called_train(tmp_path):
    table = "file_name,text,split\na.png,one,train\nb.png,two,test\n"
    read = Read(lay_out(tmp_path, {"train/a.png": None, "train/b.png": None, "train/metadata.csv": table}))
    assert read.splits == {"train/a.png": "train", "train/b.png": "test"}


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"t.csv": "image,caption,split\ntest/a.png,one,train\n"}, r"'train' by .*t.csv, line 2.*the folder test"),
        ({"train.csv": "image,caption\ntest/a.png,one\n"}, "the name of train.csv.*the folder test"),
        ({"t.csv": "image,caption,split\nb.png,one,train\n", "test.txt": "b.png"}, "line 2.*the name of test.txt"),
        ({"test.csv": "image,caption,split\nb.png,one,train\n"}, "line 2.*the name of test.csv"),
    ],
)
def test_a_contradiction_is_refused_with_both_its_sides(tmp_path, files, cause):
    with pytest.raises(DataError, match=f"contradicts itself.*{cause}"):
        Read(lay_out(tmp_path, {"test/a.png": None, "b.png": None} | files))


def test_archives_are_splits_by_their_names(tmp_path):
    files = {f"set-{split}-00.tar": tarred({"0.png": None, "0.txt": "one"}) for split in ("train", "validation")}
    assert Read(lay_out(tmp_path, files)).splits == {"set-train-00.tar/0": "train", "set-validation-00.tar/0": "val"}


def test_a_source_with_nothing_to_train_on_is_refused(tmp_path):
    with pytest.raises(DataError, match="No image is left to train on"):
        prepare(lay_out(tmp_path / "in", captioned("test/a.png", "test/b.png")), locate(tmp_path / "out"), 16)


@given(st.lists(st.sets(st.sampled_from(["train", "val", "test"]), min_size=1), min_size=1, max_size=6))
def test_an_image_in_several_lists_goes_furthest_from_training(tmp_path_factory, memberships):
    lists = {f"{n}.png": own for n, own in enumerate(memberships)}
    files = {f"{split}.txt": "\n".join(n for n in lists if split in lists[n]) for split in ("train", "val", "test")}
    read = Read(lay_out(tmp_path_factory.mktemp("lists"), captioned(*lists) | files))
    assert read.splits == {name: max(own, key=["train", "val", "test"].index) for name, own in lists.items()}
    assert read.notes.get("shared", []) == [name for name, own in lists.items() if len(own) > 1]
