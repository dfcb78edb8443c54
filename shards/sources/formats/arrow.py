"""Parquet and Arrow files, which may hold the images themselves."""

import json
from collections.abc import Callable
from typing import Any

from t2igan.shards.errors import DataError
from t2igan.shards.record import Blob
from t2igan.shards.sources.folder import suffix
from t2igan.shards.sources.formats.table import Table
from t2igan.shards.sources.source import Source

ROWS_AT_ONCE = 256


def read_columnar(source: Source, name: str) -> list[Table]:
    import pyarrow
    import pyarrow.parquet

    content = source.files[name]
    is_loose = isinstance(content, Blob) and content.length is None
    try:
        with (
            (source.root / name).open("rb") if is_loose else pyarrow.BufferReader(source.read(name)) as file,
            source.unpacking(name) as keep,
        ):
            if suffix(name) == ".parquet":
                parquet = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
                schema, batches = parquet.schema_arrow, parquet.iter_batches(ROWS_AT_ONCE)
            else:
                batches = pyarrow.ipc.open_stream(file)
                schema = batches.schema
            columns: list[list[Any]] = [[] for _ in schema.names]
            for batch in batches:
                for column, values in zip(columns, batch.columns, strict=True):
                    # Embeddings are of no use here, and as Python's floats they would fill the memory.
                    is_vector = pyarrow.types.is_floating(getattr(values.type, "value_type", pyarrow.null()))
                    column += [None] * len(values) if is_vector else [_cell(v, keep) for v in values.to_pylist()]
    except pyarrow.ArrowException as error:
        mend = "Download it again, with Git LFS if it is from a repository"
        raise DataError(f"{source.root / name} is truncated or corrupt ({error}). {mend}.") from None
    # Hugging Face stores a class as a number, and the names beside the table.
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    for heading, column in zip(schema.names, columns, strict=True):
        if isinstance(feature := features.get(heading), dict) and "names" in feature:
            column[:] = map(dict(enumerate(feature["names"])).get, column)
    return [Table(schema.names, columns)]


def _cell(value: Any, keep: Callable[[bytes], Blob]) -> Any:
    match value:
        case bytes(content) | {"bytes": bytes(content)}:
            return keep(content)
        case {"bytes": None, "path": path}:
            return path
    return value
