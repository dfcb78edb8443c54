import pytest
import torch

from t2igan.gan.models.damsm.task import DamsmTask
from t2igan.gan.task import Batch
from t2igan.gan.text.damsm.config import DamsmConfig

CAPTIONS = ["red bird", "a small blue bird flies", "blue", "a red small bird"]


@pytest.fixture(scope="session")
def encoders():
    torch.manual_seed(0)
    config = DamsmConfig(max_words=6, embedding_size=8, size=12, backbone="resnet18", backbone_resolution=32)
    made = DamsmTask(config, ["<pad>", "a", "bird", "blue", "flies", "red", "small"], 1e-3).encoders()
    made.text.eval()
    return made


@pytest.fixture
def batch(encoders):
    pixels = torch.randint(256, (4, 32, 32, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return Batch(
        pixels.permute(0, 3, 1, 2), encoders.text.inputs(CAPTIONS), torch.arange(4), torch.tensor([0, 1, 1, 2])
    )
