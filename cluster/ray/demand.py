"""Asks the autoscaler for nodes with a placement group. `request_resources` is one value that all runs would share."""

import contextlib
import threading
import time
from collections.abc import Callable

from ray.util import placement_group, placement_group_table, remove_placement_group

from t2igan.cluster.errors import Stopped
from t2igan.cluster.ray import internals

ANSWER_SECONDS = 60  # An autoscaler looks every five. One that is silent for this long is not there.


class Demand:
    """For `count` bundles of resources, which it holds once they are there. It ends with this process at the latest."""

    def __init__(self, bundle: dict[str, float], count: int) -> None:
        self.count, self._group = count, placement_group([bundle] * count)
        self._answer, self._asked = internals.AutoscalerAnswer(self._group), time.monotonic()

    def is_met(self) -> bool:
        return placement_group_table(self._group)["state"] == "CREATED"

    def will_be_met(self) -> bool | None:
        """None until that is known."""
        has_looked, answer = self._answer.get()
        if self.is_met():
            return True
        return False if not has_looked and time.monotonic() - self._asked > ANSWER_SECONDS else answer

    def close(self) -> None:
        remove_placement_group(self._group)


def can_grow(bundle: dict[str, float], lacking: Callable[[], int], stop: threading.Event) -> bool:
    """Whether the cluster has all that is wanted, or the autoscaler would add it. Asking may start the nodes.

    `lacking()` is how many bundles to ask for, or 0 once the nodes are there.
    """
    while count := lacking():
        with contextlib.closing(Demand(bundle, count)) as demand:
            while (answer := demand.will_be_met()) is None:
                _pause(stop)
            if not demand.is_met():
                return answer
        _pause(stop)  # It may have been met by what another job let go, with no new node. So look again.
    return True


def _pause(stop: threading.Event) -> None:
    if stop.wait(0.25):
        raise Stopped
