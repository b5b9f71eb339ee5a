"""The deployment files before their own tools. Needs systemd-analyze, kubectl and docker-compose."""

import os
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from cloudcoil.models.prometheus_operator.v1 import PodMonitor

from tests.support.corpus import ROOT

DEPLOY = ROOT / "deploy"
# The first release on which the manifests' native sidecar and sleep hook are both on by default.
KUBERNETES = "1.30"


def output_of(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert (result.returncode, result.stderr) == (0, ""), result.stdout
    return result.stdout


def test_the_unit_verifies_and_is_hardened(tmp_path):
    text = (DEPLOY / "systemd" / "sidecar.service").read_text()
    unit = tmp_path / "sidecar.service"
    unit.write_text(text.replace("/opt/sidecar/bin", str(Path(sys.executable).parent)))
    assert output_of("systemd-analyze", "verify", unit) == ""
    score = output_of("systemd-analyze", "security", "--offline=true", "--threshold=15", unit)
    print(score.splitlines()[-1])


@pytest.mark.parametrize("overlay", ["vllm", "sglang"])
def test_an_overlay_builds_and_matches_the_schemas(overlay):
    built = output_of("kubectl", "kustomize", DEPLOY / "kubernetes" / "overlays" / overlay)
    objects = {item["kind"]: item for item in yaml.safe_load_all(built)}
    monitor = objects.pop("PodMonitor")
    # The model drops unknown keys, so getting everything back shows that there are none.
    assert (
        PodMonitor.model_validate(monitor).model_dump(by_alias=True, exclude_unset=True) == monitor
    )
    assert objects.keys() == {"ConfigMap", "Deployment", "Service"}
    for item in objects.values():
        kubernetes_validate.validate(item, KUBERNETES, strict=True)
    (engine,) = objects["Deployment"]["spec"]["template"]["spec"]["initContainers"]
    assert overlay in engine["image"] and engine["restartPolicy"] == "Always"


def test_the_compose_file_is_valid():
    env = {**os.environ, "ENGINE_API_KEY": "key"}
    assert "service:engine" in output_of(
        "docker-compose", "-f", DEPLOY / "compose.yaml", "config", env=env
    )
