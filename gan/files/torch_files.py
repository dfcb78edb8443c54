"""Opens other people's .pth files without letting them run code."""

from pathlib import Path

import torch
from torch import Tensor

from t2igan.gan.errors import ModelError


def load_state(path: Path) -> dict[str, Tensor]:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
        return {name.removeprefix("module."): tensor.detach() for name, tensor in state.items()}
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from None
    except Exception as error:  # A damaged or hostile pickle can raise nearly anything.
        raise ModelError(f"{path} is not a plain PyTorch state dict ({type(error).__name__}).") from None
