"""Imports the encoder files that AttnGAN's authors published."""

from pathlib import Path

from t2igan.gan.errors import ModelError
from t2igan.gan.files.bundle import with_prefix
from t2igan.gan.files.torch_files import load_state
from t2igan.gan.text.damsm.config import DamsmConfig
from t2igan.gan.text.damsm.lstm import LstmEncoder
from t2igan.gan.text.pair import Encoders


def import_attngan(text_file: Path, image_file: Path, vocabulary: list[str], max_words: int) -> Encoders:
    text, image = load_state(text_file), load_state(image_file)
    try:
        embedding = text["encoder.weight"]
        state = {"embedding.weight": embedding}
        for name in "weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0":
            state |= {f"onward.{name}": text[f"rnn.{name}"], f"reverse.{name}": text[f"rnn.{name}_reverse"]}
        projections = {
            "regions.weight": image.pop("emb_features.weight").flatten(1),
            "whole.weight": image.pop("emb_cnn_code.weight"),
            "whole.bias": image.pop("emb_cnn_code.bias"),
        }
    except KeyError as error:
        raise ModelError(
            f"No {error} in the files. Give AttnGAN's text encoder first, then its image encoder."
        ) from None
    if len(embedding) != len(vocabulary):
        raise ModelError(
            f"{text_file} knows {len(embedding)} words, but the vocabulary has {len(vocabulary)}. "
            "Give the captions.pickle that came with it."
        )
    config = DamsmConfig(max_words=max_words, embedding_size=embedding.shape[1], size=len(projections["whole.bias"]))
    # The whole backbone is kept: its BatchNorm statistics moved during that pretraining.
    encoders = Encoders(
        LstmEncoder(config, vocabulary), with_prefix("projections", projections) | with_prefix("backbone", image)
    )
    try:
        encoders.text.load_state_dict(state)
        encoders.image_encoder()
    except RuntimeError:
        raise ModelError(f"{text_file} and {image_file} do not fit together as AttnGAN's encoders.") from None
    return encoders
