"""The list of models. A new one adds its config here."""

from typing import Annotated, Any

import pydantic

from t2igan.gan.config import GanConfig
from t2igan.gan.models.msgan.config import MsganConfig
from t2igan.gan.models.ppan.config import PpanConfig

ModelConfig = Annotated[MsganConfig | PpanConfig, pydantic.Field(discriminator="name")]


def read_model(fields: dict[str, Any]) -> GanConfig:
    return pydantic.TypeAdapter(ModelConfig).validate_python(fields)
