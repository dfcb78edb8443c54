"""export."""

from pathlib import Path


def export(model: str, /, *, out: str, plugin: list[Path] | None = None) -> None:
    """Write a model as ONNX, with its tokenizer and a model card, and print their paths.

    Parameters
    ----------
    model
        A snapshot, or a run, whose best snapshot is used.
    out
        The folder for model.onnx, tokenizer.json and README.md. None of them is ever replaced.
    plugin
        A file that defines the model. May be repeated.
    """
    from t2igan.cluster.run.directory import find_snapshot
    from t2igan.gan import plugins
    from t2igan.shards import storage

    plugins.load(plugin or [])
    snapshot = find_snapshot(model)
    from t2igan.export import folder  # Imports torch, so only once the path is known to be good.

    print(*folder.export(snapshot, storage.locate(out)), sep="\n")
