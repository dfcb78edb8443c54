"""What the workers are told, and what they measure. It crosses process borders, so it holds no tensors."""

from dataclasses import dataclass

from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.run.config.length import Done
from t2igan.cluster.run.directory import PhaseName


@dataclass(frozen=True)
class Brief:
    config: RunConfig
    data: str
    encoder_done: Done  # What a run that exists already, or a branch, has behind it.
    gan_done: Done
    encoder: dict[str, bytes] | None  # The files of the DAMSM that the run has, if it need not pretrain one.
    seconds: float  # For which to time the steps.


@dataclass(frozen=True)
class Agreement:
    """Of one update's gradient with the one in plain fp32 on the CPU."""

    network: str
    cosine: float
    norm_ratio: float
    agrees: bool


@dataclass(frozen=True)
class Comparison:
    agreements: list[Agreement]
    cure: tuple[str, ...] = ()  # Settings under which gradients that disagreed did agree.


@dataclass(frozen=True)
class PhaseTrial:
    name: PhaseName
    batch_size: int
    steps: int  # In all, those behind included.
    steps_left: int
    start_seconds: float  # Building, compiling and warming up.
    step_seconds: float  # The mean over the run.
    publications: int  # Snapshots, or validations of the encoder, that are still to come.
    publish_seconds: float
    published_bytes: int
    grid_bytes: int
    checkpoint_seconds: float
    checkpoint_bytes: int
    wait_seconds: list[float]  # For data, in a step, by rank.
    alone_seconds: list[float]  # Of a step in which the ranks exchange nothing, by rank.
    exchange_seconds: float  # What a step takes beyond the slowest of those.
    non_finite: list[str]
    precision: str
    fast_paths: list[str]
    comparison: Comparison | None


@dataclass(frozen=True)
class ScoringPlace:
    name: str
    on_gpu: bool
    slows_training: bool  # Whether it computes on what a trainer computes on.


@dataclass(frozen=True)
class ScoringTrial:
    place: ScoringPlace
    start_seconds: float  # Loading the networks.
    real_seconds: float  # The real images' features, which are made once.
    score_seconds: float


@dataclass(frozen=True)
class Machine:
    """One rank's."""

    host: str
    device: str
    peak_bytes: int
    memory_bytes: int  # The GPU's, or the host's.
    has_rdma: bool


@dataclass(frozen=True)
class Findings:
    seconds: float  # That the trial took.
    on_gpu: bool
    phases: list[PhaseTrial]
    machines: list[Machine]
    transports: list[str]
    scoring: ScoringTrial | None
    notices: list[str]
