"""The real DeepSpeed engines against plain PyTorch."""

import functools

import pytest
import torch
from torch.overrides import TorchFunctionMode

from t2igan.cluster.run.config.train import TrainConfig
from t2igan.cluster.trainer import compiler, precision
from t2igan.cluster.trainer.meter import Meter
from t2igan.gan.models.ppan.config import PpanConfig
from t2igan.gan.task import Progress
from tests import support
from tests.cluster import plain

STAGES = pytest.mark.parametrize("stage", range(3))


@pytest.fixture
def stepper(ranks):
    from t2igan.cluster.trainer.stepper import Stepper

    return lambda task, passes=1, **settings: Stepper(
        task, TrainConfig(**{"precision": "fp32"} | settings), ranks, passes
    )


@STAGES
@pytest.mark.parametrize("passes", [1, 2])
def test_the_weights_equal_those_of_a_plain_loop(stepper, stage, passes):
    expected = plain.train(plain.gan_task(), 4, passes=passes)
    assert (expected - plain.weights(plain.gan_task())).abs().mean() > 100 * plain.MEAN_TOLERANCE
    plain.assert_same(plain.step_through(stepper(plain.gan_task(), passes, zero_stage=stage), range(1, 5)), expected)


def test_damsm_clips_the_text_encoder_alone(stepper):
    got = plain.step_through(stepper(plain.damsm_task(), zero_stage=2), range(1, 5))
    plain.assert_same(got, plain.train(plain.damsm_task(), 4))


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    with support.Started(
        [*support.torchrun(2), "-m", "tests.cluster.two_ranks", folder], folder / "log", cwd=support.REPOSITORY
    ) as process:
        process.succeeds()
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@STAGES
def test_two_ranks_stay_identical_and_equal_the_plain_loop(two_ranks, stage):
    assert two_ranks[0][stage].equal(two_ranks[1][stage])
    plain.assert_same(two_ranks[0][stage], two_ranks[0]["plain"])


@STAGES
def test_state_moves_between_zero_stages_and_worker_counts(two_ranks, stepper, stage):
    plain.assert_same(two_ranks[1][f"moved {stage}"], two_ranks[1][f"next {stage}"])
    alone = stepper(plain.gan_task(), zero_stage=stage)
    alone.load(two_ranks[0][f"state {stage}"])
    assert support.same_bits(alone.state(), two_ranks[0][f"state {stage}"])
    assert alone.state()["generator.adam_step"] == 3


@STAGES
def test_one_ranks_non_finite_loss_is_skipped_on_all(two_ranks, stage):
    for results in two_ranks:
        assert results[f"poisoned {stage}"].equal(results[f"next {stage}"])
        assert results[f"skipped {stage}"] == [1, 1]


@pytest.mark.parametrize(("name", "groups"), [("even", 2), ("uneven", 3)])
def test_two_ranks_that_replay_their_groups_equal_one_that_takes_them_all(two_ranks, stepper, name, groups):
    alone = stepper(plain.Toy(), groups)
    alone.step(Progress(2), [plain.batch(1, group) for group in range(groups)])
    state, recordings = two_ranks[0][name]
    moments = [key for key in state if ("exp_avg." in key and "bias" not in key) or "buffers" in key]
    assert recordings == 1 and len(moments) == 6
    torch.testing.assert_close(*({key: both[key] for key in moments} for both in (state, alone.state())))


def test_gradients_leave_during_backward_and_16_bits_halve_them(two_ranks):
    (half_bytes, half), (full_bytes, full) = two_ranks[0]["16 bits"], two_ranks[0]["32 bits"]
    assert 2 * half_bytes == full_bytes == sum(gradient.nbytes for gradient in full.values())
    torch.testing.assert_close(half, full, rtol=0.02, atol=0.01)


def test_damsm_has_the_same_gradient_on_two_ranks_as_on_one(two_ranks, ranks):
    task = plain.damsm_task()
    next(task.updates(plain.batch(1, 0))).loss.backward()
    expected = {name: parameter.grad for name, parameter in task.networks["encoders"].module.named_parameters()}
    torch.testing.assert_close(two_ranks[0]["damsm"], expected, atol=1e-3, rtol=1e-3)


@STAGES
def test_a_skipped_step_leaves_no_trace(stepper, stage):
    clean, disturbed = (stepper(plain.gan_task(), zero_stage=stage) for _ in range(2))
    with plain.poisoned(disturbed.task):
        plain.step_through(disturbed, [7, 8])
    assert [int(disturbed.engines["generator"].counters[name]) for name in ("skipped", "streak")] == [2, 2]
    assert plain.step_through(disturbed, [1, 2]).equal(plain.step_through(clean, [1, 2]))
    assert [int(disturbed.engines["generator"].counters[name]) for name in ("skipped", "streak")] == [2, 0]
    assert support.same_bits(
        dict(disturbed.task.generator.named_buffers()), dict(plain.gan_task().generator.named_buffers())
    )


