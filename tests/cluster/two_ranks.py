"""Run under torchrun by test_engine.py: trains at each ZeRO stage beside a plain PyTorch loop, and saves both."""

import sys
from pathlib import Path

import torch
from torch import distributed

from t2igan.cluster.run.config.train import TrainConfig
from t2igan.cluster.trainer.ranks import Ranks
from tests.cluster import plain

ranks = Ranks.join(torch.device("cpu"))
from t2igan.cluster.trainer.stepper import Stepper  # noqa: E402

results = {"plain": plain.train(plain.gan_task(), 3, ranks=[0, 1])}
for stage in range(3):
    stepper = Stepper(plain.gan_task(), TrainConfig(precision="fp32", zero_stage=stage), ranks)
    results[stage] = plain.step_through(stepper, range(1, 4), ranks.rank)
    results[f"state {stage}"] = state = {name: tensor.detach().clone() for name, tensor in stepper.state().items()}
    results[f"next {stage}"] = plain.step_through(stepper, [4], ranks.rank)

    other = Stepper(plain.gan_task(), TrainConfig(precision="fp32", zero_stage=(stage + 1) % 3), ranks)
    other.load(ranks.gather(state)[0])
    results[f"moved {stage}"] = plain.step_through(other, [4], ranks.rank)

    # Only one rank's loss is not finite.
    with plain.poisoned(stepper.task) if ranks.rank == 1 else torch.enable_grad():
        results[f"poisoned {stage}"] = plain.step_through(stepper, [5], ranks.rank)
    results[f"skipped {stage}"] = [int(engine.counters["skipped"]) for engine in stepper.engines.values()]

task = plain.damsm_task()
(update,) = task.updates(plain.batch(1, 0).split(2)[ranks.rank])
update.loss.backward()
results["damsm"] = {name: p.grad for name, p in task.networks["encoders"].module.named_parameters()}
for gradient in results["damsm"].values():
    distributed.all_reduce(gradient)
    gradient /= 2
torch.save(results, Path(sys.argv[1]) / f"{ranks.rank}.pt")
distributed.destroy_process_group()
