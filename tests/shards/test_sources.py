import io
import json
import os
import pickle
import shutil
import tarfile
import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from t2igan.shards.dataset import Dataset
from t2igan.shards.errors import DataError
from t2igan.shards.pickles import load_data_pickle
from t2igan.shards.prepare import prepare
from t2igan.shards.sources import read_source
from t2igan.shards.sources.rows import read_rows
from t2igan.shards.storage import locate
from tests.support import files_of

ROWS = [
    ("pics/a.png", "a red, round thing", "x"),
    ("pics/a.png", 'a "café" sign', "x"),
    ("pics/b.png", "красный 花", "y"),
]
CLEAN = (
    'image,caption,label\npics/a.png,"a red, round thing",x\npics/a.png,"a ""café"" sign",x\npics/b.png,красный 花,y\n'
)


def lay_out(folder, files):
    """A value of None draws an image."""
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (24, 20), (len(name) * 9, ord(name[-5]) % 256, 0)).save(path, "PNG")
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def with_table(folder, text, name="captions.csv"):
    return lay_out(folder, {"pics/a.png": None, "pics/b.png": None, name: text})


def records_of(folder):
    layout, records = read_source(folder)
    return layout, {record.name: (record.captions, record.split, record.label) for record in records}


SAVED_OTHERWISE = {
    "bom": ("captions.csv", "\ufeff" + CLEAN),
    "crlf": ("captions.csv", CLEAN.replace("\n", "\r\n")),
    "cr": ("captions.csv", CLEAN.replace("\n", "\r")),
    "header": ("captions.csv", CLEAN.replace("image,caption,label", " File Name , CAPTION,Label")),
    "empty rows": ("captions.csv", CLEAN.replace("\n", "\n\n,,\n")),
    "title": ("captions.csv", "My photos, 2020,\n\n" + CLEAN),
    "backslashes": ("captions.csv", CLEAN.replace("pics/", "pics\\")),
    "windows paths": ("captions.csv", CLEAN.replace("pics/", "C:\\Users\\me\\Pics\\")),
    "bare names": ("captions.csv", CLEAN.replace("pics/", "").replace("b.png", "B.PNG").replace("a.png", "a")),
    "spare columns": ("captions.csv", CLEAN.replace("\n", ",,\n")),
    "semicolons": ("captions.csv", "sep=;\nimage;caption;label\n" + "\n".join(map(";".join, ROWS))),
    "tsv": ("captions.TSV", "image\tcaption\tlabel\n" + "\n".join(map("\t".join, ROWS))),
    "kaggle": ("captions.txt", CLEAN),
    "wide": (
        "t.csv",
        'image,caption 1,caption 2,label\npics/a.png,"a red, round thing","a ""café"" sign",x\n'
        "pics/b.png,красный 花,,y",
    ),
    "jsonl": ("metadata.jsonl", "\n".join(json.dumps({"file_name": i, "text": c, "label": k}) for i, c, k in ROWS)),
}


@pytest.mark.parametrize(("name", "text"), SAVED_OTHERWISE.values(), ids=SAVED_OTHERWISE)
def test_a_table_as_people_save_it_gives_the_same_shards(tmp_path, name, text):
    prepare(with_table(tmp_path / "clean", CLEAN), locate(tmp_path / "expected"), 16)
    prepare(with_table(tmp_path / "saved", text, name), locate(tmp_path / "got"), 16)
    assert files_of(tmp_path / "got") == files_of(tmp_path / "expected")
    dataset = Dataset(tmp_path / "got")
    assert {*dataset.captions("train"), *dataset.captions("test")} == {caption for _, caption, _ in ROWS}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("image,caption\npics/a.png,café\n".encode("cp1252"), r"not UTF-8 \(line 2\)"),
        ("pics/a.png,a thing\n", "no header"),
        ("image,caption\npics/a.png,one\npics/b.png,red, round\n", "line 3: more cells"),
        ('image,caption\npics/a.png,"unclosed\npics/b.png,next\n', "line 2"),
        ("image,text,description\npics/a.png,one,two\n", "'text' and 'description'"),
        ("image,caption,split\npics/a.png,one,trian\n", "line 2: the split is 'trian'"),
        ("image,caption,split\npics/a.png,one,train\npics/a.png,two,test\n", "line 3.*'test' here and 'train' before"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, text, cause):
    with pytest.raises(DataError, match=cause):
        read_source(with_table(tmp_path, text))


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\0")).filter(str.strip), min_size=1),
    st.sampled_from(",;\t"),
)
def test_any_caption_survives_a_table(tmp_path_factory, captions, separator):
    quoted = ['"' + caption.replace('"', '""') + '"' for caption in captions]
    text = f"image{separator}caption\n" + "".join(f"a.png{separator}{cell}\n" for cell in quoted)
    (path := tmp_path_factory.getbasetemp() / "any.csv").write_text(text)
    assert [row.captions for row in read_rows(path)] == [[caption] for caption in captions]


