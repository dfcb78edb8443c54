"""The papers' figures, and the protocol that a score must share to stand beside them."""

from t2igan.cluster.run.journal import Line
from t2igan.shards.manifest import Manifest

# MS-GAN's table 1, by layout and number of test images. IS and VS on CUB and Oxford-102 are left out: they come from
# networks that their authors fitted, so no score made here is comparable with them.
FIGURES = {
    ("cub", 2933): "FID 10.41 (MS-GAN), 10.65 (AttnGAN)",
    ("coco", 40504): "FID 29.29 and IS 25.98 (MS-GAN), FID 29.43 and IS 23.88 (AttnGAN)",
}
PROTOCOL = {"extractor": "standard", "samples": 30_000, "resolution": 256, "split": "test"}
STANDARD_WEIGHTS = "6726825d"  # How their SHA-256 begins, as their file's name says.


def published_beside(score: Line, manifest: Manifest) -> str | None:
    if PROTOCOL.items() <= score.items() and score["extractor_sha256"].startswith(STANDARD_WEIGHTS):
        for (layout, images), figures in FIGURES.items():
            # `prepare` merges copies of a picture, so a whole split can be a few images short.
            if manifest.layout == layout and 0.99 * images <= manifest.splits["test"].images <= images:
                return figures
    return None
