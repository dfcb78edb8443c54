"""Read back with TensorBoard's own code."""

import math
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from t2igan.cluster.monitor.events import Mirror
from t2igan.cluster.monitor.status import read_status
from t2igan.cluster.run.directory import Run


def stored(folder, tag):
    """What the files hold, for a reader that drops nothing."""
    events = (event for file in sorted(folder.glob("*")) for event in LegacyEventFileLoader(str(file)).Load())
    return [(event.step, value.simple_value) for event in events for value in event.summary.value if value.tag == tag]


def line(step, loss, phase="gan"):
    return {"phase": phase, "step": step, "generator_loss": loss, "ranks": {"memory_bytes": [3, 8, 5]}}


def score(step, fid):
    return {"step": step, "fid": fid, "is": 2.0, "samples": 4, "extractor": "torchvision"}


def test_a_run_shows_its_losses_scores_and_grids(trained, tmp_path):
    run = Run(shutil.copytree(trained.root.path, tmp_path / "run"))
    run.scores.replace([score(3, 50.0), score(6, None) | {"failed": "no memory"}])
    Mirror(run).catch_up()
    for phase, term in ("gan", "generator_loss"), ("encoder", "word"):
        shown = EventAccumulator(str(run.events / phase)).Reload().Scalars(f"loss/{term}")
        logged = [(line["step"], pytest.approx(line[term])) for line in run.metrics if line["phase"] == phase]
        assert [(point.step, point.value) for point in shown] == logged != []
    gan = EventAccumulator(str(run.events / "gan")).Reload()
    assert [(point.step, point.value) for point in gan.Scalars("score/fid")] == [(3, 50.0)]
    grids = {step: file.read_bytes() for step, file in run.sample_grids().items()}
    assert {image.step: image.encoded_image_string for image in gan.Images("samples")} == grids != {}


@given(st.lists(st.tuples(st.sampled_from(["log", "log", "kill", "score", "look", "restart"]), st.integers(0, 4))))
def test_each_step_stands_once_whatever_happened(tmp_path_factory, happenings):
    run = Run(folder := tmp_path_factory.mktemp("events"))
    mirror, losses, scores = Mirror(run), [], {}
    for time, (what, number) in enumerate([*happenings, ("look", 0)]):
        if what == "log":
            losses.append((len(losses) + 1, time))
            run.metrics.append(line(*losses[-1]))
        elif what == "kill":
            run.metrics.cut_back("gan", number)
            del losses[number:]
        elif what == "score":
            scores[number] = time
            run.scores.replace(score(*pair) for pair in scores.items())
        elif what == "restart":
            mirror = Mirror(run)
        else:
            mirror.catch_up()
            assert stored(folder / "tensorboard/gan", "loss/generator_loss") == losses
            assert sorted(stored(folder / "tensorboard/gan", "score/fid")) == sorted(scores.items())


def test_an_open_tensorboard_forgets_the_steps_that_were_taken_again(tmp_path):
    mirror = Mirror(run := Run(tmp_path))
    run.metrics.replace(line(step, 1.0) for step in (1, 2, 3))
    mirror.catch_up()
    board = EventAccumulator(str(run.events / "gan")).Reload()
    run.metrics.replace([line(1, 1.0), line(2, None)])
    mirror.catch_up()
    first, second = board.Reload().Scalars("loss/generator_loss")
    assert (first.step, first.value, second.step) == (1, 1.0, 2) and math.isnan(second.value)
    assert board.Scalars("system/memory_bytes")[0].value == 8


@pytest.mark.slow
def test_events_in_an_object_store_are_readable_while_the_run_goes_on(s3, tmp_path):
    mirror = Mirror(run := Run(f"{s3}/events"))
    for step in 1, 2:
        run.metrics.append(line(step, 0.5))
        mirror.catch_up()
    for file in (run.events / "gan").iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    assert stored(tmp_path, "loss/generator_loss") == [(1, 0.5), (2, 0.5)]


def test_the_terminal_shows_each_networks_loss(trained):
    last = trained.metrics.last()
    losses = f"loss D {last['discriminators_loss']:.3g} G {last['generator_loss']:.3g}"
    assert losses in read_status(trained).summary()
