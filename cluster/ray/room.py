"""How many workers a run can have just now. While that is too few, the autoscaler is asked for the rest."""

from t2igan.cluster.ray import nodes
from t2igan.cluster.ray.demand import Demand
from t2igan.cluster.run.config.train import TrainConfig


class Room:
    def __init__(self, config: TrainConfig, on_gpu: bool) -> None:
        self.on_gpu = on_gpu
        self.counts = config.worker_counts
        self._demand: Demand | None = None
        self._aim = 0

    def for_more_than(self, running: int) -> int:
        """The count to go on with in place of the `running` workers, or 0 if no larger one is to be had yet."""
        if not (larger := [count for count in self.counts if count > running]):
            return 0
        if self._demand and self._demand.is_met():
            return self._aim
        # What other jobs hold counts: the run waits its turn for them, and shrinks only for nodes that are gone.
        if running < (count := self._fitting()) <= running + nodes.free_slots(self.on_gpu):
            return count
        if not self._demand or self._demand.will_be_met() is False:
            # The autoscaler meets a demand whole or not at all, so after a refusal ask for the next smaller count.
            wanted = [other for other in larger if other >= count]
            aim = max((other for other in wanted if other < self._aim), default=wanted[-1])
            if aim != self._aim:
                self.close()
                self._demand, self._aim = Demand(nodes.worker_bundle(self.on_gpu), aim - running), aim
        return 0

    def describe_wait(self) -> str:
        wanted = nodes.describe(self._fitting() or self.counts[0], self.on_gpu)
        return f"waiting for {wanted}, {nodes.free_slots(self.on_gpu)} free"

    def close(self) -> None:
        """Lets go of what is held for the workers, so that they can take it."""
        if self._demand:
            self._demand.close()
        self._demand, self._aim = None, 0

    def _fitting(self) -> int:
        slots = nodes.worker_slots(self.on_gpu)
        return max((count for count in self.counts if count <= slots), default=0)
