"""The models by name."""

import copyreg
from typing import Annotated, Any

import pydantic

from t2igan.gan.config import GanConfig
from t2igan.gan.errors import ModelError
from t2igan.gan.models.fast.config import FastConfig
from t2igan.gan.models.msgan.config import MsganConfig
from t2igan.gan.models.ppan.config import PpanConfig
from t2igan.gan.plugins import STORED, Registry
from t2igan.gan.text.kinds import TEXT_ENCODERS

BUILT_IN: list[type[GanConfig]] = [FastConfig, MsganConfig, PpanConfig]
MODELS = Registry("model", {model.model_fields["name"].default: model for model in BUILT_IN})


class AbsentModel(GanConfig):
    """A run's settings for a model whose plug-in is not loaded: enough for its status and its report."""

    model_config = pydantic.ConfigDict(extra="allow")


def register_model[C: type[GanConfig]](model: C) -> C:
    """Decorates a config. The default of its `name` is what `model.name` takes."""
    config: type[GanConfig] = model
    if not isinstance(name := config.model_fields["name"].default, str):
        raise ModelError(f'{model.__name__} needs a name, as in `name: str = "mine"`.')
    MODELS.add(name, model)
    # By name, because another process can import a plug-in's module only through the registry.
    copyreg.pickle(model, lambda config: (read_model, (config.model_dump(),)))
    return model


def read_model(fields: dict[str, Any]) -> GanConfig:
    return MODELS[fields["name"]].model_validate(fields)


def _from_table(table: Any, info: pydantic.ValidationInfo) -> Any:
    if not isinstance(table, dict) or not isinstance(table.get("name"), str):
        return table
    return AbsentModel(**table) if info.context == STORED and table["name"] not in MODELS else read_model(table)


ModelConfig = Annotated[pydantic.SerializeAsAny[GanConfig], pydantic.BeforeValidator(_from_table)]


def plugins_for(snapshot: dict[str, Any]) -> list[str]:
    """The names of the plug-ins that a snapshot with these fields needs."""
    both = MODELS.plugin_of(snapshot["model"]["name"]), TEXT_ENCODERS.plugin_of(snapshot["text"]["kind"])
    return sorted({plugin for plugin in both if plugin})


def stored_model(snapshot: dict[str, Any]) -> GanConfig:
    """From a snapshot's fields. A missing plug-in is only named: a snapshot never chooses code to run."""
    is_known = snapshot["model"]["name"] in MODELS and snapshot["text"]["kind"] in TEXT_ENCODERS
    if not is_known and (needed := snapshot.get("plugins")):
        raise ModelError(
            f"This model needs the plug-in {' and '.join(needed)}. Give its file with --plugin, or install its package."
        )
    try:
        return read_model(snapshot["model"])
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        raise ModelError(
            f"This snapshot's settings do not fit today's {snapshot['model']['name']} "
            f"({'.'.join(map(str, problem['loc']))}: {problem['msg']}). Use the code that trained it."
        ) from None
