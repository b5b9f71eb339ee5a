"""Runs the command line and environment that each deployment file really holds."""

import asyncio
import json
import re
import shlex
import socket
import subprocess
import sys

import pytest
import yaml

from sidecar.config.settings import Settings
from tests.support.core import CHAT
from tests.support.corpus import ROOT
from tests.support.mock_engine import until
from tests.support.process import COMMAND, free_port, started
from tests.support.wire import HELLO

DEPLOY = ROOT / "deploy"
UNIT = (DEPLOY / "systemd" / "sidecar.service").read_text()
DOCKERFILE = (ROOT / "Dockerfile").read_text()
BASE = DEPLOY / "kubernetes" / "base"
POD = yaml.safe_load((BASE / "deployment.yaml").read_text())["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]


def unit(key):
    return re.findall(rf"^{key}=(.*)$", UNIT, re.M)


def image(instruction):
    return json.loads(re.search(rf"^{instruction} (\[.*)$", DOCKERFILE, re.M)[1])


UNIT_ENV = dict(line.split("=") for line in unit("Environment"))
IMAGE_ENV = dict(re.findall(r"^ENV (SIDECAR_\w+)=(\S+)$", DOCKERFILE, re.M))
POD_ENV = {**IMAGE_ENV, **{item["name"]: item["value"] for item in CONTAINER["env"]}}
POD_PROBES = [
    CONTAINER[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")
]
SCRAPED = yaml.safe_load((BASE / "podmonitor.yaml").read_text())["spec"]["podMetricsEndpoints"]


def here(command, config_folder):
    """The same command, with this checkout's program and config file."""
    assert command[0].endswith("sidecar")
    return [*COMMAND, *(word.replace("/etc/sidecar", str(config_folder)) for word in command[1:])]


DEPLOYMENTS = {
    "systemd": (
        here(shlex.split(unit("ExecStart")[0]), DEPLOY / "systemd"),
        UNIT_ENV,
        ["/sidecar/readyz"],
    ),
    "kubernetes": (
        here(image("ENTRYPOINT") + CONTAINER["args"], BASE),
        POD_ENV,
        POD_PROBES + [e["path"] for e in SCRAPED],
    ),
    "docker": (here(image("ENTRYPOINT") + image("CMD"), None), IMAGE_ENV, ["/sidecar/healthz"]),
}


@pytest.mark.parametrize("name", DEPLOYMENTS)
async def test_it_serves_and_refuses_a_keyless_invocation(engine, name):
    command, env, probes = DEPLOYMENTS[name]
    engine.key = "key"
    with started([*command, "--port", 0, "--upstream", engine.url], env) as sidecar:

        async def status(*request):
            return (await asyncio.to_thread(sidecar.call, *request)).status

        assert [await status(path) for path in probes] == [200] * len(probes)
        assert await status(CHAT, HELLO, {"Authorization": "Bearer key"}) == 200
        assert (await status(CHAT, HELLO), await status("/invocations", HELLO)) == (401, 403)
    assert "/invocations" not in [seen.target for seen in engine.seen]


async def test_the_unit_is_told_when_it_is_ready_and_its_reload_works(tmp_path):
    command, env, _ = DEPLOYMENTS["systemd"]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := str(tmp_path / "notify"))
        systemd.settimeout(20)
        with started([*command, "--port", 0], {**env, "NOTIFY_SOCKET": address}) as sidecar:
            assert systemd.recv(100) == b"READY=1"
            check, signal = (
                line.replace("$MAINPID", str(sidecar.process.pid)) for line in unit("ExecReload")
            )
            subprocess.run(here(shlex.split(check), DEPLOY / "systemd"), check=True)
            subprocess.run(signal.removeprefix("/bin/"), shell=True, check=True)
            await until(lambda: "Reloaded" in sidecar.log)
            sidecar.process.terminate()
            assert (systemd.recv(100), sidecar.process.wait(20)) == (b"STOPPING=1", 0)


def test_the_images_health_check_passes_only_while_it_serves():
    command, env, _ = DEPLOYMENTS["docker"]
    env = {**env, "SIDECAR_PORT": str(free_port())}
    check = [sys.executable, *image("HEALTHCHECK CMD")[1:]]
    with started(command, env):
        assert subprocess.run(check, env=env).returncode == 0
    assert subprocess.run(check, env=env, capture_output=True).returncode == 1


def test_every_stop_timeout_outlasts_its_drain():
    assert int(unit("TimeoutStopSec")[0]) > int(UNIT_ENV["SIDECAR_DRAIN"])
    pause = CONTAINER["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert POD["terminationGracePeriodSeconds"] > pause + int(POD_ENV["SIDECAR_DRAIN"])
    assert int(COMPOSE["sidecar"]["stop_grace_period"].removesuffix("s")) > Settings.drain


def test_ports_agree_and_every_engine_listens_on_loopback_only():
    assert CONTAINER["ports"][0]["containerPort"] == int(POD_ENV["SIDECAR_PORT"])
    patches = (
        yaml.safe_load(path.read_text()) for path in BASE.parent.glob("overlays/*/engine.yaml")
    )
    engines = [patch["spec"]["template"]["spec"]["initContainers"][0]["args"] for patch in patches]
    assert len(engines) == 2
    for arguments in (*engines, COMPOSE["engine"]["command"]):
        assert {"--host=127.0.0.1", "--port=8000"} <= set(arguments)
