"""Scores during training, and the choice of the best snapshot."""

import shutil
import threading

import pytest

from t2igan.cluster.evaluation.collector import Collector
from t2igan.cluster.evaluation.request import conditions
from t2igan.cluster.evaluation.scorekeeper import Backlog, Scorekeeper
from t2igan.cluster.monitor.status import read_status
from t2igan.cluster.run.directory import Run, find_snapshot
from t2igan.scoring import evaluate
from t2igan.settings import load_config
from tests import support


@pytest.fixture
def one_attempt(monkeypatch):
    monkeypatch.setattr("t2igan.cluster.evaluation.scorekeeper.ATTEMPTS", 1)


def keep_scores(run, evaluator, *sets):
    run.write_config(load_config("demo", [*support.TINY, "eval.every=3", *sets]))
    (over := threading.Event()).set()
    Scorekeeper(run, run.dataset(), evaluator, print).follow(over, threading.Event())
    return read_status(run)


@pytest.mark.slow
def test_a_failed_score_is_retried_then_shown_then_made_up_for(trained, extract, tmp_path):
    run, failures = Run(shutil.copytree(trained.root, tmp_path / "run")), []
    whole = (tensors := run.snapshots[6] / "tensors.safetensors").read_bytes()
    tensors.write_bytes(b"damaged")

    def fails_once(chunks):
        failures.append(None)
        return extract(chunks) if len(failures) > 1 else 1 / 0

    status = keep_scores(run, Collector(fails_once))
    assert (status.failed_scores, status.latest_score["step"], status.unscored) == ([6], 3, [])
    assert "damaged" in run.scores.last()["failed"] and "failed scores  6" in status.table()
    tensors.write_bytes(whole)
    assert keep_scores(run, Collector(extract)).failed_scores == []
    assert [score["step"] for score in run.scores.read()] == [3, 6]


def test_the_best_is_chosen_without_the_test_split_and_then_scored_on_it(trained, extract, tmp_path):
    run, asked = Run(shutil.copytree(trained.root, tmp_path / "run")), []

    def watched(chunks):
        asked.extend((chunk.images.split, chunk.images.drawing.snapshot) for chunk in chunks if chunk.images.drawing)
        return extract(chunks)

    best = keep_scores(run, Collector(watched)).best_score
    chosen = find_snapshot(run.root)
    assert asked == [("train", str(run.snapshots[3])), ("train", str(run.snapshots[6])), ("test", str(chosen))]
    assert best["fid"] == min(score["fid"] for score in run.scores.read()) and run.read("best") == best
    assert best["test"] == support.about(evaluate(run.root)) and not Backlog(run, run.dataset())


@pytest.mark.slow
def test_other_conditions_score_the_kept_snapshots_again_before_any_is_pruned(trained, extract, tmp_path, one_attempt):
    run = Run(shutil.copytree(trained.root, tmp_path / "run"))
    keep_scores(run, Collector(extract))
    before = run.scores.read()
    keep_scores(run, Collector(lambda _: 1 / 0), "eval.samples=5", "checkpoint.keep_snapshots=1")
    assert run.snapshots.steps() == [3, 6] and Backlog(run, run.dataset())
    best = keep_scores(run, Collector(extract), "eval.samples=5", "checkpoint.keep_snapshots=1").best_score
    assert [(score["samples"], score["earlier"]) for score in run.scores.read()] == [(5, [old]) for old in before]
    assert best["test"]["samples"] == 5 and run.snapshots.steps() == sorted({best["step"], 6})


def test_the_best_snapshot_is_marked_used_and_never_pruned(trained, tmp_path):
    run = Run(shutil.copytree(trained.root, tmp_path / "run"))
    for step in 9, 12, 15:
        shutil.copytree(run.snapshots[6], run.snapshots[step])
    chosen_on, test = (conditions(run.dataset(), run.config().eval, split, 32) for split in ("train", "test"))
    rows = (3, 60.0), (6, 50.0), (9, 20.0), (12, 30.0), (15, 40.0)
    run.scores.replace(chosen_on | {"step": step, "fid": fid, "is": 1, "test": test} for step, fid in rows)
    status = keep_scores(run, None, "checkpoint.keep_snapshots=1")
    assert status.best_score["step"] == 9 and status.best_snapshot == str(run.snapshots[9])
    assert (run.snapshots.steps(), find_snapshot(run.root)) == ([9, 15], run.snapshots[9])
