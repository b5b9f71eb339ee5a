"""Installed as a user installs it, away from the checkout."""

import subprocess
import sys

import pytest

from tests.support.corpus import ROOT
from tests.support.process import started


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_and_serve_run(source, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    pip, sidecar = (tmp_path / "venv" / "bin" / name for name in ("pip", "sidecar"))
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([pip, "wheel", "--quiet", "--no-deps", "-w", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("effort_sidecar-*.whl")
    subprocess.run([pip, "install", "--quiet", "-c", ROOT / "constraints.txt", package], check=True)

    demo = subprocess.run([sidecar, "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert demo.returncode == 0 and "asked=high, tier=xhigh, reason=rounded-up" in demo.stdout
    with started([sidecar, "serve", "--port", 0], cwd=tmp_path) as running:
        assert running.call("/sidecar/healthz").status == 200
