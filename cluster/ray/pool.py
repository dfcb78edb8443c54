"""The Ray Serve pool that turns chunks of images into features."""

import contextlib
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import ray
from ray import serve

from t2igan.cluster import machine
from t2igan.cluster.errors import USER_ERRORS, RunError, Stopped
from t2igan.cluster.evaluation.chunks import Chunk, Extract, Findings
from t2igan.cluster.ray import internals, nodes
from t2igan.cluster.ray.connection import travelling_environment
from t2igan.cluster.ray.placement import Placement, Placer, Training
from t2igan.cluster.run.config.evaluation import EvalConfig
from t2igan.gan import plugins

IDLE_SECONDS = 120
LOOK_AROUND_SECONDS = 3
# For one answer, which includes waiting for a replica to be scheduled and to start.
PLACEMENT_SECONDS, CHUNK_SECONDS = 300, 1800
CHUNK_ATTEMPTS = 3

Answer = tuple[str, Findings]  # Which replica, and what it found.


class Scorer:
    def __init__(self, trainers_gpu: str) -> None:
        internals.keep_replica_port_on_node_address()
        # On a CPU that training shares, scoring takes what is left over, and its threads sleep instead of spinning.
        os.nice(10)
        os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
        if not ray.get_gpu_ids():
            os.environ["CUDA_VISIBLE_DEVICES"] = trainers_gpu  # Ray leaves all of the node's GPUs in sight.
        import torch

        from t2igan.cluster.evaluation.features import FeatureWorker
        from t2igan.cluster.evaluation.guest import GuestWorker

        plugins.load_sources(plugins.inherited())  # A chunk may name their classes, and is unpickled before the call.
        torch.set_num_threads(machine.cores())
        self.worker = GuestWorker() if trainers_gpu else FeatureWorker()

    def __call__(self, chunk: Chunk) -> Answer:
        return serve.get_replica_context().replica_id.unique_id, self.worker(chunk)


@contextlib.contextmanager
def scoring_pool(name: str, config: EvalConfig, training: Training | None = None) -> Iterator[Extract]:
    """`name` must be this user's own: Serve applications of one name replace each other."""
    for resource, wanted in ("GPU", config.gpus not in ("auto", 0)), (config.resource, bool(config.resource)):
        if wanted and not nodes.could_offer(resource):
            raise RunError(
                f"Scoring asks for the resource {resource}, which no node has. Change eval.gpus or eval.resource."
            )
    # The first to start Serve decides on proxies for everyone, so a shared cluster gets Serve's default.
    with contextlib.suppress(ray.exceptions.ActorAlreadyExistsError):  # Another run has just started it.
        serve.start(proxy_location="Disabled" if nodes.is_embedded() else "EveryNode")
    with contextlib.closing(Pool(name, config, Placer(config, training))) as pool:
        yield pool.extract


class _Moved(Exception):
    """The replicas should now be elsewhere."""


class Pool:
    def __init__(self, name: str, config: EvalConfig, placer: Placer) -> None:
        self.name, self.config, self.placer = name, config, placer
        self._placement: Placement | None = None
        self._handle: Any = None
        self._looked, self._is_closed, self._changing = 0.0, False, threading.Lock()

    def extract(self, chunks: list[Chunk]) -> Iterator[Findings]:
        """A move in the middle of a score keeps the chunks that are done."""
        replicas: list[str] = []
        while len(replicas) < len(chunks):
            self._move_to(placement := self.placer.best())
            with contextlib.suppress(_Moved):
                for replica, findings in self._answers(chunks[len(replicas) :], placement):
                    replicas.append(replica)
                    yield findings
        logging.getLogger("ray.serve").info("%d chunks were scored on %d replicas.", len(chunks), len(set(replicas)))

    def close(self) -> None:
        with self._changing:
            self._is_closed = True
            if self._handle:
                self._handle.shutdown()
                internals.delete_application_soon(self.name)  # `serve.shutdown()` would end other runs' pools too.

    def _answers(self, chunks: list[Chunk], placement: Placement) -> Iterator[Answer]:
        sent: deque[tuple[Chunk, Any]] = deque()
        try:
            for chunk in chunks:
                sent.append((chunk, self._handle.remote(chunk)))
                if len(sent) > 2 * placement.replicas:
                    yield self._answer(*sent.popleft(), placement)
            while sent:
                yield self._answer(*sent.popleft(), placement)
        finally:
            for _, response in sent:
                response.cancel()

    def _answer(self, chunk: Chunk, response: Any, placement: Placement) -> Answer:
        asked, attempts = time.monotonic(), 1
        while (now := time.monotonic()) < asked + CHUNK_SECONDS:
            if now > asked + PLACEMENT_SECONDS:
                self.placer.give_up(placement)
            if now > self._looked + LOOK_AROUND_SECONDS:
                self._looked = now
                if self._is_closed or self.placer.best() != placement:
                    response.cancel()
                    raise _Moved
            try:
                return response.result(timeout_s=LOOK_AROUND_SECONDS)
            except ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, USER_ERRORS):
                    raise error.cause from None
                raise
            except TimeoutError:
                continue
            except ray.exceptions.RayActorError:  # Its replica died; Serve starts another.
                if attempts == CHUNK_ATTEMPTS:
                    raise
                response, attempts = self._handle.remote(chunk), attempts + 1
        response.cancel()
        raise RunError(f"No scoring replica answered in {CHUNK_SECONDS // 60} minutes.")

    def _move_to(self, placement: Placement) -> None:
        with self._changing:
            if self._is_closed:
                raise Stopped
            if placement == self._placement:
                return
            if self._handle:
                self._handle.shutdown()
                self._handle = self._placement = None
                serve.delete(self.name)
            self._handle = serve.run(self._application(placement), name=self.name, route_prefix=None)
            self._placement = placement

    def _application(self, placement: Placement) -> Any:
        return serve.deployment(
            Scorer,
            ray_actor_options={
                "num_cpus": 0,  # A CPU held here could keep a trainer waiting.
                "resources": {self.config.resource: 0.001} if self.config.resource else {},
                "runtime_env": {"env_vars": travelling_environment() | machine.ONE_ARENA},
                **placement.actor_options(),
            },
            max_ongoing_requests=1,
            graceful_shutdown_wait_loop_s=0.1,
            graceful_shutdown_timeout_s=1,
            health_check_timeout_s=CHUNK_SECONDS,
            logging_config={"enable_access_log": False},
            autoscaling_config={
                "min_replicas": 0,
                "max_replicas": placement.replicas,
                "target_ongoing_requests": 1,
                "upscale_delay_s": 0,
                "upscaling_factor": placement.replicas,  # From none straight to all: a snapshot has work for each.
                "downscale_delay_s": IDLE_SECONDS,
                "look_back_period_s": 4,
                "metrics_interval_s": 1,
            },
        ).bind(placement.trainers_gpu)
