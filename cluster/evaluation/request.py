"""What to score, and how. Every mistake is found here, before any image is made."""

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from upath import UPath

from t2igan.cluster.errors import RunError
from t2igan.cluster.evaluation.chunks import Drawing, Images, Pairs, Shards
from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.config.evaluation import EvalConfig
from t2igan.cluster.run.journal import Line
from t2igan.gan.files import bundle
from t2igan.gan.registry import stored_model
from t2igan.gan.scores.extractors import Extractor
from t2igan.gan.scores.judges import INCEPTION, Judge, file_checksum
from t2igan.gan.scores.measure import Examples, Measure
from t2igan.gan.scores.protocols import PROTOCOLS
from t2igan.gan.scores.registry import ALL, ALWAYS, MEASURES
from t2igan.gan.scores.statistics import Statistics, read_statistics
from t2igan.gan.text.kinds import TEXT_ENCODERS
from t2igan.shards import storage
from t2igan.shards.dataset import Dataset
from t2igan.shards.sources.folder import Folder


@dataclass(frozen=True)
class Request:
    extractor: Extractor
    measures: dict[str, Measure]
    scored: Images
    real: Images | Statistics
    examples: dict[Examples, Pairs]
    facts: Line  # For the record.

    def resolved(self, judges: Iterable[Judge]) -> list[Judge]:
        return [self.extractor.judge if judge == INCEPTION else judge for judge in dict.fromkeys(judges)]


def of_snapshot(
    snapshot: UPath,
    dataset: Dataset,
    config: EvalConfig,
    *,
    split: str = "test",
    resolution: int | None = None,
    seed: int = 0,
    statistics: Path | None = None,
    protocol: str | None = None,
    cache_gb: float = 0,
) -> Request:
    """`cache_gb` is the limit of the shard cache. At 0, scoring reads what is there and evicts nothing."""
    fields, manifest = bundle.read_fields(snapshot, "snapshot"), dataset.manifest
    resolution = stored_model(fields).size_or_finest(resolution)
    dataset.require_resolution(resolution)
    _require_images(dataset, split, 1 if statistics else 2)
    has_own_encoders = TEXT_ENCODERS[fields["text"]["kind"]].is_pair
    measures = _measures(config.measures, dataset, statistics, has_own_encoders)
    shards = Shards(str(dataset.root), manifest.fingerprint, cache_gb)

    def real(split: str, most: int | None) -> Pairs:
        images = manifest.splits[split].images
        return Pairs(shards, split, resolution, min(most or images, images))

    facts = {"step": fields["step"]} | conditions(dataset, config, split, resolution, seed)
    if seed < 0:
        raise RunError(f"The seed must be 0 or more, not {seed}.")
    if protocol:
        if protocol not in PROTOCOLS:
            raise RunError(f"There is no protocol {protocol!r}. Choose from {', '.join(PROTOCOLS)}.")
        if not statistics or config.extractor != "torchvision" or split != "test":
            raise RunError(
                f"The {protocol} protocol takes the test split, the torchvision extractor, and as --reference the .npz "
                "file that its authors published."
            )
        rounds = PROTOCOLS[protocol].rounds.get(manifest.layout, 1)
        facts |= {"protocol": protocol, "samples": rounds * manifest.splits[split].images}
        del measures["is"]  # Theirs, where they give one, comes from other networks.
    drawing = Drawing(str(storage.locate(snapshot)), fields["sha256"], seed, protocol)
    examples = {e: real(e.split, e.most) for measure in measures.values() for e in measure.examples}
    scored = Pairs(shards, split, resolution, facts["samples"], drawing)
    request = Request(extractor_of(config), measures, scored, real(split, config.samples), examples, facts)
    return _complete(request, statistics)


