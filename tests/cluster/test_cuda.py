"""What only a GPU can show. None of it needs Ray."""

import itertools
import os

import pytest
import torch

from t2igan.cluster.run.config.train import TrainConfig
from t2igan.cluster.trainer import compiler
from t2igan.cluster.trainer.ranks import Ranks
from t2igan.gan.snapshot import Snapshot
from t2igan.gan.task import Progress
from tests import support
from tests.cluster import plain

pytestmark = pytest.mark.gpu


@pytest.fixture
def stepper(ranks):
    from t2igan.cluster.trainer.stepper import Stepper

    support.require(ranks.device.type == "cuda", "needs a GPU, and `-m gpu`")
    assert torch.distributed.get_backend() == "nccl"
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield lambda task, passes=1, **settings: Stepper(
            task, TrainConfig(**{"precision": "fp32", "cuda_graphs": True} | settings), ranks, passes
        )


@pytest.mark.parametrize(("stage", "passes"), [(0, 1), (0, 2), (1, 1), (2, 1)])
def test_the_weights_equal_those_of_a_plain_loop(stepper, stage, passes):
    running = stepper(plain.gan_task("cuda"), passes, zero_stage=stage)
    assert bool(running.graphs) == (stage == 0)
    plain.assert_same(plain.step_through(running, range(1, 5)), plain.train(plain.gan_task("cuda"), 4, passes=passes))


def test_damsm_equals_a_plain_loop(stepper):
    got = plain.step_through(stepper(plain.damsm_task("cuda")), range(1, 5))
    plain.assert_same(got, plain.train(plain.damsm_task("cuda"), 4))


def test_compiled_and_replayed_equals_eager(stepper):
    compiler.compile_task(task := plain.gan_task("cuda"))
    plain.assert_same(plain.step_through(stepper(task), range(1, 4)), plain.train(plain.gan_task("cuda"), 3))


def test_graphs_for_captions_of_several_lengths_do_not_disturb_each_other(stepper):
    replayed, eager = (stepper(plain.gan_task("cuda")) for _ in range(2))
    eager.graphs = None
    for running, (step, words) in itertools.product([replayed, eager], enumerate([5, 3, 5, 4, 3, 5])):
        batch = plain.batch(step, 0, "cuda")
        running.step(Progress(step), [batch._replace(text=batch.text[:, :words])])
    plain.assert_same(plain.weights(replayed.task), plain.weights(eager.task))


@pytest.mark.parametrize("name", ["bf16", "fp16"])
def test_half_precision_has_nearly_the_gradients_of_fp32(stepper, name):
    half, full = (stepper(plain.gan_task("cuda"), precision=precision) for precision in (name, "fp32"))
    for engine in half.engines.values():
        engine.counters["loss_scale"].fill_(64)
    for running in half, full:
        plain.step_through(running, [1])
    moments = [torch.cat([v.flatten() for k, v in r.state().items() if ".exp_avg." in k]) for r in (half, full)]
    assert 0 < (moments[0] - moments[1]).norm() < 0.3 * moments[1].norm()


def test_a_replayed_overflow_is_skipped_until_the_scale_fits(stepper):
    running = stepper(plain.gan_task("cuda"), precision="fp16")
    counters = running.engines["generator"].counters
    counters["loss_scale"].fill_(2.0**30)
    assert plain.step_through(running, range(30)).isfinite().all()
    assert 0 < counters["skipped"] < 30 and counters["loss_scale"] == 2.0 ** (30 - counters["skipped"])


@pytest.mark.parametrize("graphs", ["train.cuda_graphs=false", "train.cuda_graphs=true"])
def test_a_resumed_run_equals_an_unbroken_one(stepper, ranks, shape_shards, tmp_path, graphs):
    whole = support.train_here(ranks, tmp_path / "whole", shape_shards, graphs)
    support.train_here(ranks, tmp_path / "parts", shape_shards, graphs, "train.steps=3", f"encoder.path={whole.root}")
    parts = support.train_here(ranks, tmp_path / "parts", shape_shards, graphs, f"encoder.path={whole.root}")
    assert support.same_bits(support.final_state(parts), support.final_state(whole))

    on_gpu, on_cpu = (Snapshot.load(whole.best_snapshot(), torch.device(name)) for name in ("cuda", "cpu"))
    images = [snapshot.generate(["a red circle"], [0])[32].int() for snapshot in (on_gpu, on_cpu)]
    assert (images[0] - images[1]).abs().max() <= 1


def on_a_shared_gpu(rank, folder):
    """NCCL refuses two ranks on one GPU, so these talk through gloo."""
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", LOCAL_RANK="0")
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    from t2igan.cluster.trainer.stepper import Stepper

    torch.backends.cudnn.allow_tf32 = False
    config = TrainConfig(precision="fp32", cuda_graphs=True)
    running = Stepper(plain.gan_task("cuda"), config, Ranks(rank, 2, torch.device("cuda"), None))
    got = plain.step_through(running, range(1, 4), rank)
    torch.save((got, plain.train(plain.gan_task("cuda"), 3, ranks=[0, 1])), folder / f"{rank}.pt")


def test_two_ranks_average_their_replayed_gradients(stepper, tmp_path):
    torch.multiprocessing.spawn(on_a_shared_gpu, (tmp_path,), nprocs=2)
    (first, expected), (second, _) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert first.equal(second)
    plain.assert_same(first, expected)


@pytest.mark.parametrize("precision", ["bf16", "fp32"])
def test_the_demo_learns_its_captions_in_either_precision(stepper, ranks, shape_shards, tmp_path, precision):
    run = support.train_here(ranks, tmp_path, shape_shards, f"train.precision={precision}", base=["eval.every=0"])
    assert support.share_with_right_colours(run) > 0.9
