"""Real processes, really killed. Each run must end as the undisturbed one does."""

import os
import signal
import time

import pytest

from t2igan.cluster.monitor.status import read_status
from t2igan.cluster.run.directory import Run
from tests import support
from tests.support import gan_progress, t2igan, wait_until

pytestmark = pytest.mark.slow

STEPS = 160
SETS = f"train.steps={STEPS}", "train.workers=2", "train.zero_stage=1", "checkpoint.every=10"


@pytest.fixture(scope="module")
def undisturbed(shape_shards, tmp_path_factory):
    """Under torchrun, with no Ray."""
    folder = tmp_path_factory.mktemp("undisturbed")
    run, environment = Run(folder / "run"), os.environ | {"PYTHONPATH": support.without_ray(folder)}
    arguments = support.train_arguments(shape_shards, run.root, *SETS)
    with t2igan(folder, *arguments, before=[*support.torchrun(2), "--no-python"], env=environment) as process:
        process.succeeds()
    return run


def workers(process):
    return process.named("RayTrainWorker")


def assert_ended_like(run, undisturbed):
    assert support.same_bits(support.final_state(run), support.final_state(undisturbed))
    assert support.logged_steps(run) == support.logged_steps(undisturbed) == list(range(1, STEPS + 1))


def test_a_killed_worker_and_a_hung_one_are_restarted(undisturbed, shape_shards, tmp_path):
    run = Run(tmp_path / "run")
    with t2igan(tmp_path, *support.train_arguments(shape_shards, run.root, *SETS, "train.stall_seconds=15")) as process:
        wait_until(lambda: gan_progress(run) > 10, process=process)
        workers(process)[-1].kill()
        killed = time.time()
        wait_until(lambda: read_status(run).restarts == 1, process=process)
        restarted = time.time()
        wait_until(lambda: gan_progress(run, restarted), process=process)
        print(f"training again {time.time() - killed:.1f} s after the kill")
        workers(process)[-1].suspend()
        process.succeeds()
        assert not process.family()
    assert read_status(run).restarts == 2
    assert_ended_like(run, undisturbed)


def test_a_killed_driver_a_kill_in_mid_checkpoint_and_sigterm(undisturbed, shape_shards, cli, tmp_path):
    run = Run(tmp_path / "run")
    arguments = support.train_arguments(shape_shards, run.root, *SETS, "eval.every=40")
    with t2igan(tmp_path, *arguments) as process:
        wait_until(lambda: gan_progress(run) > 10, process=process)
        assert cli(*arguments).refused("is being trained by")
        process.kill()
        wait_until(process.has_died)

    draft, started = run.checkpoints["gan"].root / ".draft", time.time()
    with t2igan(tmp_path, *arguments) as process:
        wait_until(lambda: gan_progress(run, started), process=process)
        writers = workers(process)
        while not draft.exists() or not all_stopped_during(writers, draft):
            assert process.poll() is None, process.output()
        process.kill_family()
    assert draft.exists()

    started = time.time()
    with t2igan(tmp_path, *arguments) as process:
        wait_until(lambda: gan_progress(run, started), process=process)
        process.terminate()
        assert process.wait(120) == 130
    stopped_at = run.checkpoints["gan"].latest()
    assert stopped_at == support.logged_steps(run)[-1] < STEPS

    with t2igan(tmp_path, *arguments) as process:
        wait_until(lambda: process.named("ServeReplica"), process=process)
        wait_until(run.scores.read, process=process)
        process.named("ServeReplica")[0].kill()
        process.succeeds()
    assert_ended_like(run, undisturbed)
    assert (
        [score["step"] for score in run.good_scores()]
        == [score["step"] for score in run.scores.read()]
        == sorted({stopped_at, 40, 80, 120, 160})
    )


def all_stopped_during(processes, draft):
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    time.sleep(0.05)
    if draft.exists():
        return True
    for process in processes:
        process.resume()
    return False


def test_sigterm_under_torchrun_saves_first(trained, shape_shards, tmp_path):
    run = Run(tmp_path / "run")
    arguments = support.train_arguments(
        shape_shards, run.root, "train.steps=100000", "checkpoint.every=0", f"encoder.path={trained.root}"
    )
    with t2igan(tmp_path, *arguments, before=[*support.torchrun(2), "--no-python"]) as process:
        wait_until(lambda: gan_progress(run), process=process)
        process.terminate()
        process.wait(60)
    assert run.checkpoints["gan"].steps() == [support.logged_steps(run)[-1]]
