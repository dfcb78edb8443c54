"""How other papers' code makes the images of its FID.

Both take one caption at random for each test image, in several rounds, and give the torchvision extractor the
generator's output unrounded. The real side is an .npz file that their authors published, without the code that made it.
"""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Protocol:
    rounds: Mapping[str, int]  # By the data's layout. Any other takes one.
    truncation: float | None = None
    noise_scale: float = 1.0


PROTOCOLS = {
    "df-gan": Protocol({"cub": 10, "flowers": 15}, truncation=2.0, noise_scale=0.88),
    "galip": Protocol({"cub": 12}),
}
