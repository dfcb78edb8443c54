"""What can be checked of deploy/ without a container engine or Grafana."""

import json
import os
import re
import subprocess
import tomllib

import kubernetes_validate
import pytest
import requests
import yaml
from packaging.requirements import Requirement

from t2igan.cluster.monitor import telemetry
from t2igan.cluster.run.directory import Run
from t2igan.settings import load_config
from tests import support
from tests.support import wait_until

DEPLOY = support.REPOSITORY / "deploy"
RULES = yaml.safe_load((DEPLOY / "prometheus/alerts.yml").read_text())["groups"][0]["rules"]
QUERIES = [
    t["expr"]
    for panel in json.loads((DEPLOY / "grafana/dashboard.json").read_text())["panels"]
    for t in panel["targets"]
]


def test_each_alert_has_a_passing_test_and_a_runbook_entry():
    subprocess.run([support.program("promtool"), "test", "rules", DEPLOY / "prometheus/alerts.test.yml"], check=True)
    tested = {case["name"] for case in yaml.safe_load((DEPLOY / "prometheus/alerts.test.yml").read_text())["tests"]}
    documented = set(
        re.findall(r"^### (T2igan\w+)", (support.REPOSITORY / "docs/operations.md").read_text(), re.MULTILINE)
    )
    assert tested == documented == {rule["alert"] for rule in RULES}


def test_kubernetes_gets_the_same_alerts():
    manifest = yaml.safe_load((DEPLOY / "kuberay/alerts.yaml").read_text())
    assert (manifest["kind"], manifest["spec"]["groups"][0]["rules"]) == ("PrometheusRule", RULES)


def test_the_dashboard_shows_every_metric_and_the_alerts_use_no_others():
    def used(expressions):
        return set(re.findall(r"t2igan_(\w+)", " ".join(expressions)))

    assert used(QUERIES) == set(telemetry.METRICS) >= used(rule["expr"] for rule in RULES)


@pytest.mark.slow
def test_a_real_prometheus_finds_a_live_run_across_a_restart_and_answers_every_dashboard_query(shape_source, tmp_path):
    config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
    config |= {"global": {"scrape_interval": "1s"}, "rule_files": [str(DEPLOY / "prometheus/alerts.yml")]}
    config["scrape_configs"][0]["file_sd_configs"][0]["files"] = [f"{tmp_path}/targets/*.json"]
    (tmp_path / "targets").mkdir()
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address, environment = (
        f"127.0.0.1:{support.free_port()}",
        os.environ | {"T2IGAN_TARGETS": str(tmp_path / "targets")},
    )
    command = [
        support.program("prometheus"),
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=tsdb",
        f"--web.listen-address={address}",
    ]

    def ask(query):
        answer = requests.get(f"http://{address}/api/v1/query", {"query": query.replace("$run", ".+")})
        return answer.json()["data"]["result"]

    def ever(query):
        return ask(f"last_over_time(({query})[10m:1s])")

    run = Run(tmp_path / "run")
    arguments = support.train_arguments("shards", "run", "eval.every=200", "checkpoint.every=50", "train.steps=200")
    with support.Started(command, tmp_path / "prometheus.txt", cwd=tmp_path) as prometheus:
        wait_until(lambda: "ready to receive" in prometheus.output(), process=prometheus)
        for shards, size in ("shards", 32), ("large", 2048):  # The second lasts long enough to be scraped.
            command = ["prepare", shape_source, shards, f"--size={size}", "--workers=1"]
            with support.t2igan(tmp_path, *command, env=environment) as process:
                process.succeeds()
        with support.t2igan(tmp_path, *arguments, env=environment) as process:
            wait_until(lambda: ask('t2igan_step{phase="gan"} > 0'), process=process)
        wait_until(lambda: ask('up{run="run"} == 0'))
        with support.t2igan(tmp_path, *arguments, env=environment) as process:
            process.succeeds()
        wait_until(lambda: not [query for query in QUERIES if not ever(query)], 10)
        (restarts,) = ever("t2igan_restarts_total")
        assert restarts["value"][1] == "1"
        wait_until(lambda: float(ever("t2igan_fid")[0]["value"][1]) == run.scores.last()["fid"], 10)
    assert not list((tmp_path / "targets").iterdir())


def test_the_dockerfile_passes_hadolint_and_pins_every_dependency():
    subprocess.run([support.program("hadolint"), support.REPOSITORY / "Dockerfile"], check=True)
    pins = dict(re.findall(r"^([\w.-]+)==(\S+)", (DEPLOY / "requirements.txt").read_text(), re.MULTILINE))
    for needed in map(
        Requirement, tomllib.loads((support.REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    ):
        assert pins[needed.name] in needed.specifier


def test_compose_has_no_default_secret_and_publishes_only_guarded_ports():
    command = [support.program("docker-compose"), "--file", DEPLOY / "compose.yml", "config", "--format=json"]
    secrets = {"RAY_AUTH_TOKEN": "a", "GRAFANA_PASSWORD": "b", "T2IGAN_WORK": "/srv"}
    services = json.loads(subprocess.check_output(command, env=secrets))["services"]
    published = {
        (name, port["host_ip"], port["target"])
        for name, service in services.items()
        for port in service.get("ports", [])
    }
    assert published == {("ray", "127.0.0.1", 8265), ("grafana", "127.0.0.1", 3000)}
    for missing in secrets:
        assert subprocess.run(command, env=secrets | {missing: ""}, capture_output=True).returncode


def test_the_kuberay_manifests_hold_valid_pods_and_a_valid_command():
    spec = yaml.safe_load((DEPLOY / "kuberay/coco-job.yaml").read_text())["spec"]
    groups = [spec["rayClusterSpec"]["headGroupSpec"], *spec["rayClusterSpec"]["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **group["template"]} for group in groups]
    for manifest in [*pods, yaml.safe_load((DEPLOY / "kuberay/storage.yaml").read_text())]:
        kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)
    config = load_config("msgan-coco", re.findall(r"--set (\S+)", spec["entrypoint"]))
    gpus = groups[1]["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]
    assert config.train.workers == groups[1]["replicas"] * int(gpus)
    assert config.eval.resource in groups[2]["rayStartParams"]["resources"]
    training = groups[1]["template"]["spec"]
    variables = {variable["name"]: variable.get("value") for variable in training["containers"][0]["env"]}
    assert training["terminationGracePeriodSeconds"] > int(variables["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"]) >= 300
