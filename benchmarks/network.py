"""`python -m benchmarks.network SHARDS`: how long two nodes wait for gradients on a slow link. It needs root."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import cyclopts

ADDRESSES = "192.0.2.1", "192.0.2.2"
# Many weights for little arithmetic, as a GPU has them, and nothing but steps.
SETTINGS = (
    *("model.discriminator_width=64", "model.generator_width=16", "train.batch_size=8", "train.precision=fp32"),
    *("encoder.steps=1", "encoder.batch_size=8", "train.steps=100000", "train.log_every=1", "eval.every=0"),
    "checkpoint.every=0",
)
STEPS_A_TURN = 4  # The first is left out, since the link changed during it.


class Link:
    """Two network namespaces, whose only link leads to each other."""

    def __init__(self, stack: contextlib.ExitStack) -> None:
        self.spaces = [f"t2igan-link-{os.getpid()}-{node}" for node in range(2)]
        for space in self.spaces:
            subprocess.run(["ip", "netns", "add", space], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", space])
        self._run(0, f"ip link add wire type veth peer name wire netns {self.spaces[1]}")
        for node, address in enumerate(ADDRESSES):
            for command in f"ip address add {address}/24 dev wire", "ip link set lo up", "ip link set wire up":
                self._run(node, command)

    def inside(self, node: int) -> list[str]:
        return ["ip", "netns", "exec", self.spaces[node]]

    def limit(self, megabits: int) -> None:
        """In each direction. At 0, there is no limit."""
        queue = f"tbf rate {megabits}mbit burst 512kb latency 200ms" if megabits else "pfifo"
        for node in range(2):
            self._run(node, f"tc qdisc replace dev wire root {queue}")

    def sent_bytes(self) -> int:
        return json.loads(self._run(0, "ip -json -stats link show wire"))[0]["stats64"]["tx"]["bytes"]

    def _run(self, node: int, command: str) -> bytes:
        return subprocess.check_output([*self.inside(node), *command.split()])


def main(
    shards: Path, *, megabits: list[int], set: list[str] | None = None, checkout: Path = Path(), rounds: int = 3
) -> None:
    """Trains a wide `msgan-small` on two workers. Waiting is what a step takes beyond one on the unlimited link.

    Parameters
    ----------
    shards
        Of 64 px or more.
    megabits
        A rate of the link, in Mbit/s. May be repeated.
    set
        One more setting. train.gradient_bits=16 gives a CPU the GPUs' default.
    checkout
        The t2igan to measure, which may be an earlier release.
    """
    seconds = defaultdict(list)
    with contextlib.ExitStack() as stack:
        run, link = Path(stack.enter_context(tempfile.TemporaryDirectory()), "run"), Link(stack)
        command = ["train", "msgan-small", f"--data={shards.resolve()}", f"--out={run}"]
        command += [f"--set={setting}" for setting in (*SETTINGS, *(set or []))]
        ranks = [stack.enter_context(_rank(link, node, command, checkout.resolve())) for node in range(2)]
        steps = _step_seconds(run / "metrics.jsonl", ranks)
        next(steps), next(steps)
        sent, turns = link.sent_bytes(), [0, *megabits] * rounds
        for rate in turns:
            link.limit(rate)
            seconds[rate] += [next(steps) for _ in range(STEPS_A_TURN)][1:]
        print(f"{(link.sent_bytes() - sent) / len(turns) / STEPS_A_TURN / 1e6:.1f} MB sent a step")
    print(f"unlimited: {(free := statistics.median(seconds[0])):.2f} s a step")
    for rate in megabits:
        print(f"{rate} Mbit/s: {(step := statistics.median(seconds[rate])):.2f} s a step, {step - free:.2f} s waiting")


@contextlib.contextmanager
def _rank(link: Link, node: int, command: list[str], checkout: Path) -> Iterator[subprocess.Popen]:
    """With the variables that torchrun would give it."""
    variables = {"TORCHELASTIC_RUN_ID": "link", "RANK": str(node), "WORLD_SIZE": "2", "LOCAL_RANK": "0"}
    variables |= {"MASTER_ADDR": ADDRESSES[0], "MASTER_PORT": "29500", "GLOO_SOCKET_IFNAME": "wire"}
    variables |= {"LOCAL_WORLD_SIZE": "2", "PYTHONPATH": str(checkout), "HF_HUB_OFFLINE": "1"}
    program = [*link.inside(node), sys.executable, "-m", "t2igan", *command]
    with subprocess.Popen(program, cwd=checkout, env=os.environ | variables, stdout=sys.stderr) as process:
        try:
            yield process
        finally:
            process.kill()


def _step_seconds(metrics: Path, ranks: list[subprocess.Popen]) -> Iterator[float]:
    seen = 0
    while all(rank.poll() is None for rank in ranks):
        time.sleep(0.05)
        texts = metrics.read_text().split("\n")[seen:-1] if metrics.exists() else []
        seen += len(texts)
        yield from (line["ranks"]["compute_seconds"][0] for line in map(json.loads, texts) if line["phase"] == "gan")
    raise SystemExit("A worker ended.")


if __name__ == "__main__":
    cyclopts.run(main)
