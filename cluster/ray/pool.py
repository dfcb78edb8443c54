"""The Ray Serve pool that turns chunks of images into features."""

import contextlib
import logging
import os
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

import ray
from ray import serve

from t2igan.cluster import machine
from t2igan.cluster.errors import USER_ERRORS, RunError
from t2igan.cluster.evaluation.chunks import Chunk, Extract, Findings
from t2igan.cluster.ray import internals, nodes
from t2igan.cluster.ray.connection import travelling_environment
from t2igan.cluster.run.config.evaluation import EvalConfig

IDLE_SECONDS = 120
CHUNK_SECONDS = 1800  # Includes waiting for a replica to be scheduled and to start.
CHUNK_ATTEMPTS = 3

Answer = tuple[str, Findings]  # Which replica, and what it found.


class Scorer:
    def __init__(self) -> None:
        internals.keep_replica_port_on_node_address()
        # On a CPU that training shares, scoring takes what is left over, and its threads sleep instead of spinning.
        os.nice(10)
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        if not ray.get_gpu_ids():
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # Ray leaves the trainers' GPUs in sight.
        import torch

        from t2igan.cluster.evaluation.features import FeatureWorker

        torch.set_num_threads(machine.cores())
        self.worker = FeatureWorker()

    def __call__(self, chunk: Chunk) -> Answer:
        return serve.get_replica_context().replica_id.unique_id, self.worker(chunk)


@contextlib.contextmanager
def scoring_pool(
    name: str, config: EvalConfig, gpus_taken: int = 0, training_over: threading.Event | None = None
) -> Iterator[Extract]:
    """`name` must be this user's own: Serve applications of one name replace each other."""
    for resource, wanted in ("GPU", config.gpus not in ("auto", 0)), (config.resource, bool(config.resource)):
        if wanted and not nodes.could_offer(resource):
            raise RunError(
                f"Scoring asks for the resource {resource}, which no node has. Change eval.gpus or eval.resource."
            )
    spare_gpu = ray.cluster_resources().get("GPU", 0) > gpus_taken
    deployment = serve.deployment(
        Scorer,
        ray_actor_options={
            "num_cpus": 0,  # A CPU held here could keep a trainer waiting.
            "num_gpus": 0.5 * spare_gpu if config.gpus == "auto" else config.gpus,
            "resources": {config.resource: 0.001} if config.resource else {},
            "runtime_env": {"env_vars": travelling_environment() | machine.ONE_ARENA},
        },
        max_ongoing_requests=1,
        graceful_shutdown_wait_loop_s=0.1,
        graceful_shutdown_timeout_s=1,
        health_check_timeout_s=CHUNK_SECONDS,
        logging_config={"enable_access_log": False},
        autoscaling_config={
            "min_replicas": 0,
            "max_replicas": config.replicas,
            "target_ongoing_requests": 1,
            "upscale_delay_s": 0,
            "upscaling_factor": config.replicas,  # From none straight to all: a snapshot has work for each.
            "downscale_delay_s": IDLE_SECONDS,
            "look_back_period_s": 4,
            "metrics_interval_s": 1,
        },
    )
    serve.start(proxy_location="Disabled")
    handle = serve.run(deployment.bind(), name=name, route_prefix=None)

    def result(chunk: Chunk, response: Any) -> Answer:
        for _ in range(CHUNK_ATTEMPTS - 1):
            with contextlib.suppress(ray.exceptions.RayActorError):  # Its replica died; Serve starts another.
                return _unwrapped(response)
            response = handle.remote(chunk)
        return _unwrapped(response)

    def answers(chunks: list[Chunk]) -> Iterator[Answer]:
        sent: deque[tuple[Chunk, Any]] = deque()
        for chunk in chunks:
            sent.append((chunk, handle.remote(chunk)))
            if len(sent) > 2 * config.replicas:
                yield result(*sent.popleft())
        while sent:
            yield result(*sent.popleft())

    def extract(chunks: list[Chunk]) -> Iterator[Findings]:
        replicas = set()
        for replica, features in answers(chunks):
            replicas.add(replica)
            yield features
        logging.getLogger("ray.serve").info("%d chunks were scored on %d replicas.", len(chunks), len(replicas))

    try:
        yield extract
    finally:
        handle.shutdown()
        internals.delete_application_soon(name)  # Not `serve.shutdown()`, which ends other runs' pools too.


def _unwrapped(response: Any) -> Answer:
    try:
        return response.result(timeout_s=CHUNK_SECONDS)
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, USER_ERRORS):
            raise error.cause from None
        raise
