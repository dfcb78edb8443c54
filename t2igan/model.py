"""A trained model, as users call it."""

import warnings
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from upath import UPath

from t2igan.gan.errors import CaptionWarning, ModelError
from t2igan.gan.files import pictures
from t2igan.gan.snapshot import Sampling, Snapshot
from t2igan.gan.text.encoder import Text, blend
from t2igan.shards.plan import MAX_CAPTION_CHARACTERS, tidy

MAX_SEED = 2**63 - 1
MAX_CONDITION_SAMPLES = 10_000


class Model:
    """An image depends only on the snapshot, its caption, its seed and the two sampling options.

    `truncation` draws the noise within that many standard deviations: lower is tamer and less varied.
    `condition_samples` averages that many draws of the sentence code.
    """

    def __init__(self, snapshot: UPath) -> None:
        self.path = snapshot
        self._snapshot = Snapshot.load(snapshot)
        self.step = self._snapshot.step
        self.sizes = self._snapshot.config.sizes

    def generate(
        self,
        captions: str | Sequence[str],
        *,
        seed: int = 0,
        count: int = 1,
        size: int | None = None,
        truncation: float | None = None,
        condition_samples: int = 1,
        vectors: np.ndarray | None = None,
    ) -> list[Image.Image]:
        """`count` images of each caption in turn, with the seeds `seed`, `seed + 1` and so on."""
        size = self._snapshot.config.size_or_finest(size)
        by_size = self.generate_all_sizes(
            captions,
            seed=seed,
            count=count,
            truncation=truncation,
            condition_samples=condition_samples,
            vectors=vectors,
        )
        return by_size[size]

    def generate_all_sizes(
        self,
        captions: str | Sequence[str],
        *,
        seed: int = 0,
        count: int = 1,
        truncation: float | None = None,
        condition_samples: int = 1,
        vectors: np.ndarray | None = None,
    ) -> dict[int, list[Image.Image]]:
        captions = self._checked([captions] if isinstance(captions, str) else captions, vectors)
        sampling = _sampling(seed, truncation, condition_samples)
        if count < 1:
            raise ModelError(f"The count must be at least 1, not {count}.")
        if not captions:
            return {size: [] for size in self.sizes}
        pixels = self._snapshot.generate(
            [caption for caption in captions for _ in range(count)],
            list(range(seed, seed + count)) * len(captions),
            sampling,
            None if vectors is None else vectors.repeat(count, axis=0),
        )
        return {size: pictures.to_pictures(images) for size, images in pixels.items()}

    def interpolate(
        self,
        first: str,
        second: str,
        steps: int = 8,
        *,
        seed: int = 0,
        truncation: float | None = None,
        condition_samples: int = 1,
        vectors: np.ndarray | None = None,
    ) -> list[Image.Image]:
        """From one caption's image to the other's, under the same noise."""
        if steps < 2:
            raise ModelError(f"An interpolation needs at least 2 steps, not {steps}.")
        sampling = _sampling(seed, truncation, condition_samples)
        both = self._snapshot.encode(self._checked([first, second], vectors), vectors)
        start, end = (Text(*(part[row : row + 1] for part in both)) for row in (0, 1))
        shares = torch.linspace(0, 1, steps, device=self._snapshot.device).split(1)
        renderings = (self._snapshot.render(blend(start, end, share), [seed], sampling) for share in shares)
        return [pictures.to_pictures(rendering.pixels[self.sizes[-1]])[0] for rendering in renderings]

    def attention(
        self, caption: str, *, seed: int = 0, truncation: float | None = None, condition_samples: int = 1
    ) -> Image.Image:
        """A sheet that shows, for each refining stage, where each word is attended to."""
        self.require_attention()
        captions, sampling = self._checked([caption], None), _sampling(seed, truncation, condition_samples)
        rendering = self._snapshot.render(self._snapshot.encode(captions), [seed], sampling)
        (picture,) = pictures.to_pictures(rendering.pixels[self.sizes[-1]])
        words = self._snapshot.encoders.text.read(captions[0]).words
        return pictures.attention_maps(picture, [stage[0] for stage in rendering.attention], words)

    def require_attention(self) -> None:
        if not self._snapshot.config.needs_words or len(self.sizes) < 2:
            raise ModelError("This model does not attend to words. MS-GAN and AttnGAN do, from their second stage.")

    def check_vectors(self, captions: int, vectors: np.ndarray | None) -> None:
        self._snapshot.encoders.text.check_vectors(captions, vectors)

    def review(self, caption: str) -> list[str]:
        """What will have no effect on the caption's image. Raises if that is all of it."""
        if len(caption) > MAX_CAPTION_CHARACTERS:
            raise ModelError(f"A caption may have at most {MAX_CAPTION_CHARACTERS:,} characters.")
        reading, notes = self._snapshot.encoders.text.read(tidy(caption)), []
        if not reading.words:
            raise ModelError(f"This model knows no word of {caption!r}. Use the words of its training captions.")
        if reading.unknown:
            notes.append(f"Unknown words, left out of {caption!r}: {', '.join(dict.fromkeys(reading.unknown))}")
        if reading.cut:
            notes.append(f"Too long, so cut after {len(reading.words)} words, before {reading.cut[0]!r}: {caption!r}")
        return notes

    def _checked(self, captions: Sequence[str], vectors: np.ndarray | None) -> list[str]:
        self.check_vectors(len(captions), vectors)
        for note in [note for caption in dict.fromkeys(captions) for note in self.review(caption)]:
            warnings.warn(note, CaptionWarning, stacklevel=3)
        return [tidy(caption) for caption in captions]


def _sampling(seed: int, truncation: float | None, condition_samples: int) -> Sampling:
    if not 0 <= seed <= MAX_SEED:
        raise ModelError(f"The seed must lie between 0 and {MAX_SEED}, not {seed}.")
    if truncation is not None and not truncation > 0:
        raise ModelError(f"Truncation is a number of standard deviations above 0, not {truncation}.")
    if not 1 <= condition_samples <= MAX_CONDITION_SAMPLES:
        raise ModelError(f"The condition samples must number 1 to {MAX_CONDITION_SAMPLES:,}, not {condition_samples}.")
    return Sampling(truncation, condition_samples)
