"""The list of models. A new one adds its config here."""

from typing import Annotated

import pydantic

from gan.msgan.config import MsganConfig
from gan.ppan.config import PpanConfig

ModelConfig = Annotated[MsganConfig | PpanConfig, pydantic.Field(discriminator="name")]
