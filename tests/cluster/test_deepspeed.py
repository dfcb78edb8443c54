"""What cluster/trainer/deepspeed_engine.py assumes of DeepSpeed. test_engine.py compares whole steps with PyTorch's."""

import re

import pytest
import torch
from torch import distributed

from t2igan.cluster.trainer.deepspeed_engine import DeepSpeedEngine
from tests import support


@pytest.fixture
def engine(ranks):
    def make(stage=0, passes=1, optimizer=torch.optim.SGD):
        layer = torch.nn.Linear(2, 1, bias=False)
        torch.nn.init.zeros_(layer.weight)
        return DeepSpeedEngine(layer, optimizer(layer.parameters(), lr=1), stage, passes, torch.float32), layer.weight

    return make


def test_no_other_file_imports_it():
    files = (file for folder in ("cluster", "gan", "shards") for file in (support.REPOSITORY / folder).rglob("*.py"))
    users = [file.name for file in files if re.search(r"(import|from) deepspeed\b", file.read_text())]
    assert users == ["deepspeed_engine.py"]


def test_it_has_the_switch_for_its_shared_memory_operator_and_builds_none(engine):
    import deepspeed

    engine()
    assert "deepspeed_shm_comm" in deepspeed.git_version_info.installed_ops
    assert deepspeed.comm.comm.cdb.shm_comm_op is None


@pytest.mark.parametrize("stage", range(3))
def test_passes_are_averaged_and_not_clipped_and_only_the_last_steps(engine, stage):
    running, weight = engine(stage, passes=2)
    for gradient, is_last, after in (100, False, 0), (300, True, -200):
        assert running.is_last_pass == is_last
        running.backward(gradient * weight.sum())
        running.end_pass()
        assert weight.tolist() == [[after, after]]
    assert weight.grad is None and not running.is_last_pass


def test_at_stage_0_it_sends_nothing_and_steps_on_gradients_that_it_never_saw(engine, monkeypatch):
    running, weight = engine()
    monkeypatch.setattr(distributed, "all_reduce", lambda *_, **__: pytest.fail("sent"))
    running.backward(weight.sum())
    running.end_pass()
    weight.grad = torch.full_like(weight, 2)  # As after a replay.
    running.end_pass()
    assert weight.tolist() == [[-3, -3]]


@pytest.mark.parametrize("stage", [1, 2])
def test_zero_leaves_out_a_step_whose_gradient_is_not_finite(engine, stage):
    running, weight = engine(stage)
    running.backward(torch.inf * weight.sum())
    running.end_pass()
    assert weight.tolist() == [[0, 0]]


@pytest.mark.parametrize("stage", [1, 2])
def test_zeros_copies_of_the_weights_and_the_state_can_be_set(engine, stage):
    running, weight = engine(stage, optimizer=torch.optim.Adam)
    running.backward(0 * weight.sum())
    running.end_pass()
    weight.data.fill_(5)
    running.scatter_weight(weight)
    running.scatter_state(weight, "exp_avg_sq", torch.tensor([[1.0, 2.0]]))
    running.backward(0 * weight.sum())
    running.end_pass()
    assert weight.tolist() == [[5, 5]]
    torch.testing.assert_close(running.gather_state(weight, "exp_avg_sq"), torch.tensor([[0.999, 1.998]]))