def of_folder(images: Path, reference: Path, config: EvalConfig) -> Request:
    """`reference` is a folder too, or an .npz file of statistics."""
    statistics = reference if reference.suffix.lower() == ".npz" else None
    measures = _measures(config.measures, None, statistics)
    scored, real = _image_files(images), () if statistics else _image_files(reference)
    facts = _extractor_facts(config) | {"samples": len(scored), "real_samples": len(real)}
    facts |= {"images": str(images), "reference": str(reference)}
    return _complete(Request(extractor_of(config), measures, scored, real, {}, facts), statistics)


def conditions(dataset: Dataset, config: EvalConfig, split: str, resolution: int, seed: int = 0) -> Line:
    """All that a snapshot's score depends on, apart from the snapshot."""
    real_samples = min(config.samples, dataset.manifest.splits[split].images)
    data = {"data": dataset.manifest.fingerprint, "split": split, "resolution": resolution, "seed": seed}
    return _extractor_facts(config) | {"samples": config.samples, "real_samples": real_samples} | data


def check_scoring(config: RunConfig, dataset: Dataset) -> None:
    """Raises now, with the ways out, if a run's scoring would fail later."""
    for split in dataset.choice_split, "test":
        _require_images(dataset, split, 2, " Add some, or set eval.every=0.")
    extractor_of(config.eval).judge.files()
    for measure in _measures(config.eval.measures, dataset, None, TEXT_ENCODERS[config.encoder.kind].is_pair).values():
        for judge in measure.judges:
            judge.files()


def extractor_of(config: EvalConfig) -> Extractor:
    return Extractor(config.extractor, config.weights)


def _extractor_facts(config: EvalConfig) -> Line:
    return {"extractor": config.extractor, "extractor_sha256": extractor_of(config).checksum}


def _measures(
    names: Iterable[str], dataset: Dataset | None, statistics: Path | None, has_own_encoders: bool = False
) -> dict[str, Measure]:
    def obstacle(name: str) -> str | None:
        measure = MEASURES[name]
        if measure.needs_shards and not dataset:
            return f"{name} cannot be measured without captions and labels."
        if measure.real and statistics and name not in ALWAYS:
            return f"{name} needs real images, but {statistics} has only their statistics."
        if measure.needs_captions and dataset and not dataset.manifest.captioned:
            return f"{name} needs captions, and {dataset.root} has none."
        if measure.needs_labels and dataset and not dataset.manifest.classes:
            return f"{name} needs class labels, and {dataset.root} has none."
        return None

    chosen = [*ALWAYS]
    for name in names:
        chosen += [each for each in MEASURES if not obstacle(each)] if name == ALL else [name]
    for reason in filter(None, map(obstacle, chosen)):
        raise RunError(reason)
    return {name: (has_own_encoders and MEASURES[name].with_own_encoders) or MEASURES[name] for name in chosen}


def _complete(request: Request, statistics: Path | None) -> Request:
    """Fetches the other judges' weights, reads the statistics, and notes both."""
    judges = [judge for measure in request.measures.values() for judge in measure.judges]
    facts = request.facts | {f"{j.name.partition('_')[0]}_sha256": j.checksums[0] for j in judges if j.checksums}
    if not statistics:
        return dataclasses.replace(request, facts=facts)
    real = read_statistics(statistics, request.extractor)
    facts |= {"real_samples": None, "reference": str(statistics), "reference_sha256": file_checksum(statistics)}
    return dataclasses.replace(request, real=real, facts=facts | {"reference_extractor": real.extractor})


def _require_images(dataset: Dataset, split: str, fewest: int, mend: str = "") -> None:
    if split not in dataset.manifest.splits:
        raise RunError(f"{dataset.root} has no {split} split. It has {' and '.join(dataset.manifest.splits)}.")
    if dataset.manifest.splits[split].images < fewest:
        raise RunError(f"A score needs two images in the {split} split of {dataset.root}.{mend}")


def _image_files(folder: Path) -> tuple[str, ...]:
    names = Folder(folder).images if folder.is_dir() else []
    if len(names) < 2:
        raise RunError(f"{folder} is not a folder with at least two images.")
    return tuple(str(folder.resolve() / name) for name in names)
