"""What a plug-in builds on: a model, a text encoder or a measure of your own. docs/extending.md is the guide."""

from t2igan.gan.config import GanConfig
from t2igan.gan.generator import Generated, Generator
from t2igan.gan.nn.convolution import Conv, UpConv
from t2igan.gan.nn.layers import in_float32, masked_mean, to_unit_range, with_sentence
from t2igan.gan.registry import register_model
from t2igan.gan.scores.judges import CLIP_IMAGE, CLIP_TEXT, DINOV2, INCEPTION, SIGLIP, Judge
from t2igan.gan.scores.measure import Evidence, Examples, Measure
from t2igan.gan.scores.registry import register_measure
from t2igan.gan.task import Batch, GanTask, Progress, Trainable, Update, without_gradients
from t2igan.gan.text.encoder import Reading, Text, TextEncoder
from t2igan.gan.text.kinds import TextEncoderKind, register_text_encoder
from t2igan.gan.text.pair import Encoders

__all__ = [
    "CLIP_IMAGE",
    "CLIP_TEXT",
    "DINOV2",
    "INCEPTION",
    "SIGLIP",
    "Batch",
    "Conv",
    "Encoders",
    "Evidence",
    "Examples",
    "GanConfig",
    "GanTask",
    "Generated",
    "Generator",
    "Judge",
    "Measure",
    "Progress",
    "Reading",
    "Text",
    "TextEncoder",
    "TextEncoderKind",
    "Trainable",
    "UpConv",
    "Update",
    "in_float32",
    "masked_mean",
    "register_measure",
    "register_model",
    "register_text_encoder",
    "to_unit_range",
    "with_sentence",
    "without_gradients",
]
