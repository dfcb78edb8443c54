"""The field's .npz files: the mean `mu` and covariance `sigma` of real images' Inception features."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from t2igan.gan.errors import ModelError
from t2igan.gan.scores.extractors import Extractor

WIDTH = 2048
MIN_AFFINITY = 1.5  # Photographs and drawings give 3 to 5.


@dataclass(frozen=True)
class Statistics:
    mean: np.ndarray
    covariance: np.ndarray
    extractor: str | None  # Other tools' files do not say.


def statistics_file(features: np.ndarray, extractor: Extractor) -> bytes:
    mean, covariance = features.mean(axis=0, dtype=np.float64), np.cov(features, rowvar=False)
    content = io.BytesIO()
    np.savez(content, mu=mean, sigma=covariance, extractor=extractor.name, extractor_sha256=extractor.checksum)
    return content.getvalue()


def read_statistics(path: Path, extractor: Extractor) -> Statistics:
    """Refuses those of another extractor."""
    try:
        with np.load(path) as stored:
            mean, covariance = stored["mu"].astype(np.float64), stored["sigma"].astype(np.float64)
            name, checksum = (str(stored.get(key, "")) for key in ("extractor", "extractor_sha256"))
    except Exception as error:  # NumPy passes on the errors of zip, zlib and its own format.
        raise ModelError(f"{path} is not an .npz file with the arrays mu and sigma ({error}).") from None
    if mean.shape != (WIDTH,) or covariance.shape != (WIDTH, WIDTH) or not np.isfinite(covariance + mean).all():
        raise ModelError(f"{path} should hold a finite mu of {WIDTH} and sigma of {WIDTH} × {WIDTH}.")
    if name:
        is_own = name == extractor.name and checksum in ("", extractor.checksum)
    else:
        is_own = affinity(covariance, _classifier(extractor)) >= MIN_AFFINITY
    if not is_own:
        made_by = f"the {name} extractor" if name not in ("", extractor.name) else "another network"
        raise ModelError(
            f"{path} was made with {made_by}, and cannot be compared with {extractor.name}'s features.\n"
            "Choose the --extractor that made it, or compare with the real images."
        )
    return Statistics(mean, covariance, name or None)


def affinity(covariance: np.ndarray, classifier: np.ndarray) -> float:
    """The variance of the classifier's logits, over what it would be if the features varied independently.

    A network's features rise together just where its own classifier adds them up. Another network's channels mean
    other things, and give about 1.
    """
    weight = classifier - classifier.mean(axis=0)
    weight = weight - weight.mean(axis=1, keepdims=True)
    gram = weight.T @ weight
    return float((gram * covariance).sum() / max(gram.diagonal() @ covariance.diagonal(), 1e-30))


def _classifier(extractor: Extractor) -> np.ndarray:
    return extractor.judge.load().get_parameter("network.fc.weight").detach().numpy()
