"""Which extractors there are, and their weights. An extractor is never replaced by another."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from t2igan.gan.errors import ModelError
from t2igan.gan.files import weights
from t2igan.gan.scores.judges import Judge, built_in, file_checksum

ExtractorName = Literal["standard", "torchvision"]


@dataclass(frozen=True)
class Extractor:
    name: ExtractorName
    local_file: str = ""

    @property
    def file(self) -> Path:
        if not self.local_file:
            return weights.hub_file(weights.INCEPTION) if self.name == "torchvision" else _standard_file()
        if self.name != "standard":
            raise ModelError("A local weights file is for the standard extractor. Choose that, or name no file.")
        if not Path(self.local_file).is_file():
            raise ModelError(f"The extractor's weights, {self.local_file}, do not exist.")
        return Path(self.local_file)

    @property
    def checksum(self) -> str:
        return file_checksum(self.file)

    @property
    def judge(self) -> Judge:
        return built_in("inception", f"{self.name.title()}Inception", self._files)

    def _files(self) -> list[Path]:
        return [self.file]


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
