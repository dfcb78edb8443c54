"""Which extractors there are, and their weights. An extractor is never replaced by another."""

import functools
import hashlib
from pathlib import Path
from typing import Literal

from t2igan.gan.errors import ModelError
from t2igan.gan.files import weights

ExtractorName = Literal["standard", "torchvision"]


def extractor_file(name: ExtractorName, local_file: str | None = None) -> Path:
    if local_file:
        if name != "standard":
            raise ModelError("A local weights file is for the standard extractor. Choose that, or name no file.")
        if not Path(local_file).is_file():
            raise ModelError(f"The extractor's weights, {local_file}, do not exist.")
        return Path(local_file)
    return weights.hub_file(weights.INCEPTION) if name == "torchvision" else _standard_file()


@functools.cache
def file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _standard_file() -> Path:
    """In torch-fidelity's own cache, so that neither downloads it twice."""
    from torch import hub
    from torch_fidelity.feature_extractor_inceptionv3 import URL_INCEPTION_V3

    path = Path(hub.get_dir(), "checkpoints", URL_INCEPTION_V3.rpartition("/")[2])
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            hub.download_url_to_file(URL_INCEPTION_V3, str(path), hash_prefix=path.stem.rpartition("-")[2])
        except (OSError, RuntimeError) as error:
            raise ModelError(
                f"Cannot download the standard extractor's weights from {URL_INCEPTION_V3} ({error}).\n"
                "Name a copy of that file with eval.weights (--weights for evaluate), choose the torchvision extractor "
                "with eval.extractor (--extractor), whose scores differ, or train with eval.every=0."
            ) from None
    return path
