"""Real Ray clusters, whose nodes are in network namespaces with no link but to each other."""

import json
import os
import secrets
import subprocess
import sys
import tempfile

from tests import support
from tests.support import wait_until

ADDRESSES = "192.0.2.1", "192.0.2.2"
HEAD = f"{ADDRESSES[0]}:6379"


class Cluster:
    def __init__(self, folder, stack):
        support.require_namespaces()
        self.folder, self.stack, self.nodes = folder, stack, {}
        self.spaces = [f"t2igan-{secrets.token_hex(4)}-{number}" for number in range(2)]
        (folder / "head-only").mkdir()
        self.environment = {key: value for key, value in os.environ.items() if key != "GLOO_SOCKET_IFNAME"} | {
            "PATH": f"{support.BIN}:{os.environ['PATH']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "RAY_health_check_timeout_ms": "2000",  # Only so that the test need not wait a minute for a lost node.
            "RAY_health_check_period_ms": "1000",
            "RAY_worker_niceness": "0",
            "HF_HUB_OFFLINE": "1",
            "HOME": str(folder),
        }
        (folder / "ray_bootstrap_config.yaml").write_text("{}")  # Keeps Ray from probing for a cloud.
        for space in self.spaces:
            subprocess.run(["ip", "netns", "add", space], check=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", space])
        self.ip(0, "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", self.spaces[1])
        for node, address in enumerate(ADDRESSES):
            self.ip(node, "address", "add", f"{address}/24", "dev", "wire")
            for link in "lo", "wire":
                self.ip(node, "link", "set", link, "up")

    def ip(self, node, *arguments):
        subprocess.run(["ip", "-n", self.spaces[node], *arguments], check=True)

    def start(self, *command, node=0, **environment):
        log = self.folder / f"{len(list(self.folder.glob('*.log')))}.log"
        inside = ["ip", "netns", "exec", self.spaces[node], *command]
        return self.stack.enter_context(
            support.Started(inside, log, env=self.environment | environment, cwd=self.folder)
        )

    def scratch(self):
        """With a short path, for Ray's sockets."""
        return self.stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True))

    def start_node(self, node, *options, **environment):
        ray = [
            "ray",
            "start",
            "--block",
            "--num-cpus=1",
            f"--node-ip-address={ADDRESSES[node]}",
            f"--temp-dir={self.scratch()}",
        ]
        ray += ["--object-store-memory=200000000", f"--address={HEAD}" if node else "--head", *options]
        hidden = ["sh", "-c", 'mount -t tmpfs tmpfs head-only && exec "$@"', "sh"] if node else []
        self.nodes[node] = process = self.start(*hidden, *ray, node=node, **environment)
        wait_until(lambda: "Ray runtime started" in process.output(), 300, process)

    def ask(self, expression, before=""):
        answer = self.folder / "answer.json"  # Not printed: Ray adds lines of its own at any time.
        script = f"import json, pathlib, ray\nray.init('{HEAD}')\n{before}\n"
        script += f"pathlib.Path('{answer}').write_text(json.dumps({expression}))"
        self.start(sys.executable, "-c", script).succeeds()
        return json.loads(answer.read_text())
