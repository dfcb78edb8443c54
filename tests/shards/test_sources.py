import csv
import io
import json
import os
import unicodedata

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2igan.shards.captions import as_captions, flaw, tidy
from t2igan.shards.dataset import Dataset
from t2igan.shards.errors import DataError
from t2igan.shards.prepare import prepare
from t2igan.shards.storage import locate
from tests.shards.layouts import Read, lay_out, picture, tarred, zipped

ROWS = [
    ("pics/a.png", "a red, round thing", "x"),
    ("pics/a.png", 'a "café" sign', "x"),
    ("pics/b.png", "красный 花", "y"),
]
CLEAN = (
    'image,caption,label\npics/a.png,"a red, round thing",x\npics/a.png,"a ""café"" sign",x\npics/b.png,красный 花,y\n'
)


CAPTIONS = {"pics/a.png": [ROWS[0][1], ROWS[1][1]], "pics/b.png": [ROWS[2][1]]}


def parquet(rows, **metadata):
    table = pyarrow.Table.from_pylist(rows).replace_schema_metadata(metadata)
    pyarrow.parquet.write_table(table, file := io.BytesIO())
    return file.getvalue()


def workbook(**sheets):
    """The least that is an .xlsx."""
    files, listed, links = {}, "", ""
    for number, (title, rows) in enumerate(sheets.items(), 1):
        cells = ("".join(f'<c t="inlineStr"><is><t>{cell}</t></is></c>' for cell in row) for row in rows)
        data = "".join(f"<row>{row}</row>" for row in cells)
        files[f"xl/worksheets/{number}.xml"] = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
        listed += f'<sheet name="{title}" sheetId="{number}" r:id="r{number}"/>'
        links += f'<Relationship Id="r{number}" Type="{OFFICE}/worksheet" Target="worksheets/{number}.xml"/>'
    book = f'<Relationship Id="r" Type="{OFFICE}/officeDocument" Target="xl/workbook.xml"/>'
    files["_rels/.rels"] = f"<Relationships>{book}</Relationships>"
    files["xl/workbook.xml"] = f'<workbook xmlns:r="{OFFICE}"><sheets>{listed}</sheets></workbook>'
    return zipped(files | {"xl/_rels/workbook.xml.rels": f"<Relationships>{links}</Relationships>"})


OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def with_table(folder, text, name="captions.csv"):
    return lay_out(folder, {"pics/a.png": None, "pics/b.png": None, name: text})


