"""The logic around CUDA graphs, on a CPU. test_cuda.py runs real ones."""

import pytest
import torch

from t2igan.cluster.run.config.train import TrainConfig
from t2igan.gan.task import Progress
from tests.cluster import plain, tapes


@pytest.fixture
def pair(ranks):
    """Two steppers of equal tasks, one that replays and one that does not, and what the first said."""
    from t2igan.cluster.trainer.stepper import Stepper

    def make(passes=1, **options):
        replayed, eager = (Stepper(plain.Toy(**options), TrainConfig(precision="fp32"), ranks, passes) for _ in "12")
        tapes.give_graphs(replayed, (said := []).append)
        return replayed, eager, said

    with tapes.as_cuda_graphs():
        yield make


@pytest.mark.parametrize("passes", [1, 2])
def test_replays_train_as_eager_steps_do_with_several_plans_and_lengths(pair, passes):
    replayed, eager, said = pair(passes)
    for step, words in enumerate([5, 3, 5, 5, 5]):
        batch = plain.batch(step, 0)
        groups = batch._replace(text=batch.text[:, :words]).split(passes)
        torch.testing.assert_close(replayed.step(Progress(step), groups), eager.step(Progress(step), groups))
    assert replayed.state().keys() >= {"critic.buffers.0.running_mean"}
    torch.testing.assert_close(replayed.state(), eager.state())
    assert len(replayed.graphs.recordings) == 3 and said == ["CUDA graphs are on: a replay matched the eager step."]


def test_a_task_that_reads_a_value_back_trains_eagerly(pair):
    replayed, eager, said = pair(change=lambda loss, _: loss / loss.item())
    assert plain.step_through(replayed, [1, 2]).equal(plain.step_through(eager, [1, 2]))
    assert len(said) == 1 and said[0].startswith("CUDA graphs are off") and not replayed.graphs.recordings


def test_a_number_frozen_into_a_recording_is_found_by_a_later_trial(pair):
    replayed, _, said = pair(change=lambda loss, progress: progress.step * loss)
    plain.step_through(replayed, range(1, 19, 2))
    assert len(said) == 2 and said[1].endswith("a replay differed from the eager step.")
