"""Installed as a user installs it, away from the checkout."""

import asyncio
import os
import subprocess
import sys

import pytest

from tests.support.core import CHAT, QWEN
from tests.support.corpus import ROOT
from tests.support.process import started


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_demo_and_serve_run(source, engine, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    pip, sidecar = (tmp_path / "venv" / "bin" / name for name in ("pip", "sidecar"))
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([pip, "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("effort_sidecar-*.whl")
    subprocess.run([pip, "install", "--quiet", "-c", ROOT / "constraints.txt", package], check=True)

    demo = subprocess.run([sidecar, "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert demo.returncode == 0 and "asked=high, tier=xhigh, reason=rounded-up" in demo.stdout
    command = [sidecar, "serve", "--port", 0, "--upstream", engine.url]
    with started(command, cwd=tmp_path) as running:
        request = {"model": QWEN, "messages": [], "reasoning_effort": "high"}
        assert (await asyncio.to_thread(running.call, CHAT, request)).status == 200
    assert engine.seen[-1].body["chat_template_kwargs"]["reasoning_effort"] == "xhigh"


# Each of these leans on a library's finer points, and together they use every dependency.
ON_THE_OLDEST = (
    "tests/test_outline.py",
    "tests/config",
    "tests/proxy/test_relay.py",
    "tests/proxy/test_bodies.py",
    "tests/proxy/test_visibility.py",
    "tests/cli/test_commands.py::test_demo",
    "tests/template/test_target.py",
)


def test_the_oldest_dependencies_that_are_allowed_work(tmp_path):
    """pip keeps what an environment already has, and an engine's has old releases."""
    oldest = ["--resolution=lowest-direct", "--requirements", ROOT / "pyproject.toml"]
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--target", tmp_path]
    subprocess.run([*install, "--compile-bytecode", *oldest], check=True)
    # They come first on the path, and the tools for testing are still this environment's.
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "EXAMPLES": "50"}
    tests = [sys.executable, "-m", "pytest", "-q", "--numprocesses=2", *ON_THE_OLDEST]
    tests += ["-p", "no:huggingface_hub"]  # a plugin that only its newer release has
    subprocess.run(tests, cwd=ROOT, env=environment, check=True)