def ppan_task():
    return PpanConfig(resolution=32, stages=2, generator_width=2, discriminator_width=2).build_task(
        plain.damsm_task().encoders(), 3
    )


@pytest.mark.parametrize("make", [plain.gan_task, ppan_task, plain.damsm_task])
@pytest.mark.parametrize(
    ("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16), ("fp32", torch.float32)]
)
def test_the_precision_is_really_in_effect(stepper, make, name, dtype):
    running, seen = stepper(make(), precision=name), set()

    def note(module, _, output):
        if isinstance(module, torch.nn.Conv2d):
            seen.add((output.dtype, output.is_contiguous(memory_format=torch.channels_last)))

    with torch.nn.modules.module.register_module_forward_hook(note):
        logged = running.step(Progress(1), [plain.batch(1, 0)])
    assert seen == {(dtype, True)}
    assert {term.dtype for terms in logged for key, term in terms.items() if "output" not in key} == {torch.float32}
    assert plain.weights(running.task).dtype == torch.float32
    assert all(engine.optimizer.defaults["fused"] for engine in running.engines.values())


@pytest.mark.parametrize(("hardware", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_auto_is_bf16_where_the_hardware_has_it(monkeypatch, hardware, dtype):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: hardware)
    monkeypatch.setattr(torch.cpu, "_is_amx_tile_supported", lambda: False)
    assert precision.compute_type(TrainConfig().precision, torch.device("cpu")) == dtype


def test_the_generators_update_sees_the_discriminators_new_weights_under_autocast(stepper):
    def generator_loss(rate):
        running = stepper(plain.gan_task(), precision="bf16")
        object.__setattr__(running.task.networks["discriminators"], "rate", lambda _: rate)
        for name, parameter in running.task.discriminators.named_parameters():
            parameter.register_hook(lambda gradient, name=name: gradient * ("trunk.0" in name))  # Only a cached weight.
        return running.step(Progress(1), [plain.batch(1, 0)])[1]["generator_loss"]

    assert generator_loss(0.1) != generator_loss(0.0)


@STAGES
def test_fp16_scales_the_loss_and_not_the_update(stepper, stage):
    half, full = (stepper(plain.gan_task(), precision=name, zero_stage=stage) for name in ("fp16", "fp32"))
    half.engines["discriminators"].counters["loss_scale"].fill_(64)
    half.engines["generator"].counters["loss_scale"].fill_(2.0**30)
    for running in half, full:
        plain.step_through(running, [1])
    moments = [
        torch.cat([v.flatten() for k, v in r.state().items() if "discriminators.exp_avg." in k]) for r in (half, full)
    ]
    assert (moments[0] - moments[1]).norm() < 0.1 * moments[1].norm()
    assert [int(half.engines["generator"].counters[name]) for name in ("skipped", "loss_scale")] == [1, 2**29]


@pytest.mark.parametrize("make", [plain.gan_task, ppan_task, plain.damsm_task])
def test_an_ordinary_step_reads_nothing_back_from_the_device(stepper, ranks, make):
    class Reads(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            name = getattr(function, "__name__", "")
            masks = name == "__getitem__" and isinstance(args[1], torch.Tensor) and args[1].dtype == torch.bool
            assert not masks and name not in {
                "item",
                "tolist",
                "numpy",
                "cpu",
                "nonzero",
                "__bool__",
                "__float__",
                "__int__",
            }
            return function(*args, **(kwargs or {}))

    running, meter, batch = stepper(make(), precision="bf16"), Meter(ranks), plain.batch(1, 0)
    with Reads():
        meter.add(running.step(Progress(1), [batch]), 0)
    with pytest.raises(AssertionError), Reads():
        meter.line(4, 0)


@pytest.mark.slow
def test_compiled_training_equals_eager_and_compiles_once(stepper, monkeypatch):
    """Without making C++ of it, which takes minutes. test_cuda.py and test_fast_paths.py run the whole compiler."""
    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend="aot_eager"))
    compiler.compile_task(task := plain.gan_task())
    plain.step_through(running := stepper(task), [1])
    with torch.compiler.set_stance("fail_on_recompile"):
        got = plain.step_through(running, [2, 3])
    plain.assert_same(got, plain.train(plain.gan_task(), 3))


def test_auto_compiles_long_runs_if_it_can(monkeypatch):
    support.program("g++")
    gpu, long = torch.device("cuda"), 310_000 * 20 * 256**2
    assert compiler.is_wanted("auto", gpu, long) and compiler.is_wanted(True, gpu, 1)
    assert not compiler.is_wanted("auto", gpu, 100 * 20 * 256**2) and not compiler.is_wanted(False, gpu, long)
    assert not compiler.is_wanted("auto", torch.device("cpu"), long)
    monkeypatch.setenv("CXX", "no-such-compiler")
    assert not compiler.is_wanted("auto", gpu, long)
