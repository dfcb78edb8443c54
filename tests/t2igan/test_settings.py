import re
import shutil
import subprocess
import sys
import tomllib
from typing import get_args

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from t2igan.cli import data
from t2igan.cluster.errors import RunError
from t2igan.cluster.run.config import RunConfig
from t2igan.settings import as_assignments, load_config, preset_names
from t2igan.shards.sources import LAYOUTS
from tests import support


@pytest.mark.parametrize("preset", preset_names())
def test_a_config_survives_being_written_out(preset):
    config = load_config(preset, ["eval.measures=[kid, vs]"])
    assert RunConfig.model_validate(tomllib.loads(tomli_w.dumps(config.model_dump()))) == config
    assert load_config(config.model.name, as_assignments(config)) == config


def test_a_file_extends_a_preset_and_set_overrides_both(tmp_path):
    (tmp_path / "base.toml").write_text('extends = "attngan-coco"\n[train]\nseed = 3\n[encoder]\npath = "damsm"\n')
    (tmp_path / "mine.toml").write_bytes('\ufeffextends = "base.toml"\r\n[model]\r\nblocks = 1\r\n'.encode())
    config = load_config(str(tmp_path / "mine.toml"), ["train.seed = 4", "train.precision=bf16", "train.compile=True"])
    assert (config.model.generator_width, config.model.modulation, config.model.blocks) == (48, False, 1)
    assert (config.train.seed, config.train.precision, config.train.compile) == (4, "bf16", True)
    assert config.encoder.path == str(tmp_path / "damsm")


@given(st.sampled_from([*load_config("msgan-small").by_key(), "model", "x.y", ""]), st.text() | st.integers().map(str))
def test_any_assignment_gives_a_config_or_one_short_message(key, value):
    try:
        assert isinstance(load_config("msgan-small", [f"{key}={value}"]), RunConfig)
    except RunError as error:
        assert "\n" not in str(error)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["msgan-smal"], ["Did you mean msgan-small?"]),
        (["demo", "--set", "train.step=5"], ["Did you mean train.steps?"]),
        (["demo", "--set", "workers=2"], ["Did you mean train.workers?"]),
        (["demo", "--set", "trian.steps=2"], ["trian", "train"]),
        (["demo", "--set", "model.cumulative_blocks=false"], ["no setting model.cumulative_blocks"]),
        (["demo", "--set", "train.steps"], ["key=value"]),
        (["demo", "--set", "train.steps=many"], ["train.steps", "integer"]),
        (["demo", "--set", "train.precision=int8"], ["'bf16'"]),
        (["demo", *support.sets("train.workers=3", "train.batch_size=16")], ["16 does not divide among 3"]),
        (["demo", "--set", "train.steps=0"], ["one of steps, epochs and minutes"]),
        (["demo", "--init", "nowhere"], ["neither a run nor a snapshot"]),
        (["demo", "--set", "train.batch_size=200"], ["only 108 training images"]),
        (["demo", "--set", "model.resolution=48"], ["power of two"]),
        (["demo", "--set", "encoder.kind=vectors"], ["needs the words"]),
        (["demo", "--set", "model.feature_discriminators=true", "--set", "encoder.kind=clip"], ["must be damsm"]),
        (["demo", "--set", "encoder.path=nowhere"], ["nowhere has no DAMSM encoder"]),
        (
            ["ppan-small", "--set", "encoder.kind=vectors", "--set", "model.resolution=32", "--set", "model.stages=2"],
            ["no precomputed"],
        ),
        (["msgan-small"], ["prepared at 32 px", "--size 64"]),
        (["demo", "--from", "nowhere"], ["not a run's checkpoint"]),
        (["demo", "--set", "train.device=gpu"], ["finds none", "train.device=cpu"]),
        (["demo", "--bogus"], ["--bogus"]),
    ],
)
def test_a_mistake_gets_its_cause_and_mend(cli, shape_shards, tmp_path, arguments, words):
    assert cli("train", *arguments, "--data", shape_shards, "--out", tmp_path / "run").refused(*words)


def test_wrong_paths(cli, shape_shards, shape_source, tmp_path, monkeypatch):
    train = "train", "demo", "--data"
    assert cli(*train, shape_source, "--out", tmp_path / "run").refused("t2igan prepare")
    assert cli(*train, shape_shards, "--out", shape_source).refused("neither empty nor a run")
    assert cli("prepare", tmp_path / "nowhere", tmp_path / "out").refused("does not exist")
    assert cli("status", tmp_path).refused("not a run directory")
    assert cli("generate", tmp_path, "a circle", "--out", tmp_path).refused("neither a run nor a snapshot")
    assert cli("submit", "--address", f"127.0.0.1:{support.free_port()}", "--stop", "job").refused("No Ray answers")
    assert cli(
        *train, shape_shards, "--out", tmp_path / "run", "--address", f"127.0.0.1:{support.free_port()}"
    ).refused("No Ray answers")
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert cli(*train, shape_shards, "--out", tmp_path / "run", "--set=train.compile=true").refused("C++ compiler")


def test_the_command_lines_choices_are_the_real_ones():
    assert get_args(data.Layout) == tuple(LAYOUTS)


def test_quick_commands_import_no_heavy_library(trained, shape_shards):
    for arguments in (
        ["--help"],
        ["status", trained.root],
        ["inspect", shape_shards],
        ["train", "nothing", "--data=a", "--out=b"],
    ):
        imports = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "t2igan", *arguments], capture_output=True, text=True
        ).stderr
        assert "cyclopts" in imports and not re.search(r"\| +(torch|ray)$", imports, re.MULTILINE)


def test_inspect(cli, shape_shards, tmp_path):
    facts = cli("inspect", shape_shards, "--json", "--verify", "--sheet", tmp_path / "sheet.png").json()
    words = {"min": 8, "median": 8, "p95": 8, "max": 8}
    assert facts["splits"]["train"] == {"images": 108, "captions": 108, "shards": 4, "caption_words": words}
    assert Image.open(facts["sheet"]).width > 500
    copy = shutil.copytree(shape_shards, tmp_path / "copy")
    (copy / "test-000000.tar").write_bytes(b"")
    (copy / "train.jsonl").unlink()
    assert "108" in cli("inspect", copy).out
    assert cli("inspect", copy, "--verify").refused("test-000000.tar", "train.jsonl")