SAVED_OTHERWISE = {
    "decomposed accents": ("captions.csv", unicodedata.normalize("NFD", CLEAN)),
    "from a folder above": ("captions.csv", CLEAN.replace("pics/", "data/set/pics/")),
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
    "lines in .json": ("t.json", "\n".join(json.dumps({"image": i, "caption": c}) for i, c, _ in ROWS)),
    "json list": ("t.json", json.dumps([{"image": i, "caption": c} for i, c, _ in ROWS], indent=1)),
    "json by name": ("t.json", json.dumps(CAPTIONS)),
    "json by column": ("t.json", json.dumps({"image": list(CAPTIONS), "text": list(CAPTIONS.values())})),
    "karpathy": (
        "dataset.json",
        json.dumps(
            {
                "images": [
                    {"filepath": "pics", "filename": name[5:], "sentences": [{"raw": c, "tokens": []} for c in own]}
                    for name, own in CAPTIONS.items()
                ]
            }
        ),
    ),
    "coco": (
        "export/result.json",
        json.dumps(
            {
                "images": [{"id": n, "file_name": name} for n, name in enumerate(CAPTIONS)],
                "annotations": [{"image_id": n // 2, "caption": row[1]} for n, row in enumerate(ROWS)],
            }
        ),
    ),
    "tokens": ("results.token", "".join(f"{i[5:]}#{n}\t{c}\n" for n, (i, c, _) in enumerate(ROWS))),
    "no header": ("t.txt", "".join(f"{i}|{c}\n" for i, c, _ in ROWS)),
    "open_clip": ("t.csv", "title\tfilepath\n" + "".join(f"{c}\t/data/{i}\n" for i, c, _ in ROWS)),
    "lists in cells": ("t.tsv", "image\traw\n" + "".join(f"{name}\t{own}\n" for name, own in CAPTIONS.items())),
    "any image heading": ("t.csv", CLEAN.replace("image,", "Bild,")),
    "parquet": ("t.parquet", parquet([{"path": name, "captions": own} for name, own in CAPTIONS.items()])),
    "excel": ("t.xlsx", workbook(Notes=[["read me"]], Photos=[["My photos"], ["image", "caption", "label"], *ROWS])),
}


@pytest.mark.parametrize(("name", "text"), SAVED_OTHERWISE.values(), ids=SAVED_OTHERWISE)
def test_a_table_as_people_save_it_gives_the_same_captions(tmp_path, name, text):
    read = Read(with_table(tmp_path, text, name))
    assert (read.layout, read.captions) == ("table", CAPTIONS)
    assert not read.notes.keys() & {"image", "caption"}
    assert list(read.labels.values()) == (["x", "y"] if "label" in str(text).lower() or "xlsx" in name else [None] * 2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("image,caption\npics/a.png,café\n".encode("cp1252"), r"not UTF-8 \(line 2\)"),
        ("pics/a.png,a thing,another\n", "no header"),
        ("image,caption\npics/a.png,one\npics/b.png,red, round\n", "line 3: more cells"),
        ('image,caption\npics/a.png,"unclosed\npics/b.png,next\n', "line 2"),
        ('image,caption\npics/a.png,"unclosed\npics/b.png,8 x 10"\n', "line 2: a quotation mark"),
        ("image,text,description\npics/a.png,one,two\n", "'text' and 'description'.*--caption-column"),
        ("image,Titel,Ort\npics/a.png,one,two\n", "no caption column, among 'image', 'Titel', 'Ort'"),
        ("image,caption,split\npics/a.png,one,trian\n", "line 2: the split is 'trian'"),
        ("image,caption,split\npics/a.png,one,train\npics/a.png,two,test\n", "line 3.*'test' here and 'train' before"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, text, cause):
    unrelated = {"a-note.txt": "café".encode("cp1252"), "about.json": "{", "backup.zip": "cut", "a.csv": b"x,\xe9\n"}
    with pytest.raises(DataError, match=rf"captions\.csv.*{cause}"):
        Read(with_table(lay_out(tmp_path, unrelated), text))


def test_options_settle_the_columns(tmp_path):
    with_table(tmp_path, "before,after,en,de\npics/a.png,pics/b.png,a rose,eine Rose\n")
    read = Read(tmp_path, image_column="After", caption_columns=("de", "en"))
    assert (read.captions, read.notes["column"]) == ({"pics/b.png": ["eine Rose", "a rose"]}, ["before"])
    with pytest.raises(DataError, match=r"'before' and 'after'.*--image-column"):
        Read(tmp_path, caption_columns=("en",))
    with pytest.raises(DataError, match=r"no column 'fr'.*'en', 'de'"):
        Read(tmp_path, image_column="after", caption_columns=("fr",))


TEXTS = st.lists(
    st.text("ab é花\"',;\\[]").filter(lambda text: not flaw(tidy(text)) and text.strip()[0] != "["), min_size=1
)


@given(TEXTS, st.sampled_from(",;\t"))
def test_any_caption_survives_a_table(tmp_path_factory, captions, separator):
    rows = [("image", "caption")] + [("pics/a.png", caption) for caption in captions]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    read = Read(with_table(tmp_path_factory.getbasetemp() / "any", text.getvalue()))
    assert read.captions == {"pics/a.png": list(map(tidy, captions))}


@given(TEXTS, st.sampled_from([json.dumps, repr, lambda texts: str(np.array(texts, object))]))
def test_a_list_in_a_cell_is_its_captions(captions, spell):
    assert as_captions(spell(captions)) == captions


@pytest.mark.parametrize(
    "text", ["[sic] a rose", "(1)", "['half", "2 cats and 3 dogs, 4 by 5", "room 1 2 3 4 at night"]
)
def test_brackets_and_numbers_can_be_part_of_a_caption(text):
    assert as_captions(text) == [text] and not flaw(text)


@pytest.mark.parametrize(
    "text", ["0 0.5 .48 0.3 1e-2", "Car 0.00 0 -1.57 599.41", "[10, 20, 30, 40]", "nan", "IMG_1.jpg"]
)
def test_boxes_blanks_and_file_names_are_no_captions(text):
    assert flaw(text)


def test_lines_in_cells_are_captions_only_where_every_cell_has_as_many(tmp_path):
    table = 'image,caption\npics/a.png,"one\ntwo"\npics/b.png,"three{}four"\n'
    assert Read(with_table(tmp_path, table.format("\n"))).captions["pics/a.png"] == ["one", "two"]
    read = Read(with_table(tmp_path, table.format(" ")))
    assert (read.captions["pics/a.png"], read.notes) == (["one two"], {"joined": ["pics/a.png"]})


def test_a_chosen_table_reaches_images_by_their_absolute_paths(tmp_path):
    lay_out(tmp_path, {"pics/a.png": None, "tables/t.csv": f"filepath\ttitle\n{tmp_path}/pics/a.png\ta cat\n"})
    assert Read(tmp_path / "tables/t.csv").captions == {"../pics/a.png": ["a cat"]}


def test_stray_quotation_marks_in_a_tsv_are_text(tmp_path):
    rows = {"a.png": '"Morning, by', "b.png": '"Noon" in oils', "c.png": 'a print, 8 x 10"'}
    lay_out(tmp_path, dict.fromkeys(rows) | {"t.tsv": "image\tcaption\n" + "\n".join(map("\t".join, rows.items()))})
    assert Read(tmp_path).captions == {name: [caption] for name, caption in rows.items()}


def test_a_workbooks_sheets_are_splits(tmp_path):
    sheets = {split: [["image", "caption"], [name, "one"]] for split, name in (("Train", "a"), ("Test", "b"))}
    assert Read(with_table(tmp_path, workbook(**sheets), "t.xlsx")).splits == {
        "pics/a.png": "train",
        "pics/b.png": "test",
    }


def test_hugging_faces_parquet_holds_images_splits_and_class_names(tmp_path):
    features = json.dumps({"info": {"features": {"label": {"names": ["cat", "dog"]}}}})
    parts = ["data/test-00000-of-00001.parquet", *(f"data/train-0000{n}-of-00002.parquet" for n in (0, 1))]
    for n, name in enumerate(parts):
        row = {"image": {"bytes": picture(n), "path": "0.png"}, "text": f"number {n}", "label": n % 2}
        lay_out(tmp_path, {name: parquet([row], huggingface=features)})
    read = Read(tmp_path)
    assert [(r.image.read(), r.captions, r.split, r.label) for r in read.records.values()] == [
        (picture(0), ["number 0"], "test", "cat"),
        (picture(1), ["number 1"], "train", "dog"),
        (picture(2), ["number 2"], "train", "cat"),
    ]
    (tmp_path / parts[1]).write_bytes(b"PAR1 cut short")
    with pytest.raises(DataError, match=r"train-00000-of-00002\.parquet is truncated"):
        Read(tmp_path)


@pytest.mark.parametrize("packed", [True, False])
def test_img2datasets_output_with_its_failed_downloads(tmp_path, packed):
    rows = [
        {"key": f"00{n}", "caption": "one\nline", "status": s} for n, s in enumerate(["success", "failed_to_download"])
    ]
    sample = {"000.jpg": None, "000.txt": "one\nline", "000.json": json.dumps(rows[0])}
    files = {"00000.tar": tarred(sample)} if packed else {f"00000/{name}": own for name, own in sample.items()}
    read = Read(lay_out(tmp_path, files | {"00000.parquet": parquet(rows), "00000_stats.json": '{"count": 2}'}))
    assert list(read.captions.values()) == [["one line"]]
    assert (read.notes["undownloaded"], read.notes["file"], "image" in read.notes) == (
        ["001"],
        ["00000_stats.json"],
        False,
    )
    assert list(Read(tmp_path, layout="webdataset").captions.values()) == [["one line"]]


@pytest.mark.parametrize(
    ("image", "text"),
    [
        ("{}/1.png", "{}/1.caption"),
        ("{}/1.png", "{}/1.png.TXT"),
        ("{}/1.png", "{}/1.en.txt"),
        ("{}/1.image.png", "{}/1.txt"),
        ("images/{}/1.png", "captions/{}/1.txt"),
        ("{}/images/1.png", "{}/text/1.txt"),
        ("{}_images/1.png", "{}_captions/1.txt"),
        ("photos/{}/1.png", "celeba-caption/{}/1.txt"),
        ("img/{}-1.png", "by-hand/{}-1.txt"),
    ],
)
def test_caption_files_beside_the_images_or_in_a_parallel_folder(tmp_path, image, text):
    for group in "cats", "dogs":
        lay_out(tmp_path, {image.format(group): None, text.format(group): f"some {group}\r\n\r\nmore {group}"})
    assert Read(tmp_path).captions == {image.format(g): [f"some {g}", f"more {g}"] for g in ("cats", "dogs")}


def test_a_detectors_labels_beside_captions_are_left_alone(tmp_path):
    read = Read(lay_out(tmp_path, {"images/1.png": None, "labels/1.txt": "0 .1 .2 .3 .4", "captions/1.txt": "a cat"}))
    assert (read.captions, read.notes) == ({"images/1.png": ["a cat"]}, {"file": ["labels/1.txt"]})


def test_class_folders_give_captions_when_asked(tmp_path):
    names = {
        "train/001.Sea_gull/images/a.png": "Sea gull",
        "test/train/b.png": "train",
        "10_red rose/c.png": "red rose",
    }
    read = Read(lay_out(tmp_path, dict.fromkeys([*names, "loose.png"])), captions="classes")
    assert read.captions == {name: [caption] for name, caption in names.items()}
    assert (len(set(read.labels.values())), read.notes) == (3, {"unnamed": ["loose.png"]})


def test_a_table_in_a_folder_beside_its_images(tmp_path):
    lay_out(
        tmp_path,
        {
            "pics/a.png": None,
            "x/t.csv": "image,caption\n../pics/a.png,one",
            "annotations/t.csv": "image,caption\na.png,two",
        },
    )
    assert Read(tmp_path / "x/t.csv").captions == {"pics/a.png": ["one"]}
    assert Read(tmp_path / "annotations/t.csv").captions == {"pics/a.png": ["two"]}


def test_a_name_that_fits_two_images_is_refused(tmp_path):
    lay_out(tmp_path, {"cats/1.png": None, "dogs/1.png": None, "t.csv": "image,caption\n1.png,a pet\n"})
    with pytest.raises(DataError, match=r"cats/1\.png or dogs/1\.png"):
        Read(tmp_path)


def test_a_table_reaches_no_file_outside_its_folder_and_no_namesake(tmp_path):
    table = f"image,caption\n../private.png,one\n{tmp_path}/private.png,two\ncats/1.png,three\n"
    lay_out(tmp_path, {"private.png": None, "set/dogs/1.png": None, "set/t.csv": table})
    with pytest.raises(DataError, match=r"t\.csv names no image that is in the source"):
        Read(tmp_path / "set")


def test_a_table_of_addresses_beside_its_downloads_is_passed_over(tmp_path):
    read = Read(
        lay_out(
            tmp_path, {"0.png": None, "0.txt": "a cat", "urls.tsv": "a cat\thttp://host/cat.jpg", ".old/1.png": None}
        )
    )
    assert (read.captions, read.notes) == ({"0.png": ["a cat"]}, {"file": [".old/", "urls.tsv"]})


def test_two_tables_need_choosing(tmp_path):
    with_table(with_table(tmp_path, CLEAN), CLEAN, "copy.csv")
    with pytest.raises(DataError, match="several caption tables"):
        Read(tmp_path)
    assert Read(tmp_path / "copy.csv").captions == CAPTIONS


def test_hugging_face_folders_give_the_split(tmp_path):
    row = '{"file_name": "1.png", "text": ["one", "two"]}\n'
    lay_out(
        tmp_path,
        {f"{s}/{n}": c for s in ("train", "validation") for n, c in (("1.png", None), ("metadata.jsonl", row))},
    )
    assert Read(tmp_path).splits == {"train/1.png": "train", "validation/1.png": "val"}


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


def test_a_download_beside_its_unpacked_files_is_not_read_twice(tmp_path):
    files = {"pics/a.png": None, "pics/b.png": None, "captions.csv": CLEAN}
    read = Read(lay_out(tmp_path, files | {"download.zip": zipped(files)}))
    assert (read.captions, read.notes) == (CAPTIONS, {"file": ["download.zip"]})
