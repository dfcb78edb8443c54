"""A run's own settings, `resume`, `runs`, `status` and `submit`, and what happens around a real command."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from unittest import mock

import pytest

from t2igan import recipe, settings, training
from t2igan.cli import submission
from t2igan.cli.app import app
from t2igan.cluster.errors import RunError, Stopped
from t2igan.cluster.monitor import telemetry
from t2igan.cluster.run import lease
from t2igan.cluster.run.directory import Run
from t2igan.shards import storage
from t2igan.shards.cache import DownloadCache
from tests import support
from tests.support import gan_progress, t2igan, wait_until


@pytest.fixture
def copied(trained, tmp_path):
    return Run(shutil.copytree(trained.root, tmp_path / "runs/one"))


def admit(launch):
    """Returns what the user is told."""
    said = []
    with launch.admitted(said.append):
        return "\n".join(said)


@contextlib.contextmanager
def small_disk(folder, options):
    folder.mkdir()
    mounted = (
        os.geteuid() == 0 and not subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder]).returncode
    )
    support.require(mounted, "needs root, to mount a small disk")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_file_tells_a_run_only_what_has_changed_in_it(shape_shards, tmp_path):
    def after(text, *sets):
        (file := tmp_path / "mine.toml").write_text(f'extends = "demo"\n[checkpoint]\n{text}')
        admit(launch := training.plan(str(file), shape_shards, tmp_path / "run", sets))
        return launch.run.config().checkpoint.keep, launch.run.config().checkpoint.keep_every

    assert after("keep = 5\nkeep_every = 70") == (5, 70)
    assert after("keep = 5\nkeep_every = 70", "checkpoint.keep=20") == (20, 70)
    assert after("keep = 5\nkeep_every = 80") == (20, 80)
    assert after("keep = 6") == (6, 80)


def test_a_run_without_a_recipe_keeps_its_settings_too_and_says_so(copied, shape_shards):
    before = copied.config()
    assert "model.generator_width=4" in admit(training.plan("demo", shape_shards, copied.root))
    assert copied.config() == before
    assert "train.steps was 6, now 9" in admit(training.plan_resume(copied.root, ["train.steps=9"]))


def test_a_run_outlives_a_preset_that_has_become_another_model(copied, shape_shards, tmp_path, monkeypatch):
    before = copied.config()
    admit(training.plan("demo", shape_shards, copied.root))
    monkeypatch.setattr(settings, "PRESETS", tmp_path)
    (tmp_path / "demo.toml").write_text('[model]\nname = "ppan"\n')
    assert training.plan("demo", shape_shards, copied.root).config == before


def test_the_command_of_a_released_fast_run_goes_on_with_it(copied, shape_shards):
    copied.write_config(before := settings.load_config("demo", ["model.feature_discriminators=true"]))
    assert training.plan("fast-small", shape_shards, copied.root).config.by_key() == before.by_key()


def test_another_preset_is_refused_and_not_ignored(trained, shape_shards, tmp_path):
    admit(launch := training.plan("demo", shape_shards, tmp_path / "run"))
    shutil.copytree(trained.snapshots.root, launch.run.snapshots.root)
    with pytest.raises(RunError, match="was started differently"):
        admit(training.plan("msgan-small", shape_shards, launch.run.root, ["model.resolution=32", "model.stages=2"]))


def test_resume_needs_a_run(cli, tmp_path):
    assert cli("resume", tmp_path).refused("is not a run directory")


@pytest.mark.parametrize(
    ("state", "age", "shown", "code"),
    [
        ("finished", 99, "finished", 0),
        ("stopped", 99, "stopped", 0),
        ("running", 0, "running", 0),
        ("running", 99, "dead", 3),
        ("failed", 0, "failed", 3),
    ],
)
def test_status_exits_with_3_for_a_run_in_trouble(copied, cli, state, age, shown, code):
    lease.State(copied, mock.Mock(is_set=lambda: False)).save()
    before = copied.read("state")
    copied.write("state", before | {"status": state, "time": before["time"] - age})
    outcome = cli("status", copied.root, "--json")
    assert (json.loads(outcome.out)["status"], outcome.code) == (shown, code)


def test_a_killed_run_is_dead_at_once_on_its_own_machine(copied):
    with subprocess.Popen(["true"]) as gone:
        pass
    state = copied.read("state") | {"status": "running", "time": time.time(), "pid": gone.pid}
    assert not lease.is_alive(state) and lease.is_alive(state | {"pids_of": "another machine"})


def test_runs_lists_each_run_and_names_one_that_it_cannot_read(copied, cli, tmp_path):
    scored = Run(shutil.copytree(copied.root, tmp_path / "runs/sweep/lr[1]"))
    scored.scores.replace(
        {"step": step, "fid": fid, "is": 1, "is_std": 0, "extractor": "torchvision", "samples": 4}
        for step, fid in [(3, 41.5), (6, 50)]
    )
    for config in shutil.copytree(copied.root, tmp_path / "runs/broken").rglob("config.toml"):
        config.write_text("[")
    (tmp_path / "runs/notes").mkdir()
    rows = [" ".join(line.split()) for line in cli("runs", tmp_path / "runs").out.splitlines()]
    assert rows[1:3] == [
        "one finished gan step 6/6 -",
        "sweep/lr[1] finished gan step 6/6 FID 41.50 at step 3 (torchvision, 4 samples)",
    ]
    assert len(rows) == 4 and rows[3].startswith("broken unreadable") and "config.toml is damaged" in rows[3]
    assert cli("runs", tmp_path / "runs/notes").out == "No runs.\n"
    assert cli("runs", tmp_path / "nothing").refused("is not a folder")


@pytest.mark.parametrize(
    "name",
    [
        "run.json",
        "config.toml",
        "best.json",
        "scores.jsonl",
        "metrics.jsonl",
        "snapshots/step-00000006/tensors.safetensors",
    ],
)
def test_a_damaged_file_is_named_and_the_run_goes_on(copied, trained, cli, name):
    (copied.root / name).write_bytes(b"\0damaged\n")
    assert cli("status", copied.root).code == 0
    assert name.removesuffix("/tensors.safetensors") in admit(training.plan_resume(copied.root))
    assert (copied.config(), copied.identity()["id"], copied.damaged_files()) == (
        trained.config(),
        trained.identity()["id"],
        [],
    )


def test_a_job_gets_the_preset_that_was_named_and_the_files_that_it_cannot_see(tmp_path, monkeypatch):
    (file := tmp_path / "mine.toml").write_text('extends = "msgan-coco"\n[train]\nseed = 5\n')
    command, expected = ["train", str(file), "--data=a", "--out=b"], settings.load_config(str(file))
    arguments, environment = submission.for_the_cluster(app, command)
    file.unlink()
    monkeypatch.setenv(recipe.SUBMITTED, environment[recipe.SUBMITTED])
    read = recipe.Recipe.read(str(file), [])
    assert (arguments, read.preset, read.config()) == (command, "msgan-coco", expected)


def test_a_mistake_in_a_job_is_found_before_it_is_sent():
    with pytest.raises(RunError, match=r"no setting train\.step"):
        submission.for_the_cluster(app, ["train", "demo", "--data=a", "--out=b", "--set=train.step=2"])


def test_only_a_failure_leaves_a_target_for_prometheus_to_find_down(tmp_path, monkeypatch):
    monkeypatch.setenv("T2IGAN_TARGETS", str(tmp_path))
    for ending, left in (Stopped, 0), (KeyboardInterrupt, 0), (RunError, 1):
        with pytest.raises(ending), telemetry.serving(tmp_path / "run", list):
            raise ending
        assert len(list(tmp_path.glob("*.json"))) == left


def test_a_reader_without_a_limit_keeps_to_that_of_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "cache_folder", lambda name: storage.locate(tmp_path / name))
    assert DownloadCache(50 * 2**30).limit_bytes == DownloadCache(None).limit_bytes == 50 * 2**30


def test_a_full_temporary_folder_is_named(copied, cli, tmp_path, monkeypatch):
    with small_disk(tmp_path / "scratch", "size=1m") as scratch:
        monkeypatch.setenv("RAY_TMPDIR", str(scratch))
        outcome = cli("resume", copied.root, "--set=train.steps=7")
    assert outcome.code == 1 and f"The temporary folder {scratch} is full" in outcome.err.splitlines()[-1]


@pytest.mark.slow
def test_a_read_only_home_a_closed_pipe_a_new_name_and_a_lost_terminal(trained, shape_shards, tmp_path):
    run, sets = Run(tmp_path / "run"), ("train.steps=100000", "checkpoint.every=0", f"encoder.path={trained.root}")
    arguments, piped = (
        support.train_arguments(shape_shards, run.root, *sets),
        ["bash", "-c", 'exec "$@" > >(head -1) 2>&1', "-"],
    )
    with small_disk(tmp_path / "home", "ro") as home:
        environment = {name: value for name, value in os.environ.items() if name != "XDG_CACHE_HOME"}
        environment |= {"HOME": str(home), "TMPDIR": str(tmp_path)}
        with t2igan(tmp_path, *arguments, before=piped, env=environment) as process:
            first = wait_until(lambda: gan_progress(run), 300, process)
            run = Run(run.root.rename(tmp_path / "renamed"))
            wait_until(lambda: gan_progress(run) > first + 10, process=process)
            os.killpg(process.pid, signal.SIGHUP)
            assert process.wait(120) == 130, run.log.read_text()
    step = run.read("progress")["step"]
    assert (run.read("state")["status"], run.read("state")["restarts"]) == ("stopped", 0)
    assert run.checkpoints["gan"].steps() == run.snapshots.steps() == [step] and not (tmp_path / "run").exists()
    with t2igan(tmp_path, "resume", "renamed", f"--set=train.steps={step + 2}") as process:
        process.succeeds()
    assert support.logged_steps(run) == [*range(1, step + 3)]
