"""The measures by name. Settings, commands, the server and the report all read this one list."""

from functools import partial
from typing import Any

import numpy as np

from t2igan.gan.plugins import Registry
from t2igan.gan.scores import alignment, copies, distances
from t2igan.gan.scores.distances import Gaussian
from t2igan.gan.scores.judges import CLIP_IMAGE, CLIP_TEXT, DINOV2, INCEPTION, OWN_ENCODERS, SIGLIP
from t2igan.gan.scores.measure import Evidence, Examples, Features, Measure

Values = dict[str, Any]


def _groups(features: Features) -> np.ndarray:
    return alignment.groups_of(features["ids"], features["labels"])


def _fid(seen: Evidence) -> Values:
    real = seen.statistics or Gaussian.fit(seen.real["inception"])
    return {"fid": distances.frechet_distance(Gaussian.fit(seen.scored["inception"]), real)}


def _inception_score(seen: Evidence) -> Values:
    mean, deviation = distances.inception_score(seen.scored["logits"])
    return {"is": mean, "is_std": deviation}


def _kid(seen: Evidence) -> Values:
    mean, deviation = distances.kernel_distance(seen.scored["inception"], seen.real["inception"])
    return {"kid": mean} | ({} if deviation is None else {"kid_std": deviation})


def _precision_recall(seen: Evidence) -> Values:
    precision, recall = distances.precision_and_recall(seen.scored["inception"], seen.real["inception"])
    return {"precision": precision, "recall": recall}


def _r_precision(prefix: str, encoder: str, seen: Evidence) -> Values:
    value = alignment.r_precision(seen.scored[f"{prefix}_image"], seen.scored[f"{prefix}_text"], _groups(seen.scored))
    return {"r_precision": value, "r_precision_encoder": encoder}


def _clip_score(seen: Evidence) -> Values:
    return {"clip_score": alignment.clip_score(seen.scored["clip_image"], seen.scored["clip_text"])}


def _visual_semantic(seen: Evidence) -> Values:
    from t2igan.gan.scores.fitted import VisualSemanticSpace  # Imports torch.

    pairs = seen.examples["train"]
    space = VisualSemanticSpace(pairs["inception"], pairs["clip_text"], _groups(pairs))
    mean, deviation = space.similarity(seen.scored["inception"], seen.scored["clip_text"])
    return {"vs": mean, "vs_std": deviation}


def _class_score(seen: Evidence) -> Values:
    from t2igan.gan.scores.fitted import class_logits

    test = seen.examples["test"]
    known = test["labels"] >= 0
    logits = class_logits(test["inception"][known], test["labels"][known], seen.scored["inception"])
    mean, deviation = distances.inception_score(logits)
    return {"class_is": mean, "class_is_std": deviation}


def _dinov2(seen: Evidence) -> Values:
    return {"dinov2": distances.frechet_distance(*(Gaussian.fit(side["dinov2"]) for side in (seen.scored, seen.real)))}


def _siglip(seen: Evidence) -> Values:
    images, captions = seen.scored["siglip_image"], seen.scored["siglip_text"]
    return {
        "siglip_score": float(100 * alignment.cosines(images, captions).mean()),
        "siglip_r_precision": alignment.r_precision(images, captions, _groups(seen.scored)),
    }


def _copies(seen: Evidence) -> Values:
    train = seen.examples["train"]["dinov2"]
    return {
        "copies": copies.share_of_copies(seen.scored["dinov2"], train),
        "copies_among_real": copies.share_of_copies(seen.examples["test"]["dinov2"], train),
    }


_R_PRECISION = {"r_precision": "R-precision"}

ALWAYS = "fid", "is"
ALL = "all"  # Stands for every measure that the inputs allow.
MEASURES = Registry(
    "measure",
    {
        "fid": Measure({"fid": "FID"}, _fid, (INCEPTION,), (INCEPTION,)),
        "is": Measure({"is": "IS"}, _inception_score, (INCEPTION,)),
        "kid": Measure({"kid": "KID"}, _kid, (INCEPTION,), (INCEPTION,)),
        "precision_recall": Measure(
            {"precision": "Precision", "recall": "Recall"}, _precision_recall, (INCEPTION,), (INCEPTION,)
        ),
        "r_precision": Measure(
            _R_PRECISION,
            partial(_r_precision, "clip", "clip"),
            (CLIP_IMAGE, CLIP_TEXT),
            with_own_encoders=Measure(_R_PRECISION, partial(_r_precision, "own", "damsm"), (OWN_ENCODERS,)),
        ),
        "clip_score": Measure({"clip_score": "CLIP score"}, _clip_score, (CLIP_IMAGE, CLIP_TEXT)),
        "vs": Measure(
            {"vs": "VS"},
            _visual_semantic,
            (INCEPTION, CLIP_TEXT),
            examples=(Examples("train", (INCEPTION, CLIP_TEXT)),),
        ),
        "class_is": Measure(
            {"class_is": "IS of test classes"},
            _class_score,
            (INCEPTION,),
            examples=(Examples("test", (INCEPTION,)),),
            needs_labels=True,
        ),
        "dinov2": Measure({"dinov2": "DINOv2 distance"}, _dinov2, (DINOV2,), (DINOV2,)),
        "siglip": Measure(
            {"siglip_score": "SigLIP score", "siglip_r_precision": "SigLIP R-precision"}, _siglip, (SIGLIP,)
        ),
        "copies": Measure(
            {"copies": "Copies", "copies_among_real": "Copies among real"},
            _copies,
            (DINOV2,),
            examples=(Examples("train", (DINOV2,), most=None), Examples("test", (DINOV2,))),
        ),
    },
)


def register_measure(name: str, measure: Measure) -> None:
    """Makes `name` a value of `eval.measures` and of `evaluate --measure`."""
    MEASURES.add(name, measure)


def titles() -> dict[str, str]:
    """Of every value that a score can show, by its key."""
    return {key: title for name in MEASURES for key, title in MEASURES[name].titles.items()}
