"""From a preset or a TOML file, and --set arguments, to a run's config."""

import difflib
import json
import tomllib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pydantic

from t2igan.cluster.errors import RunError
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.config.layers import combined, merged
from t2igan.gan.registry import MODELS
from t2igan.shards import storage

PRESETS = Path(__file__).parent / "presets"
TABLES: dict[str, Any] = {name: field.annotation for name, field in RunConfig.model_fields.items() if name != "model"}
PATH_KEYS = (("encoder", "path"), ("eval", "weights"))

Tables = dict[str, dict[str, Any]]


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.toml"))


def load_config(source: str, assignments: Sequence[str] = ()) -> RunConfig:
    preset, files = read_source(source)
    return build_config([*files, parse_assignments(assignments)], preset_layers(preset) if preset else [])


def read_source(source: str) -> tuple[str | None, list[Tables]]:
    """The preset that the chain of `extends` ends in, if any, and the tables of the user's files, base first."""
    layers: list[Tables] = []
    folder, seen = Path.cwd(), set()
    while source not in preset_names():
        path = (folder / Path(source).expanduser()).resolve()
        if not path.is_file():
            if source in MODELS:
                return None, [{"model": {"name": source}}, *layers]
            hint = _suggestion(source, preset_names()) or f" The presets are {', '.join(preset_names())}."
            raise RunError(f"{source} is neither a preset nor a file.{hint}")
        if path in seen:
            raise RunError(f"{path} extends itself.")
        seen.add(path)
        base, tables = _read(path)
        layers.insert(0, tables)
        if not base:
            return None, layers
        source, folder = base, path.parent
    return source, layers


def preset_layers(name: str) -> list[Tables]:
    """Base first."""
    base, tables = _read(PRESETS / f"{name}.toml")
    return [*(preset_layers(base) if base else []), tables]


def parse_assignments(assignments: Sequence[str]) -> Tables:
    tables: Tables = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        table, dot, name = key.partition(".")
        if not equals:
            raise RunError(f"--set takes key=value, as in train.steps=1000, not {assignment!r}.")
        if not dot:
            raise RunError(_unknown_key(key, tables))
        tables.setdefault(table, {})[name] = text if (table, name) in PATH_KEYS else _value(text)
    return _with_absolute_paths(tables, Path.cwd())


def build_config(own: Sequence[Tables], presets: Sequence[Tables] = ()) -> RunConfig:
    """Each layer overrides those before it, and the user's `own` override the presets'."""
    try:
        return combined(presets, own)
    except pydantic.ValidationError as error:
        raise RunError(_explain(error, merged([*presets, *own]))) from None


def as_assignments(config: RunConfig) -> list[str]:
    """--set arguments that turn the model's name, given in place of a preset, into this config."""
    return [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in config.by_key().items()]


def as_typed(value: Any) -> str:
    """As after `--set key=`."""
    value = value.tolist() if hasattr(value, "tolist") else value  # NumPy's numbers.
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_typed, value))}]"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _read(path: Path) -> tuple[str, Tables]:
    """What the file extends, and its tables."""
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise RunError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise RunError(f"{path} is not valid TOML: {error}.") from None
    base = str(fields.pop("extends", ""))
    if loose := next((key for key, value in fields.items() if not isinstance(value, dict)), None):
        raise RunError(f"{path}: {_unknown_key(loose, {})}")
    return base, _with_absolute_paths(fields, path.parent)


def _with_absolute_paths(tables: Tables, folder: Path) -> Tables:
    """Workers run in other directories."""
    for table, name in PATH_KEYS:
        if (value := tables.get(table, {}).get(name)) and isinstance(value, str):
            tables[table][name] = str(storage.locate(value if "://" in value else folder / Path(value).expanduser()))
    return tables


def _value(text: str) -> Any:
    """A TOML value, or else the text itself, so that words need no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return [word.strip() for word in text[1:-1].split(",")] if text.startswith("[") and text.endswith("]") else text


def _explain(error: pydantic.ValidationError, tables: Tables) -> str:
    problem = error.errors()[0]
    place = [str(part) for part in problem["loc"]][:2]
    key = ".".join(place)
    if problem["type"] == "extra_forbidden":
        return _unknown_key(key, tables)
    if key == "model" and problem["type"] != "value_error":
        return f'Begin the file with `extends = "PRESET"`, or set model.name to one of {", ".join(MODELS)}.'
    if problem["type"] == "value_error":
        return f"{key or 'config'}: {_sentence(problem['msg'].removeprefix('Value error, '))}"
    return f"{key} = {problem['input']!r}: {problem['msg'].replace('tuple', 'list, as in [a, b]')}."


def _sentence(text: str) -> str:
    return text if text.endswith((".", "?")) else f"{text}."


def _unknown_key(key: str, tables: Tables) -> str:
    model = str(tables.get("model", {}).get("name"))
    models = [MODELS[model]] if model in MODELS else MODELS.built_in.values()
    classes = [*TABLES.items(), *(("model", settings) for settings in models)]
    known = sorted({f"{table}.{name}" for table, settings in classes for name in settings.model_fields})
    same_name = [other for other in known if other.endswith(f".{key.rpartition('.')[2]}")]
    hint = (
        f" Did you mean {' or '.join(same_name)}?"
        if same_name
        else _suggestion(key, [*known, *dict(classes), "extends"])
    )
    return f"There is no setting {key}.{hint or ' docs/configuration.md lists them all.'}"


def _suggestion(word: str, known: Iterable[str]) -> str:
    return "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(word.lower(), list(known), n=1))
