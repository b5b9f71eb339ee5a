"""Fetches everything that the agent tests need, since those then run with no network."""

import subprocess

from huggingface_hub import hf_hub_download

from tests.support.corpus import trl_folder
from tests.support.real_engine import CACHE, installed, releases

AGENTS = CACHE / "agents"
PACKAGES = ("@anthropic-ai/claude-code@2.1.358", "@openai/codex@0.177.4", "opencode-ai@1.19.5")

if __name__ == "__main__":
    subprocess.run(["npm", "install", "--prefix", AGENTS, *PACKAGES], check=True)
    for release in releases("vllm", "sglang"):
        installed(release)
    for name in ("config.json", "tokenizer.json"):
        hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)
    trl_folder()
