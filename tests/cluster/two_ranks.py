"""Run under torchrun by test_engine.py: trains at each ZeRO stage beside a plain PyTorch loop, and saves both."""

import sys
from pathlib import Path
from unittest import mock

import torch
from torch import distributed

from t2igan.cluster.run.config.train import TrainConfig
from t2igan.cluster.trainer import buckets
from t2igan.cluster.trainer.ranks import Ranks
from t2igan.gan.task import Progress
from tests.cluster import plain, tapes

ranks, buckets.MIN_ELEMENTS = Ranks.join(torch.device("cpu")), 1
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

# Three groups, so the second rank has a spare pass; and one group each, whose buckets a replay packs.
for name, passes, groups in ("uneven", 2, 3), ("even", 1, 2):
    stepper = Stepper(plain.Toy(), TrainConfig(precision="fp32"), ranks, passes, groups=groups)
    tapes.give_graphs(stepper, print)
    with tapes.as_cuda_graphs():
        own = [plain.batch(1, (ranks.rank * passes + number) % groups) for number in range(passes)]
        stepper.step(Progress(2), own)
    results[name] = stepper.state(), len(stepper.graphs.recordings)

for bits in 16, 32:
    stepper = Stepper(plain.Toy(), TrainConfig(precision="fp32", gradient_bits=bits), ranks)
    with mock.patch.object(distributed, "all_reduce", wraps=distributed.all_reduce) as reduce:
        _, backward = next(stepper.eager(plain.batch(1, ranks.rank), 1))
        backward()
    stepper.engines["critic"].buckets.finish()
    sent = [call.args[0] for call in reduce.call_args_list]
    results[f"{bits} bits"] = sum(flat.nbytes for flat in sent), stepper.engines["critic"].take_gradients()

task = plain.damsm_task()
(update,) = task.updates(plain.batch(1, 0).split(2)[ranks.rank])
update.loss.backward()
results["damsm"] = {name: p.grad for name, p in task.networks["encoders"].module.named_parameters()}
for gradient in results["damsm"].values():
    distributed.all_reduce(gradient)
    gradient /= 2
torch.save(results, Path(sys.argv[1]) / f"{ranks.rank}.pt")
distributed.destroy_process_group()
