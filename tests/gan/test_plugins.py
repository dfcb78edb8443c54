"""A plug-in's entries: added once, carried to other processes, and never imported by a snapshot."""

import os
import pickle
import random
import subprocess
import sys
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2igan.gan import plugins
from t2igan.gan.errors import ModelError
from t2igan.gan.registry import MODELS, stored_model

MODEL = """\
from t2igan.gan.config import GanConfig
from t2igan.gan.registry import register_model

@register_model
class Config(GanConfig):
    name: str = {name!r}
    depth: int = {depth}
"""


@pytest.fixture(autouse=True)
def forgotten_afterwards():
    with mock.patch.dict(plugins._sources), mock.patch.dict(MODELS._entries), mock.patch.dict(MODELS._plugins):
        yield


def written(path, name="mine", depth=3):
    path.write_text(MODEL.format(name=name, depth=depth))
    return path


def in_new_process(program, **options):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, check=True, **options).stdout.strip()


def test_a_file_loads_once_and_again_when_it_changes(tmp_path):
    plugins.load([written(tmp_path / "json.py")])
    first = MODELS["mine"]
    plugins.load(tmp_path / "json.py")
    assert MODELS["mine"] is first and MODELS.plugin_of("mine") == "json.py" and sys.modules["json"].dumps(1) == "1"
    plugins.load([written(tmp_path / "json.py", depth=4)])
    assert MODELS["mine"]().depth == 4


def test_a_plugin_reaches_a_process_that_cannot_see_its_file(tmp_path):
    plugins.load([written(tmp_path / "mine.py")])
    (tmp_path / "mine.py").unlink()
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer).depth)"
    config = pickle.dumps(MODELS["mine"](depth=7))
    assert in_new_process(program, input=config, env=os.environ | plugins.environment()) == b"7"


def test_an_installed_plugin_is_imported_only_when_its_name_is_asked_for(tmp_path):
    written(tmp_path / "their_gan.py")
    (about := tmp_path / "their_gan-1.0.dist-info").mkdir()
    (about / "METADATA").write_text("Metadata-Version: 2.1\nName: their-gan\nVersion: 1.0\n")
    (about / "entry_points.txt").write_text("[t2igan.plugins]\nmine = their_gan\n")
    program = (
        f"import sys; sys.path.append({str(tmp_path)!r}); from t2igan.settings import MODELS, load_config\n"
        "load_config('ppan-cub'); assert 'their_gan' not in sys.modules\n"
        "print(load_config('mine', ['model.depth=5']).model.depth, MODELS.plugin_of('mine'))"
    )
    assert in_new_process(program) == b"5 their-gan"


def test_a_snapshot_names_its_plugin_and_does_not_run_it(tmp_path):
    file = str(written(tmp_path / "mine.py"))
    with pytest.raises(ModelError, match=r"needs the plug-in .*mine\.py"):
        stored_model({"model": {"name": "mine"}, "text": {"kind": "clip"}, "plugins": [file]})
    assert "mine" not in MODELS


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"import os\nos.nothing", "bad.py failed at line 2: AttributeError"),
        (b"def (", "bad.py failed: SyntaxError"),
        (b"import not_installed", "No module named 'not_installed'"),
        ("x = 1".encode("utf-16"), "UTF-8"),
        (MODEL.format(name="ppan", depth=1).encode(), "'ppan' is built in"),
        (MODEL.format(name="mine", depth=1).encode(), "already in the plug-in mine.py"),
        (MODEL.format(name=None, depth=1).encode(), "Config needs a name"),
        (b"#" + random.Random(0).randbytes(60_000).hex().encode(), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_plugin_gets_one_line(source, message, tmp_path):
    (tmp_path / "bad.py").write_bytes(source)
    with pytest.raises(ModelError, match=message) as refusal:
        plugins.load([written(tmp_path / "mine.py"), tmp_path / "bad.py"])
    assert "\n" not in str(refusal.value) and "bad.py" not in plugins.sources()


@given(st.text())
def test_any_name_gives_its_entry_or_one_line(name):
    registry = plugins.Registry("shape", {"circle": 1, "square": 2})
    with pytest.raises(ModelError, match=r"^There is no shape .*\. (Did you mean|Choose from circle, square)"):
        registry[f"{name}!"]
    registry.add(f"{name}!", 3)
    assert registry[f"{name}!"] == 3 and list(registry) == ["circle", "square", f"{name}!"]
