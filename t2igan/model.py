"""A trained model, as users call it."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image
from upath import UPath

from t2igan.gan.errors import CaptionWarning, ModelError
from t2igan.gan.files import pictures
from t2igan.gan.nn.exact import full_precision
from t2igan.gan.nn.threads import in_shares
from t2igan.gan.snapshot import Sampling, Snapshot, Wish
from t2igan.gan.text.encoder import Text, blend
from t2igan.shards.captions import MAX_CAPTION_CHARACTERS, tidy

MAX_SEED = 2**63 - 1
MAX_CONDITION_SAMPLES = 10_000


class Model:
    """An image depends only on the snapshot, its caption, its seed and the sampling options.

    `truncation` draws the noise within that many standard deviations: lower is tamer and less varied.
    `condition_samples` averages that many draws of the sentence code.
    `same_noise` gives all captions one noise for each seed, so that they can be compared.
    With the `precision` bf16, drawing is faster where the processor has it, and pixels differ by a few levels.
    """

    def __init__(self, snapshot: UPath, precision: str = "fp32") -> None:
        if precision not in ("fp32", "bf16"):
            raise ModelError(f"The precision is fp32 or bf16, not {precision!r}.")
        self.path, self.precision = snapshot, precision
        self._snapshot = Snapshot.load(snapshot)
        self.step = self._snapshot.step
        self.sizes = self._snapshot.config.sizes
        self._on_cpu = self._snapshot.device.type == "cpu"
        self.batch_size = torch.get_num_threads() if self._on_cpu else self._snapshot.batch_size

    def generate(
        self,
        captions: str | Sequence[str],
        *,
        seed: int = 0,
        count: int = 1,
        size: int | None = None,
        truncation: float | None = None,
        condition_samples: int = 1,
        same_noise: bool = False,
        vectors: np.ndarray | None = None,
    ) -> list[Image.Image]:
        """`count` images of each caption in turn, with the seeds `seed`, `seed + 1` and so on."""
        size = self._snapshot.config.size_or_finest(size)
        wishes = self.wishes(captions, seed, count, truncation, condition_samples, same_noise, vectors)
        return self.draw(self._with_warnings(wishes))[size]

    def generate_all_sizes(
        self,
        captions: str | Sequence[str],
        *,
        seed: int = 0,
        count: int = 1,
        truncation: float | None = None,
        condition_samples: int = 1,
        same_noise: bool = False,
        vectors: np.ndarray | None = None,
    ) -> dict[int, list[Image.Image]]:
        wishes = self.wishes(captions, seed, count, truncation, condition_samples, same_noise, vectors)
        return self.draw(self._with_warnings(wishes))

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
        ends = self._with_warnings(self.wishes([first, second], seed, 1, truncation, condition_samples, True, vectors))
        with self._computing():
            both = self._snapshot.encode([wish.caption for wish in ends], vectors)
            start, end = (Text(*(part[row : row + 1] for part in both)) for row in (0, 1))
            shares = torch.linspace(0, 1, steps, device=self._snapshot.device).split(1)
            renderings = (self._snapshot.render(blend(start, end, share), ends[:1]) for share in shares)
            return [pictures.to_pictures(rendering.pixels[self.sizes[-1]])[0] for rendering in renderings]

    def attention(
        self,
        caption: str,
        *,
        seed: int = 0,
        truncation: float | None = None,
        condition_samples: int = 1,
        same_noise: bool = False,
    ) -> Image.Image:
        """A sheet that shows, for each refining stage, where each word is attended to."""
        self.require_attention()
        (wish,) = self._with_warnings(self.wishes(caption, seed, 1, truncation, condition_samples, same_noise))
        return self.attention_for(wish)

    def wishes(
        self,
        captions: str | Sequence[str],
        seed: int = 0,
        count: int = 1,
        truncation: float | None = None,
        condition_samples: int = 1,
        same_noise: bool = False,
        vectors: np.ndarray | None = None,
    ) -> Iterator[Wish]:
        """Checks all but the captions' words, which `review` does."""
        captions = [captions] if isinstance(captions, str) else captions
        self._snapshot.encoders.text.check_vectors(len(captions), vectors)
        if count < 1:
            raise ModelError(f"The count must be at least 1, not {count}.")
        if not 0 <= seed <= MAX_SEED:
            raise ModelError(f"The seed must lie between 0 and {MAX_SEED}, not {seed}.")
        sampling = _sampling(truncation, condition_samples, same_noise)
        return (
            Wish(tidy(caption), seed + offset, sampling, None if vectors is None else vectors[row])
            for row, caption in enumerate(captions)
            for offset in range(count)
        )

    def draw(self, wishes: Sequence[Wish]) -> dict[int, list[Image.Image]]:
        def drawn(share: Sequence[Wish]) -> dict[int, torch.Tensor]:
            with self._computing():
                return self._snapshot.draw(share)

        if not wishes:
            return {size: [] for size in self.sizes}
        parts = in_shares(drawn, wishes) if self._on_cpu else [drawn(wishes)]
        return {size: [image for part in parts for image in pictures.to_pictures(part[size])] for size in self.sizes}

    def attention_for(self, wish: Wish) -> Image.Image:
        with self._computing():
            rendering = self._snapshot.render(self._snapshot.encode([wish.caption]), [wish])
        (picture,) = pictures.to_pictures(rendering.pixels[self.sizes[-1]])
        words = self._snapshot.encoders.text.read(wish.caption).words
        return pictures.attention_maps(picture, [stage[0] for stage in rendering.attention], words)

    @property
    def example_caption(self) -> str:
        """One whose words the model knows."""
        encoder, plain = self._snapshot.encoders.text, "a red flower"
        return " ".join(encoder.vocabulary[1:5]) if encoder.vocabulary and encoder.read(plain).unknown else plain

    def require_attention(self) -> None:
        if not self._snapshot.config.needs_words or len(self.sizes) < 2:
            raise ModelError("This model does not attend to words. MS-GAN and AttnGAN do, from their second stage.")

    def review(self, caption: str) -> list[str]:
        """What will have no effect on the caption's image. Raises if that is all of it."""
        if len(caption) > MAX_CAPTION_CHARACTERS:
            raise ModelError(f"A caption may have at most {MAX_CAPTION_CHARACTERS:,} characters: {caption[:40]!r}…")
        reading, notes = self._snapshot.encoders.text.read(tidy(caption)), []
        if not reading.words:
            raise ModelError(f"This model knows no word of {caption!r}. Use the words of its training captions.")
        if reading.unknown:
            notes.append(f"Unknown words, left out of {caption!r}: {', '.join(dict.fromkeys(reading.unknown))}")
        if reading.cut:
            notes.append(f"Too long, so cut after {len(reading.words)} words, before {reading.cut[0]!r}: {caption!r}")
        return notes

    @contextlib.contextmanager
    def _computing(self) -> Iterator[None]:
        device = self._snapshot.device
        with full_precision(device), torch.autocast(device.type, torch.bfloat16, enabled=self.precision == "bf16"):
            yield

    def _with_warnings(self, wishes: Iterator[Wish]) -> list[Wish]:
        listed = list(wishes)
        for note in [note for caption in dict.fromkeys(w.caption for w in listed) for note in self.review(caption)]:
            warnings.warn(note, CaptionWarning, stacklevel=3)
        return listed


def _sampling(truncation: float | None, condition_samples: int, same_noise: bool) -> Sampling:
    if truncation is not None and not truncation > 0:
        raise ModelError(f"Truncation is a number of standard deviations above 0, not {truncation}.")
    if not 1 <= condition_samples <= MAX_CONDITION_SAMPLES:
        raise ModelError(f"The condition samples must number 1 to {MAX_CONDITION_SAMPLES:,}, not {condition_samples}.")
    return Sampling(truncation, condition_samples, same_noise)
