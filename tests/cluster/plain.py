"""A training loop in plain PyTorch, and tiny tasks, to hold the engines against."""

import contextlib
import dataclasses
from unittest import mock

import torch

from t2igan.gan.models.damsm.task import DamsmTask
from t2igan.gan.models.msgan.config import MsganConfig
from t2igan.gan.task import Batch, Progress, Task, Trainable, Update, without_gradients
from t2igan.gan.text.damsm.config import DamsmConfig

# Adam turns the last bit of a gradient near 0 into a step of up to the learning rate, 2e-4. A fault moves most
# weights by about that much, so the mean difference is what tells.
MEAN_TOLERANCE = 5e-7


def damsm_task(device="cpu"):
    torch.manual_seed(0)
    config = DamsmConfig(max_words=5, embedding_size=8, size=12, backbone="resnet18", backbone_resolution=32)
    task = DamsmTask(config, list("_abcdef"), 2e-4)
    task.text_encoder.dropout.p = 0
    task.to(device)
    return task


def gan_task(device="cpu"):
    config = MsganConfig(resolution=32, stages=2, generator_width=4, discriminator_width=2, blocks=1, damsm_weight=0)
    task = config.build_task(damsm_task().encoders(), 0)
    task.initialise()
    task.to(device)
    return task


class Toy(Task):
    """A GAN of two layers, with noise, buffers, and a second critic update at even steps."""

    def __init__(self, change=lambda loss, progress: loss):
        torch.manual_seed(0)
        self.maker, self.change = torch.nn.Linear(1, 3), change
        self.critic = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 1))
        self.networks = {name: Trainable(getattr(self, name), lambda _: 0.01) for name in ("critic", "maker")}

    def advance(self, progress):
        self.progress = progress

    def plan(self, step):
        return 2 - step % 2

    def updates(self, batch, plan=1):
        fake = self.maker(batch.text.float().mean(1, keepdim=True)) * torch.randn(len(batch.ids), 3)
        for _ in range(plan):
            real, made = self.critic(torch.cat([batch.pixels[:, :, 0, 0] / 255, fake.detach()])).chunk(2)
            yield Update("critic", (real - 1).square().mean() + made.square().mean(), {"real": real.mean()})
        with without_gradients(self.critic):
            update = Update("maker", self.change((self.critic(fake).exp() * fake).square().mean(), self.progress), {})
        yield update


def batch(step, rank, device="cpu"):
    random = torch.Generator().manual_seed(100 * step + rank)
    pixels = torch.randint(256, (8, 32, 32, 3), dtype=torch.uint8, generator=random).permute(0, 3, 1, 2)
    columns = pixels, torch.randint(1, 7, (8, 5), generator=random), torch.arange(8), torch.full((8,), -1)
    return Batch(*(column.to(device) for column in columns))


def weights(task):
    return torch.cat(
        [p.detach().flatten() for trainable in task.networks.values() for p in trainable.module.parameters()]
    )


def assert_same(first, second):
    assert (first - second).abs().mean() < MEAN_TOLERANCE


def train(task, steps, ranks=(0,), passes=1):
    from t2igan.cluster.trainer.passes import seed_torch

    optimizers = {
        name: torch.optim.Adam(t.module.parameters(), t.rate(Progress()), t.betas) for name, t in task.networks.items()
    }
    for step in range(1, steps + 1):
        split = {rank: batch(step, rank, weights(task).device).split(passes) for rank in ranks}
        parts = [(rank, number, part) for rank in ranks for number, part in enumerate(split[rank])]
        running = [task.updates(part) for _, _, part in parts]
        for name, trainable in task.networks.items():
            optimizers[name].zero_grad()
            for group, updates in enumerate(running):
                seed_torch(0, step, group, 0)
                (next(updates).loss / len(parts)).backward()
            if trainable.clipped:
                assert torch.nn.utils.clip_grad_norm_(trainable.clipped, trainable.max_norm) > trainable.max_norm
            optimizers[name].step()
    return weights(task)


def step_through(stepper, steps, rank=0):
    for step in steps:
        stepper.step(Progress(step), batch(step, rank, stepper.ranks.device).split(stepper.passes))
    return weights(stepper.task)


@contextlib.contextmanager
def poisoned(task):
    updates = task.updates
    with mock.patch.object(
        task, "updates", lambda b, _: (dataclasses.replace(u, loss=u.loss * torch.nan) for u in updates(b))
    ):
        yield
