"""`train --init`: a new run that starts from another model's weights."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from upath import UPath

from t2igan.cluster.errors import RunError
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.directory import Run, find_snapshot
from t2igan.gan.files import bundle
from t2igan.shards import remote, storage
from t2igan.shards.dataset import Dataset

if TYPE_CHECKING:
    from torch import Tensor

    from t2igan.gan.task import Task
    from t2igan.gan.text.pair import Encoders

LEAST_SHARE_THAT_FITS = 0.5  # Of the earlier generator's values, at a higher resolution.


@dataclass(frozen=True)
class WarmStart:
    source: str
    tensors: "dict[str, Tensor]"  # By network, then by name.
    encoders: "Encoders | None"  # DAMSM, whose features alone the generator understands.

    def store(self, run: Run) -> None:
        """In the run, so that it never depends on another's files."""
        if self.encoders:
            fields = {"step": 0, "r_precision": 0.0, "text": self.encoders.text.description()}
            run.encoders.publish(0, bundle.pack("encoder", fields, self.encoders.tensors()))
            for step in run.encoders.steps()[1:]:
                run.encoders.remove(step)
        run.warm_start.publish(0, bundle.pack("checkpoint", {"step": 0, "source": self.source}, self.tensors))


@dataclass(frozen=True)
class Init:
    source: str  # A run, a snapshot, or a model on the Hub.

    def prepared(self, config: RunConfig, dataset: Dataset) -> WarmStart:
        """From a run's last checkpoint, or from a snapshot, which holds only the generator."""
        from t2igan.gan.text.pair import Encoders

        source = self.source
        fields, tensors = bundle.unpack(find_snapshot(source), "snapshot")
        _require_same_kind(source, fields, config, dataset)
        encoders = Encoders.restore(fields["text"], tensors)
        weights = bundle.with_prefix("generator", bundle.under("generator", tensors))
        if not source.startswith("hf://") and (step := (series := Run(source).checkpoints["gan"]).latest()):
            weights = _networks_of(bundle.unpack(series[step], "checkpoint")[1])
        _require_fit(source, fields["model"], bundle.under("generator", weights), config, encoders)
        return WarmStart(source, weights, encoders if config.encoder.traits.is_pair else None)


Origin = UPath | Init | None  # What a new run starts from. A path is a checkpoint to branch from.


def origin_of(branch: str | None, init: str | None) -> Origin:
    if branch and init:
        raise RunError("Give --from, to go on from a checkpoint, or --init, to start anew from a model's weights.")
    return storage.locate(branch) if branch else Init(remote.without_login(init)) if init else None


def copy_into(task: "Task", folder: UPath) -> str:
    """Every tensor whose name and shape match. Returns a line that says what was copied."""
    fields, tensors = bundle.unpack(folder, "checkpoint")
    counts = []
    for name, trainable in task.networks.items():
        fitting = _fitting(bundle.under(name, tensors), trainable.module.state_dict())
        trainable.module.load_state_dict(fitting, strict=False)
        parameters = dict(trainable.module.named_parameters())
        counts.append(f"{len(parameters.keys() & fitting)} of {len(parameters)} tensors of the {name}")
    return f"Copied from {fields['source']}: {', '.join(counts)}."


def _networks_of(checkpoint: "dict[str, Tensor]") -> "dict[str, Tensor]":
    parts = ((key.split(".", 2), tensor) for key, tensor in checkpoint.items() if not key.startswith("average."))
    return {f"{key[0]}.{key[2]}": tensor for key, tensor in parts if key[1] in ("weights", "buffers")}


def _fitting(earlier: "dict[str, Tensor]", own: "dict[str, Tensor]") -> "dict[str, Tensor]":
    return {name: tensor for name, tensor in earlier.items() if name in own and own[name].shape == tensor.shape}


def _require_same_kind(source: str, fields: dict[str, Any], config: RunConfig, dataset: Dataset) -> None:
    model, text = fields["model"], fields["text"]
    for key, then, now in (
        ("model.name", model["name"], config.model.name),
        ("encoder.kind", text["kind"], config.encoder.kind),
    ):
        if then != now:
            raise RunError(f"--init needs the same model, but {key} is {then} in {source}, and {now} here.")
    if model["resolution"] > config.model.resolution:
        raise RunError(
            f"--init needs the same or a higher resolution, but {source} makes {model['resolution']} px images. "
            f"Set model.resolution={model['resolution']}."
        )
    if config.encoder.traits.takes_vectors and text["size"] != dataset.manifest.vector_size:
        raise RunError(f"{source} reads vectors of {text['size']} values, but the data's have another length.")


def _require_fit(
    source: str, model: dict[str, Any], earlier: "dict[str, Tensor]", config: RunConfig, encoders: "Encoders"
) -> None:
    fitting = _fitting(earlier, config.model.build_generator(encoders.text).state_dict())
    share = sum(tensor.numel() for tensor in fitting.values()) / sum(tensor.numel() for tensor in earlier.values())
    if share >= (1 if model["resolution"] == config.model.resolution else LEAST_SHARE_THAT_FITS):
        return
    own = config.model.model_dump()
    shaping = (key for key, value in own.items() if not isinstance(value, float) and model.get(key, value) != value)
    differences = "; ".join(f"model.{key} was {model[key]}, now {own[key]}" for key in shaping)
    grow = "\nFor each doubling of the resolution, add one to model.stages." if "stages" in own else ""
    raise RunError(
        f"--init needs the same model, but only {int(100 * share)}% of the generator in {source} fits: "
        f"{differences}.{grow if model['resolution'] < own['resolution'] else ''}"
    )