def test_a_name_that_fits_two_images_is_refused(tmp_path):
    lay_out(tmp_path, {"cats/1.png": None, "dogs/1.png": None, "t.csv": "image,caption\n1.png,a pet\n"})
    with pytest.raises(DataError, match=r"cats/1\.png or dogs/1\.png"):
        read_source(tmp_path)


def test_a_table_reaches_no_file_outside_its_folder_and_no_namesake(tmp_path):
    table = f"image,caption\n../private.png,one\n{tmp_path}/private.png,two\ncats/1.png,three\n"
    lay_out(tmp_path, {"private.png": None, "set/dogs/1.png": None, "set/t.csv": table})
    assert [record.path for record in read_source(tmp_path / "set")[1]] == [None] * 3


def test_two_tables_need_choosing(tmp_path):
    with_table(with_table(tmp_path, CLEAN), CLEAN, "copy.csv")
    with pytest.raises(DataError, match="several caption tables"):
        read_source(tmp_path)
    assert len(read_source(tmp_path / "copy.csv")[1]) == 2


def test_hugging_face_folders_give_the_split(tmp_path):
    row = '{"file_name": "1.png", "text": ["one", "two"]}\n'
    lay_out(
        tmp_path,
        {f"{s}/{n}": c for s in ("train", "validation") for n, c in (("1.png", None), ("metadata.jsonl", row))},
    )
    expected = {"train/1.png": (["one", "two"], "train", None), "validation/1.png": (["one", "two"], "val", None)}
    assert records_of(tmp_path) == ("table", expected)


def test_any_file_name_is_safe(tmp_path):
    names = ["img.v1", "img.v2", "a#b %20?", "pipe:echo $(x);", "-rf", "new\nline", "x" * 200, os.fsdecode(b"caf\xe9")]
    names += [unicodedata.normalize("NFD", "été"), ".hidden", "caption"]
    files = {
        f"{name}{end}": content for n, name in enumerate(names) for end, content in ((".jpg", None), (".txt", f"n {n}"))
    }
    lay_out(tmp_path / "in", files | {"__MACOSX/._img.jpg": b"junk", "._img.v1.jpg": b"junk", "notes.csv": "a,b\n"})
    manifest = prepare(tmp_path / "in", locate(tmp_path / "out #1"), 16)
    dataset = Dataset(tmp_path / "out #1")
    samples = [sample for split in ("train", "test") for sample in dataset.shard(split, 0)]
    assert sorted(sample.captions for sample in samples) == sorted([f"n {n}"] for n in range(len(names)))
    assert (manifest.layout, manifest.skipped_images) == ("sidecar", 0)


def foreign_tar(folder):
    png = files_of(lay_out(folder / "drawn", {"one.png": None}))["one.png"]
    members = {"0.png": png, "0.txt": b"first\nline", "0.json": b'{"url": "x"}', "0.depth.png": png}
    members |= {
        "a.v1.png": png,
        "a.v1.json": b'{"caption": "second"}',
        "a.v2.png": png,
        "a.v2.txt": b"third",
        "a.v2.cls": b"7",
    }
    with tarfile.open(folder / "00000.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        for name, content in members.items():
            (info := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(info, io.BytesIO(content))
        end = tar.offset
    shutil.rmtree(folder / "drawn")
    return folder / "00000.tar", end


def test_other_tools_tars(tmp_path):
    foreign_tar(tmp_path)
    expected = {"0": (["first\nline"], None, None), "a.v1": (["second"], None, None), "a.v2": (["third"], None, "7")}
    assert records_of(tmp_path) == ("webdataset", {f"00000.tar/{key}": value for key, value in expected.items()})


def test_a_foreign_tar_cut_anywhere_is_refused(tmp_path):
    path, end = foreign_tar(tmp_path)
    whole = path.read_bytes()
    for length in range(0, end + 1, 128):
        path.write_bytes(whole[:length])
        with pytest.raises(DataError, match=r"00000\.tar is truncated"):
            read_source(tmp_path)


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
    expected = {f"train{year}/train.jpg": (["A cat"], "train", None), f"val{year}/val.jpg": (["A cat"], "test", None)}
    assert records_of(lay_out(tmp_path, coco(year))) == ("coco", expected)


def test_cub_with_its_boxes_split_and_vectors(tmp_path):
    vectors = np.arange(6, dtype=np.float32).reshape(1, 2, 3)
    files = {f"{split}/char-CNN-RNN-embeddings.pickle": pickle.dumps(list(vectors), 2) for split in ("train", "test")}
    source = lay_out(tmp_path / "in", CUB | files | {"train/filenames.pickle": pickle.dumps(["001.A/one"])})
    assert read_source(source)[1][0].box == (6, 2, 18, 14)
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
        read_source(
            lay_out(tmp_path, {name: content for name, content in files.items() if not name.startswith(missing)})
        )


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
        ("flowers", "flowers", 3598, 933, 96),
        ("flickr8k", "table", 28, 4, 0),
        ("webdataset", "webdataset", 28, 4, 0),
    ],
)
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
