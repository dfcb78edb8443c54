"""The example model and the guide's plug-ins, as a user would run them."""

import ast
import contextlib
import json
import re
import shutil
from unittest import mock

import pytest
import torch
from PIL import Image

from t2igan import extend
from t2igan.cluster.run.directory import Run
from t2igan.gan import plugins
from t2igan.gan.registry import MODELS
from t2igan.gan.scores.registry import MEASURES
from t2igan.gan.snapshot import Snapshot
from t2igan.gan.text.kinds import TEXT_ENCODERS
from tests import support

MODEL, SETTINGS = (support.REPOSITORY / f"examples/own_model.{suffix}" for suffix in ("py", "toml"))
GUIDE = "\n".join(re.findall(r"```python\n(.*?)```", (support.REPOSITORY / "docs/extending.md").read_text(), re.DOTALL))
SMALL = [
    *("model.width=8", "model.r1_every=2", "encoder.kind=hashed", "train.batch_size=8", "train.group_size=4"),
    *("train.steps=6", "train.log_every=1", "train.precision=fp32", "checkpoint.every=3", "eval.every=0"),
]

# With the habits of tutorials: `view`, layers declared in any order, and torch's older spectral normalisation.
NEWCOMER = """
import torch
from torch import nn
from t2igan import extend

class G(extend.Generator):
    noise_size = 4
    def __init__(self, text_size):
        super().__init__()
        self.last, self.norm = nn.Conv2d(4, 3, 3, padding=1), nn.BatchNorm2d(4)
        self.up, self.code = nn.ConvTranspose2d(4, 4, 8, 8), nn.Linear(text_size + 4, 64)
    def forward(self, text, noise):
        x = self.norm(self.up(self.code(torch.cat([text.sentence, noise], 1)).view(-1, 4, 4, 4)))
        return extend.Generated([self.last(x.view(len(x), -1).relu().view_as(x)).tanh()])

class D(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.out = nn.utils.spectral_norm(nn.Conv2d(3, 4, 8, 8)), nn.Linear(64, 1)
    def forward(self, x):
        return self.out(self.conv(x).view(len(x), -1)).mean()

class Task(extend.GanTask):
    def discriminator_loss(self, batch, text, fakes):
        return self.discriminators[0](fakes[0]) - self.discriminators[0](extend.to_unit_range(batch.pixels)), {}
    def generator_loss(self, batch, text, generated):
        return -self.discriminators[0](generated.images[0]), {}

@extend.register_model
class Config(extend.GanConfig):
    name: str = "newcomer"
    resolution: int = 32
    def build_generator(self, text):
        return G(text.size)
    def build_task(self, encoders, classes):
        return Task(self, encoders, G(encoders.text.size), nn.ModuleList([D()]))
"""


@pytest.fixture
def guide(tmp_path):
    """The guide's code as a plug-in. This process forgets all plug-ins afterwards."""
    (tmp_path / "guide.py").write_text(GUIDE)
    tables = [
        table for registry in (MODELS, TEXT_ENCODERS, MEASURES) for table in (registry._entries, registry._plugins)
    ]
    with contextlib.ExitStack() as stack:
        for table in plugins._sources, *tables:
            stack.enter_context(mock.patch.dict(table))
        yield tmp_path / "guide.py"


def test_the_example_uses_only_public_names():
    nodes = list(ast.walk(ast.parse(MODEL.read_text())))
    imports = [ast.unparse(node) for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)]
    assert [line for line in imports if "t2igan" in line] == ["from t2igan import extend"]
    assert set(re.findall(r"extend\.(\w+)", MODEL.read_text() + GUIDE)) <= set(extend.__all__)


def test_the_example_follows_its_plan_and_resumes_to_the_same_bits(guide, ranks, shape_shards, tmp_path):
    plugins.load([MODEL, guide])

    def train(name, *assignments):
        return support.train_here(ranks, tmp_path / name, shape_shards, *assignments, preset=str(SETTINGS), base=SMALL)

    train("parts", "train.steps=3")
    whole, state = train("whole"), support.final_state(train("parts"))
    assert support.same_bits(support.final_state(whole), state) and any(name.endswith("._u") for name in state)
    assert (state["discriminators.adam_step"], state["generator.adam_step"]) == (12, 6)
    assert [line["step"] for line in whole.metrics.read() if "d_r1" in json.dumps(line)] == [2, 4, 6]


def test_a_newcomers_model_trains_and_its_snapshot_draws_what_it_draws(guide, ranks, shape_shards, tmp_path):
    (tmp_path / "gan.py").write_text(NEWCOMER)
    plugins.load([tmp_path / "gan.py", guide])
    run = support.train_here(ranks, tmp_path / "run", shape_shards, preset="newcomer", base=SMALL[2:])
    snapshot = Snapshot.load(run.best_snapshot())
    plain = snapshot.config.build_generator(snapshot.encoders.text).eval()
    plain.load_state_dict(snapshot.generator.state_dict())
    inputs = snapshot.encode(["a red circle", "a blue square"]), torch.randn(2, 4)
    with torch.inference_mode():
        assert snapshot.generator(*inputs).images[0].equal(plain(*inputs).images[0])


@pytest.mark.slow
def test_the_example_on_two_workers_resumes_is_scored_and_generates(shape_shards, tmp_path):
    def command(*arguments):
        with support.t2igan(tmp_path, *arguments) as process:
            return process.succeeds()

    (tmp_path / "guide.py").write_text(GUIDE)
    shutil.copy(MODEL, tmp_path / "gan.py")
    files = ["--plugin=gan.py", "--plugin=guide.py"]
    train = ["train", SETTINGS, *files, "--data", shape_shards, *support.sets(*SMALL, "train.workers=2")]
    command(*train, "--out=whole", *support.sets("eval.every=6", "eval.samples=4", "eval.measures=[brightness]"))
    command(*train, "--out=parts", "--set=train.steps=3")
    command("resume", "parts", "--set=train.steps=6")
    whole, parts = Run(tmp_path / "whole"), Run(tmp_path / "parts")
    assert support.same_bits(support.final_state(whole), support.final_state(parts))
    assert whole.best_score()["fid"] > 0 and 0 < abs(whole.best_score()["brightness"]) < 255

    with support.t2igan(tmp_path, "generate", "whole", "a red circle", "--out=images") as process:
        assert process.wait() == 1 and "needs the plug-in gan.py and guide.py" in process.output()
    command("generate", "whole", "a red circle", *files, "--out=images")
    assert {Image.open(file).size for file in (tmp_path / "images").glob("*.png")} == {(32, 32)}
