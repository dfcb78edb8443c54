"""DAMSM pretraining."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, distributed, nn

from t2igan.gan.files.bundle import with_prefix
from t2igan.gan.models.damsm.losses import matching_loss, sentence_scores, word_scores
from t2igan.gan.nn.layers import to_unit_range
from t2igan.gan.scores.alignment import r_precision
from t2igan.gan.task import Batch, Task, Trainable, Update
from t2igan.gan.text.damsm.config import DamsmConfig
from t2igan.gan.text.damsm.image import ImageEncoder
from t2igan.gan.text.damsm.lstm import LstmEncoder
from t2igan.gan.text.encoder import Text
from t2igan.gan.text.pair import Encoders


class DamsmTask(Task):
    compilable, spans_ranks = ("scores",), True

    def __init__(self, config: DamsmConfig, vocabulary: list[str], rate: float, batch_size: int | None = None) -> None:
        self.batch_size = batch_size  # Over all ranks. What they hold beyond it only makes their parts equal.
        self.text_encoder, self.image_encoder = LstmEncoder(config, vocabulary), ImageEncoder(config)
        self.frozen = [self.image_encoder.backbone]
        both = nn.ModuleDict({"text": self.text_encoder, "projections": self.image_encoder.projections})
        self.networks = {
            "encoders": Trainable(
                both,
                rate=lambda progress: rate * max(0.98 ** int(progress.epochs), 0.1),
                clipped=list(self.text_encoder.parameters()),
                max_norm=0.25,
            )
        }

    def updates(self, batch: Batch, plan: Any = None) -> Iterator[Update]:
        """Each rank scores its images against all captions, so the worker count changes no negative and no dropout."""
        tokens, groups = (_of_all_ranks(column)[: self.batch_size] for column in (batch.text, batch.groups))
        scores = self.scores(batch.pixels, self.text_encoder(tokens))
        word_loss, sentence_loss = (matching_loss(_of_all_ranks(own)[: self.batch_size], groups) for own in scores)
        yield Update("encoders", word_loss + sentence_loss, {"word": word_loss, "sentence": sentence_loss})

    def scores(self, pixels: Tensor, text: Text) -> tuple[Tensor, Tensor]:
        image = self.image_encoder(to_unit_range(pixels))
        return word_scores(image.regions, text.words, text.word_weights), sentence_scores(image.whole, text.sentence)

    @torch.no_grad()
    def retrieval(self, batches: Iterable[Batch]) -> float:
        """R-precision on held-out pairs."""
        self.text_encoder.eval()
        columns = [
            (self.image_encoder(to_unit_range(b.pixels)).whole, self.text_encoder(b.text).sentence, b.groups)
            for b in batches
        ]
        self.text_encoder.train()
        return r_precision(*(torch.cat(column).cpu().numpy() for column in zip(*columns, strict=True)))

    def encoders(self) -> Encoders:
        return Encoders(self.text_encoder, with_prefix("projections", self.image_encoder.projections.state_dict()))


def _of_all_ranks(tensor: Tensor) -> Tensor:
    return _Gather.apply(tensor) if distributed.is_initialized() and distributed.get_world_size() > 1 else tensor


class _Gather(torch.autograd.Function):
    """Concatenates the ranks' tensors. A rank's rows get the sum of all ranks' gradients, which the engine averages."""

    @staticmethod
    def forward(_: Any, tensor: Tensor) -> Tensor:
        parts = [tensor.new_empty(tensor.shape) for _ in range(distributed.get_world_size())]
        distributed.all_gather(parts, tensor.contiguous())
        return torch.cat(parts)

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        summed = gradient.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(summed)
        return summed.chunk(distributed.get_world_size())[distributed.get_rank()]
