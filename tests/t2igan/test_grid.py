import shutil
import signal

import pytest

from t2igan import seeds
from t2igan.cluster.errors import RunError
from t2igan.cluster.monitor.overview import runs_in
from t2igan.cluster.run.directory import Run
from t2igan.grids.plan import plan
from t2igan.settings import load_config
from t2igan.shards.storage import locate
from tests import support
from tests.support import TINY, sets, wait_until

SWITCH = "model.modulation=true,false"


def test_a_grid_has_every_combination_and_an_encoder_for_each_kind(shape_shards, tmp_path):
    grid = plan(["demo"], shape_shards, tmp_path, [SWITCH, "encoder.rate=0.01, 0.02"], 3, TINY)
    configs = [cell.launch.config for cell in grid.cells]
    found = [(config.train.seed, config.model.modulation, config.encoder.rate) for config in configs]
    assert found == [(seed, on, rate) for seed in range(3) for on in (True, False) for rate in (0.01, 0.02)]
    assert grid.cells[-1].launch.run.name == "demo,encoder.rate=0.02,modulation=false,seed=2"
    rates = {cell.launch.run: cell.launch.config.encoder.rate for cell in grid.encoders}
    assert len(rates) == 2 and all(rates[cell.needs] == cell.launch.config.encoder.rate for cell in grid.cells)
    assert not any(tmp_path.iterdir())


def test_values_may_be_lists_and_seeds_ones_own(shape_shards, tmp_path):
    grid = plan(["demo"], shape_shards, tmp_path, ["eval.measures=[kid,dinov2],[]", "train.seed=7"], 1, TINY)
    found = [(cell.launch.config.eval.measures, cell.launch.config.train.seed) for cell in grid.cells]
    assert found == [(("kid", "dinov2"), 7), ((), 7)]


@pytest.mark.parametrize(
    ("vary", "count", "words"),
    [
        (["model.modulation"], 1, "key=value,value"),
        (["model.modulaton=true"], 1, "Did you mean model.modulation"),
        (["model.blocks=1,-1"], 1, "blocks=-1"),
        (["model.blocks=1,1"], 1, "Give each value once"),
        (["train.steps=1,2"], 1, "given twice"),
        (["train.seed=1,2"], 3, "--seeds decides"),
        ([SWITCH], 0, "from 1 to"),
        ([f"model.key{number}=1,2" for number in range(60)], 1, "at most 1000"),
    ],
)
def test_a_mistake_anywhere_is_found_before_any_run_starts(vary, count, words, shape_shards, tmp_path):
    with pytest.raises(RunError, match=words):
        plan(["demo"], shape_shards, tmp_path, vary, count, TINY)


@pytest.fixture
def scored(trained, tmp_path):
    def run(name, seed, fid, *assignments, status="finished", samples=4):
        made = Run(shutil.copytree(trained.root.path, tmp_path / "grid" / f"{name}-{seed}"))
        made.write_config(load_config("demo", [*TINY, f"train.seed={seed}", *assignments]))
        made.write("state", made.read("state") | {"status": status})
        score = {"step": 6, "fid": 1.0, "is": 2.0, "extractor": "torchvision", "samples": samples, "split": "train"}
        score["resolution"] = 32
        made.scores.replace([score | {"test": score | {"fid": fid, "split": "test"}}])
        return made

    return run


def test_seeds_are_taken_together_and_only_a_clear_difference_is_marked(scored):
    runs = [scored("a", seed, fid, f"train.log_every={seed + 1}") for seed, fid in enumerate([10, 12, 14])]
    runs += [scored("b", seed, fid, "model.kl_weight=2") for seed, fid in enumerate([14, 15, 16])]
    runs += [scored("c", seed, fid, "model.kl_weight=3") for seed, fid in enumerate([15, 16, 17])]
    runs += [scored("c", 3, 900, "model.kl_weight=3", status="stopped"), scored("d", 0, 99, "model.kl_weight=4")]
    runs += [scored("e", seed, fid, "model.kl_weight=5", samples=8) for seed, fid in enumerate([50, 52])]
    assert [row[:3] for row in seeds.rows(seeds.variants_of(runs))[1:]] == [
        ["model.kl_weight=0.01", "3", "12 ± 2"],
        ["model.kl_weight=2.0", "3", "15 ± 1"],
        ["model.kl_weight=3.0", "3 of 4", "16 ± 1 *"],
        ["model.kl_weight=4.0", "1", "99"],
        ["model.kl_weight=5.0 (scored in another way)", "2", "51 ± 1.4"],
    ]


def test_the_report_takes_a_grids_folder(scored, cli, tmp_path):
    for seed in range(11):
        scored("a", seed, 10 + seed)
    assert cli("report", tmp_path / "grid", "--out", tmp_path / "page.html", "--mosaic", 0).code == 0
    page = (tmp_path / "page.html").read_text()
    assert "<td>15 ± 3.3</td>" in page and page.count('class="timeline"') == 1


@pytest.mark.slow
def test_a_grid_shares_its_encoder_and_resumes_as_a_whole(shape_shards, tmp_path):
    settings = sets(*(each for each in TINY if not each.startswith("train.steps")), "eval.every=1000")
    command = ["grid", "demo", "--data", shape_shards, "--out", "grid", "--seeds", 2, *settings]
    folder = locate(tmp_path / "grid")
    with support.t2igan(tmp_path, *command, "--set", "train.steps=100000") as first:
        wait_until(lambda: folder.exists() and any(map(support.gan_progress, runs_in(folder))), 900, first)
        first.send_signal(signal.SIGTERM)
        assert first.wait(300) == 130, first.output()
    steps = max(run.done().step for run in runs_in(folder)) + 2
    assert steps > 2 and {run.read("state")["status"] for run in runs_in(folder)} == {"stopped"}

    with support.t2igan(tmp_path, *command, "--set", f"train.steps={steps}") as second:
        assert " ± " in second.succeeds(900).partition("seeds")[2]
    runs = list(runs_in(folder))
    assert [support.logged_steps(run) for run in runs] == [list(range(1, steps + 1))] * 2
    assert [support.logged_steps(run, "encoder") for run in runs] == [[], []]
    assert support.files_of(runs[0].encoders.root.path) == support.files_of(runs[1].encoders.root.path) != {}

    before = support.files_of(folder.path)
    with support.t2igan(tmp_path, *command, "--set", f"train.steps={steps}") as third:
        third.succeeds()
    assert support.files_of(folder.path) == before
