"""Real coding agents, set up only from docs/clients.md, through the sidecar to real engines."""

import re
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.agents.install import AGENTS
from tests.support.corpus import ROOT, trl
from tests.support.process import COMMAND, started
from tests.support.real_engine import qwen_tier_in, releases, running

DOCS = (ROOT / "docs" / "clients.md").read_text()
QUESTION = "What is 2+2?"
# The section, the file that its block goes in, the command, and how the docs ask for low.
CLIENTS = {
    "claude": ("Claude Code", "profile", ". ~/profile; claude -p", "--effort low"),
    "codex": (
        "Codex",
        ".codex/config.toml",
        "SIDECAR_KEY=dummy codex exec --skip-git-repo-check",
        "-c model_reasoning_effort=low",
    ),
    "opencode": ("opencode", ".config/opencode/opencode.json", "opencode run", "--variant low"),
}


@pytest.fixture(scope="module", params=releases("vllm", "sglang"), ids=str)
def real(request):
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "run this with `make agents`, which leaves only loopback"
    with (
        running(request.param, trl("qwen3_8_v2"), "--api-key", "dummy") as engine,
        started([*COMMAND, "serve", "--upstream", engine.url]),
    ):
        yield engine


@pytest.mark.parametrize("level", ["default", "low"])
@pytest.mark.parametrize("agent", CLIENTS)
def test_a_turn(real, agent, level, tmp_path):
    section, file, command, low = CLIENTS[agent]
    text = DOCS.partition(f"## {section}\n")[2].partition("\n## ")[0]
    assert low in text
    (settings := tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    settings.write_text(re.search(r"```\w+\n(.*?)```", text, re.S)[1])
    (project := tmp_path / "project").mkdir()
    folders = (
        AGENTS / "node_modules" / ".bin",
        Path(shutil.which("node")).parent,
        "/usr/bin",
        "/bin",
    )
    env = {"HOME": str(tmp_path), "PATH": ":".join(map(str, folders))}

    with real.prompts() as prompts:
        line = f"{command} {low if level == 'low' else ''} '{QUESTION}'"
        options = {
            "stdin": subprocess.DEVNULL,
            "capture_output": True,
            "text": True,
            "timeout": 300,
        }
        result = subprocess.run(line, shell=True, env=env, cwd=project, **options)
    assert result.returncode == 0 and "The answer is 4." in result.stdout, result.stderr

    default = "medium" if (agent, real.release.kind) == ("codex", "sglang") else "xhigh"
    turn = max((prompt for prompt in prompts if QUESTION in prompt), key=len)
    assert qwen_tier_in(turn) == ("low" if level == "low" else default)
