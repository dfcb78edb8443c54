"""What `evaluate` and `serve` assume when they are not told, and how a score is shown."""

from pathlib import Path
from typing import get_args

from upath import UPath

from t2igan.cluster.errors import RunError
from t2igan.cluster.evaluation.evaluator import IMAGE_MEASURES
from t2igan.cluster.run.config.evaluation import EvalConfig, Measure
from t2igan.cluster.run.directory import Run
from t2igan.cluster.run.journal import Line
from t2igan.shards.dataset import Dataset

TITLES = {
    "fid": "FID",
    "is": "IS",
    "kid": "KID",
    "precision": "Precision",
    "recall": "Recall",
    "r_precision": "R-precision",
    "clip_score": "CLIP score",
    "vs": "VS",
    "class_is": "IS of test classes",
}


def defaults_for(
    snapshot: UPath | None, extractor: str | None = None, weights: Path | None = None, samples: int | None = None
) -> tuple[EvalConfig, str | None]:
    """The evaluation settings and the data of the run that holds the snapshot, if one does."""
    run = Run(snapshot.parent.parent) if snapshot else None
    config, data = (run.config().eval, run.data) if run and run.exists() else (EvalConfig(), None)
    changes = {"extractor": extractor, "weights": weights and str(weights.resolve()), "samples": samples}
    if extractor and extractor != config.extractor:
        config = config.model_copy(update={"weights": ""})
    return config.model_copy(update={key: value for key, value in changes.items() if value}), data


def required_data(data: str | None) -> str:
    if not data:
        raise RunError("A snapshot outside its run does not say where its data is. Give the shards with --data.")
    return data


def all_measures(dataset: Dataset | None, reference: Path | None) -> list[Measure]:
    """Those that the inputs allow."""
    measures = list(get_args(Measure) if dataset else IMAGE_MEASURES)
    if reference and reference.suffix == ".npz":
        measures = [measure for measure in measures if measure not in IMAGE_MEASURES]
    return [measure for measure in measures if measure != "class_is" or (dataset and dataset.manifest.classes)]


def as_text(score: Line) -> str:
    lines = []
    for key, title in TITLES.items():
        if key in score:
            deviation = f" ± {score[f'{key}_std']:.3g}" if f"{key}_std" in score else ""
            note = score.get({"fid": "warning", "r_precision": "r_precision_encoder"}.get(key, ""))
            lines.append(f"{title:<20}{score[key]:.4g}{deviation}" + (f"  ({note})" if note else ""))
    record = ("step", "extractor", "samples", "real_samples", "split", "resolution", "seed")
    facts = ", ".join(f"{key.replace('_', ' ')} {score[key]}" for key in record if score.get(key) is not None)
    return "\n".join([*lines, f"{facts}, weights {score['extractor_sha256'][:12]}"])
