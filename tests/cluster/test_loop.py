"""The loop, checkpoints and the rules of a run directory, in this process."""

import json
import math
import os
import shutil
import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from t2igan.cluster.errors import RunError
from t2igan.cluster.monitor.status import read_status
from t2igan.cluster.run import lease
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.journal import Journal
from t2igan.gan.errors import ModelError
from t2igan.gan.files import bundle
from t2igan.gan.models.msgan.task import MsganTask
from t2igan.gan.snapshot import Snapshot
from t2igan.shards.prepare import prepare
from t2igan.shards.storage import locate
from tests import support
from tests.support import final_state, logged_steps, same_bits


@pytest.fixture
def copied(trained, tmp_path):
    return Run(shutil.copytree(trained.root, tmp_path / "run"))


@pytest.fixture
def train(ranks, shape_shards, tmp_path):
    return lambda *sets, out=tmp_path / "run", **options: support.train_here(ranks, out, shape_shards, *sets, **options)


def test_a_run_directory(trained):
    assert (logged_steps(trained, "encoder"), logged_steps(trained)) == ([1, 2, 3, 4], [1, 2, 3, 4, 5, 6])
    terms = "images_per_second", "d_conditional", "g_damsm_word", "g_kl", "real_output", "generator_gradient_norm"
    assert all(math.isfinite(trained.metrics.last()[term]) for term in terms)
    assert trained.snapshots.steps() == trained.checkpoints["gan"].steps() == list(trained.sample_grids()) == [3, 6]
    assert Image.open(trained.sample_grid(6)).width > 128
    assert {file.suffix for file in trained.snapshots[6].iterdir()} == {".json", ".safetensors"}


@pytest.mark.parametrize("lost", [["gan"], ["gan", "encoder"]])
def test_a_resume_is_bit_identical_and_logs_each_step_once(trained, copied, train, lost):
    for phase in lost:
        copied.checkpoints[phase].remove(copied.checkpoints[phase].latest())
    if "encoder" in lost:
        shutil.rmtree(copied.checkpoints["gan"].root)
    shutil.rmtree(copied.snapshots.root)
    with copied.metrics.path.open("a") as metrics:
        metrics.write('{"phase": "gan", "st')
    train()
    assert same_bits(final_state(copied), final_state(trained))
    assert support.files_of(copied.snapshots[6]) == support.files_of(trained.snapshots[6])
    assert (logged_steps(copied, "encoder"), logged_steps(copied)) == ([1, 2, 3, 4], [1, 2, 3, 4, 5, 6])


@pytest.mark.parametrize("stage", [1, 2])
def test_more_steps_equal_one_longer_run_under_zero(trained, train, tmp_path, stage):
    common = f"train.zero_stage={stage}", f"encoder.path={trained.root}"
    train(*common, "train.steps=2")
    assert same_bits(final_state(train(*common)), final_state(train(*common, out=tmp_path / "whole")))


@pytest.mark.parametrize("damage", ["cut", "flip", "json", "no json"])
def test_a_damaged_checkpoint_falls_back_with_a_warning(trained, copied, train, capsys, damage):
    tensors, index = (copied.checkpoints["gan"][6] / name for name in (bundle.TENSORS, "checkpoint.json"))
    whole = tensors.read_bytes()
    {
        "cut": lambda: tensors.write_bytes(whole[:100]),
        "flip": lambda: tensors.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1])),
        "json": lambda: index.write_text("{"),
        "no json": index.unlink,
    }[damage]()
    train()
    assert "step-00000006 is not a whole checkpoint" in capsys.readouterr().out
    assert same_bits(final_state(copied), final_state(trained))


def test_with_every_checkpoint_damaged_it_does_not_start_over(copied, train):
    for step in 3, 6:
        (copied.checkpoints["gan"][step] / bundle.TENSORS).write_bytes(b"")
    with pytest.raises(RunError, match="Every checkpoint"):
        train()


