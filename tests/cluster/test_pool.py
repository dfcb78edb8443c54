"""Where scoring runs. Ray is real, and counts two GPUs that are not there."""

import os
import threading

import pytest
import torch

from t2igan.cluster.evaluation import guest
from t2igan.cluster.evaluation.chunks import Chunk
from t2igan.cluster.ray.connection import connected
from t2igan.cluster.run.config.evaluation import EvalConfig
from t2igan.cluster.run.directory import Run
from t2igan.gan.scores.judges import Judge
from tests import support

GB = 2**30


@pytest.fixture
def two_gpus(monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 2}')
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    with connected(None):
        yield


@pytest.mark.slow
def test_scoring_shares_a_trainers_gpu_and_takes_all_of_them_when_training_ends(two_gpus, shape_source, tmp_path):
    import ray

    from t2igan.cluster.ray.placement import Placement, Placer, Training, offer_own_gpu
    from t2igan.cluster.ray.pool import scoring_pool

    class Witness(torch.nn.Module):
        def forward(self, *_):
            return {"gpu": torch.tensor([[int(os.environ["CUDA_VISIBLE_DEVICES"] or -1), len(ray.get_gpu_ids())]])}

    @ray.remote(num_gpus=1, num_cpus=0)
    class Trainer:
        def offer(self, run):
            offer_own_gpu(run)
            return int(os.environ["CUDA_VISIBLE_DEVICES"])

    run, config, over = Run(tmp_path), EvalConfig(), threading.Event()
    assert Placer(config, Training(run, 1, over)).best() == Placement(1, 0.5)
    trainers = [Trainer.remote() for _ in range(2)]
    _, offered = (ray.get(trainer.offer.remote(run)) for trainer in trainers)
    support.wait_until(lambda: not ray.available_resources().get("GPU"))
    placer = Placer(config, Training(run, 1, over))  # Another job has the second GPU.
    assert placer.best().trainers_gpu == str(offered)
    for _ in range(2):
        placer.give_up(placer.best())
        assert placer.best() == Placement(1, 0)

    chunk, seen = Chunk((str(shape_source / "00000.png"),), [0], (Judge("witness", Witness),)), []
    with scoring_pool("test", config, Training(run, 2, over)) as extract:
        for found in extract([chunk] * 100_000):
            seen.append(tuple(found["witness"]["gpu"][0]))
            if not over.is_set():
                for trainer in trainers:
                    ray.kill(trainer)
                over.set()
            if {(4, 1), (7, 1)} <= set(seen[-10:]):
                break
    assert seen[0] == (offered, 0) and set(seen) == {(offered, 0), (4, 1), (7, 1)}


@pytest.mark.parametrize(("free", "cap"), [(3 * GB, None), (10 * GB, 0.2)])
def test_a_guest_leaves_the_trainer_its_memory_and_goes_on_with_the_cpu(free, cap, monkeypatch):
    class Worker:
        def __init__(self, _=None, device=None):
            self.device = device

        def __call__(self, chunk):
            if self.device.type == "cuda" and chunk == "large":
                raise torch.OutOfMemoryError
            return self.device.type

    caps = []
    monkeypatch.setattr(guest, "FeatureWorker", Worker)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free, 40 * GB))
    monkeypatch.setattr(torch.cuda, "set_per_process_memory_fraction", caps.append)
    assert list(map(guest.GuestWorker(), ["small", "large", "small"])) == ["cuda" if cap else "cpu", "cpu", "cpu"]
    assert caps == [cap] * bool(cap)