@pytest.mark.parametrize("kind", ["checkpoint", "snapshot"])
def test_a_newer_format_is_refused(copied, train, kind):
    index = copied.root / f"{kind}s" / "step-00000006" / f"{kind}.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format_version": 99}))
    with pytest.raises(ModelError, match=f"{kind} format 99, newer"):
        train() if kind == "checkpoint" else Snapshot.load(index.parent)


def test_few_checkpoints_are_kept_beside_the_milestones(copied, train):
    train("train.steps=13", "checkpoint.every=2", "checkpoint.keep=2", "checkpoint.keep_every=7", "eval.every=100")
    assert copied.checkpoints["gan"].steps() == [7, 12, 13]


def test_checkpoints_follow_the_clock_and_a_stop_saves_first(copied, train):
    def two_more():
        return len(copied.checkpoints["gan"].steps()) >= 4

    train(
        "train.steps=100000",
        "checkpoint.every=0",
        "checkpoint.minutes=0.005",
        "checkpoint.keep=99",
        must_leave=two_more,
    )
    assert 6 < copied.checkpoints["gan"].latest() == logged_steps(copied)[-1] == copied.snapshots.latest() < 100000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.generator_width=8", "model.generator_width was 4, now 8"),
        ("train.batch_size=4", "train.batch_size was 8, now 4"),
        ("encoder.kind=clip", "encoder.kind was damsm, now clip"),
        ("train.steps=5", "at step 6, past train.steps=5"),
    ],
)
def test_another_model_is_refused_with_the_difference(trained, copied, train, change, message):
    with pytest.raises(RunError, match=message):
        train(change)
    assert support.files_of(copied.root) == support.files_of(trained.root)


def test_other_data_is_refused_and_moved_data_is_not(ranks, copied, shape_source, shape_shards, tmp_path):
    prepare(shape_source, locate(tmp_path / "other"), 32, seed=1)
    with pytest.raises(RunError, match=r"data \(checksum\) was"):
        support.train_here(ranks, copied.root, tmp_path / "other")
    support.train_here(ranks, copied.root, shutil.copytree(shape_shards, tmp_path / "moved"), "train.steps=7")
    assert copied.data == str(tmp_path / "moved")


def test_a_stopped_run_can_be_ended_where_it_is(copied, train):
    copied.snapshots.remove(6)
    assert not copied.is_trained() and train().is_trained()


def test_status_shows_a_slow_rate_and_no_step_past_the_end(copied):
    copied.write("progress", copied.read("progress") | {"step": 9, "steps_per_second": 0.005})
    assert read_status(copied).summary().startswith("gan step 6/6, 0.04 images/s, ")


@pytest.mark.parametrize("content", ['{"experiment": 1}', "not JSON"])
def test_another_tools_folder_is_left_alone(train, tmp_path, content):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/run.json").write_text(content)
    with pytest.raises(RunError, match="neither empty nor a run"):
        train()
    assert support.files_of(tmp_path / "run") == {"run.json": content.encode()}


def test_a_second_writer_is_refused(copied, train):
    with lease.exclusive(copied), pytest.raises(RunError, match="is being trained by"):
        train()


def test_a_branch_goes_on_from_an_earlier_checkpoint(trained, train, tmp_path):
    origin = trained.checkpoints["gan"][3]
    assert same_bits(final_state(train(origin=origin)), final_state(trained))
    slower = train("model.generator_rate=1e-5", out=tmp_path / "slower", origin=origin)
    assert logged_steps(slower) == [4, 5, 6] and not same_bits(final_state(slower), final_state(trained))
    with pytest.raises(RunError, match=r"model\.similarity_weight was"):
        train("model.similarity_weight=0", out=tmp_path / "other", origin=origin)


def test_a_streak_of_non_finite_steps_stops_the_run_and_spoils_nothing(copied, train, monkeypatch):
    loss = MsganTask.generator_loss
    monkeypatch.setattr(
        MsganTask, "generator_loss", lambda *a: loss(*a[:3], a[3]._replace(extras=[x / 0 for x in a[3].extras]))
    )
    before = final_state(copied)
    with pytest.raises(RunError, match=r"step 10, the last 4 updates of the generator.*g_kl"):
        train("train.steps=99", "train.max_skipped_in_a_row=4")
    after = final_state(copied)
    assert (copied.metrics.last()["skipped_steps"], copied.metrics.last()["g_kl"]) == (4, None)
    assert same_bits(bundle.under("generator.weights", after), bundle.under("generator.weights", before))
    assert all(
        t.isfinite().all() for t in [*after.values(), *bundle.unpack(copied.snapshots[9], "snapshot")[1].values()]
    )
    assert read_status(copied).status == "failed"


def test_the_encoder_with_the_best_retrieval_is_kept(train, monkeypatch):
    from t2igan.gan.models.damsm.task import DamsmTask

    scores = iter([0.2, 0.5, 0.4, 0.1])
    monkeypatch.setattr(DamsmTask, "retrieval", lambda *_: next(scores))
    run = train("encoder.validate_every=1", "train.steps=1")
    assert run.encoders.steps() == [2]
    kept = bundle.under("text", bundle.unpack(run.encoders[2], "encoder")[1])
    assert same_bits(kept, bundle.under("text", bundle.unpack(run.snapshots[1], "snapshot")[1]))


def test_an_encoder_is_reused_without_pretraining(trained, train):
    run = train(f"encoder.path={trained.root}")
    assert not logged_steps(run, "encoder") and same_bits(final_state(run), final_state(trained))


def test_a_full_disk_loses_nothing_that_was_saved(trained, train, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mounted = (
        os.geteuid() == 0 and not subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk]).returncode
    )
    support.require(mounted, "needs root, to mount a small disk")
    try:
        run = Run(shutil.copytree(trained.root, disk / "run"))
        (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - 300_000))
        with pytest.raises(RunError, match="No space left"):
            train("train.steps=12", out=run.root)
        assert support.files_of(run.checkpoints["gan"].root) == support.files_of(trained.checkpoints["gan"].root)
        (disk / "filler").unlink()
        assert logged_steps(train("train.steps=12", out=run.root)) == list(range(1, 13))
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@given(st.lists(st.dictionaries(st.text(), st.text() | st.integers()), max_size=5), st.integers(0, 200))
def test_a_journal_cut_anywhere_gives_its_whole_lines(tmp_path_factory, lines, length):
    journal = Journal(locate(tmp_path_factory.getbasetemp() / "journal.jsonl"))
    journal.replace(lines)
    journal.path.write_bytes(cut := journal.path.read_bytes()[:length])
    whole = lines[: cut.count(b"\n")]
    assert (journal.read(), journal.last()) == (whole, whole[-1] if whole else None)


@pytest.mark.slow
def test_a_run_on_s3(s3, trained, train, cli, tmp_path, monkeypatch):
    run = train("train.steps=2", out=f"{s3}/runs/one")
    train("checkpoint.keep=2", out=run.root)
    assert same_bits(final_state(run), final_state(trained))
    assert (run.checkpoints["gan"].steps(), logged_steps(run)) == ([3, 6], [1, 2, 3, 4, 5, 6])
    assert cli("status", run.root, "--json").json()["status"] == "finished"
    assert cli("generate", run.root, "a red circle", "--out", tmp_path / "images").code == 0

    (run.checkpoints["gan"][6] / bundle.TENSORS).write_bytes(b"damaged")
    assert same_bits(final_state(train(out=run.root)), final_state(trained))

    with lease.running(run), pytest.raises(RunError, match="is being trained by"):
        train(out=run.root)
    run.write("state", run.read("state") | {"status": "running", "time": time.time() - lease.SILENCE_SECONDS + 2})
    assert read_status(train("train.steps=7", out=run.root)).restarts == 1
