"""The README's and the guides' commands run, and print the facts that the pages show.

On the other pages, the commands and the settings are only checked to be valid.
"""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from tests.docs.pages import GUIDES, PAGES, blocks, inline_code, steps
from tests.docs.terminal import parsed, terminal
from tests.support.corpus import ROOT, trl
from tests.support.process import wait_for

each_guide = pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)

# A block that begins with one of these needs what a test cannot have. tests/packaging and
# tests/deploy check the files that such blocks install.
NEEDS_MORE = ("make ", "python3 -m venv", "sudo ", "docker ", "kubectl ", "for pod in ")
NEEDS_MORE += ("printf %s YOUR_KEY | kubectl", "ENGINE_API_KEY=", "sidecar launch ")
NEEDS_REAL_WEIGHTS = "On a model that really thinks"

_LEVEL = "(?:auto|off|minimal|low|medium|high|xhigh|max)"
# What does not depend on the engine, the clock or a message's wording.
_FACT = re.compile(
    "|".join(
        [
            r"^Sidecar-\w+: .*",
            r"^HTTP/1.1 \d+",
            r"\b(?:asked|tier|reason|by|facts|status|enable_thinking|reasoning_effort)=[\w\"-]+",
            rf"^{_LEVEL} +(?:{_LEVEL}\b|accepted|rejected)",  # the start of a table's row
            r"^(?!evidence.date|upstream|base_url|model_context_window)[\w.]+ = .*",  # TOML
            r"^[-+] \w+: .*",  # a changed field
            r"^\{.*",
            r"^[0-9a-f]{64}",
            r"\d+ of \d+",
            r"^Error: line \d+",
        ]
    ),
    re.M,
)


def facts(output):
    return [" ".join(fact.split()) for fact in _FACT.findall(output)]


def follow(step, shell):
    """Runs one command, and compares what it prints with what the page shows."""
    name = step.command.removeprefix("cat ")
    if name != step.command and not Path(name).exists():
        Path(name).write_text(shell.with_our_addresses(step.shown))  # the page supplies this file
        return
    if step.command.startswith("sidecar serve") and step.shown:
        shell.run(step.command)
        wait_for(lambda: "renders" in Path("sidecar.log").read_text())
        assert facts(Path("sidecar.log").read_text()) == facts(step.shown) != []
        return
    if step.command.endswith("sidecar.log"):  # a line is written just after its reply
        wait_for(lambda: shell.run(step.command)[0] == 0)
    status, printed = shell.run(step.command)
    assert status == step.status, f"{step.command}\n{printed}"
    if step.shown:
        assert facts(step.shown), f"nothing in the output of {step.command} is compared"
        assert facts(printed) == facts(step.shown), f"{step.command}\n{printed}"


@each_guide
def test_the_commands_print_what_is_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("New-Model").mkdir()
    shutil.copy(trl("qwen3_8"), "New-Model/chat_template.jinja")
    runnable = [
        block
        for block in blocks(page.read_text())
        if block.language in ("console", "sh")
        and not block.text.startswith(NEEDS_MORE)
        and block.heading != NEEDS_REAL_WEIGHTS
    ]
    assert runnable
    with terminal() as shell:
        for block in runnable:
            for step in steps(block):
                follow(step, shell)


def test_the_settings_are_valid(cli, tmp_path):
    (tmp_path / "my-models").mkdir()
    found = [block for page in PAGES for block in blocks(page.read_text())]
    settings = [block.text for block in found if block.language == "toml"]
    assert settings
    for text in settings:
        (path := tmp_path / "sidecar.toml").write_text(text)
        result = cli("check-config", path)
        assert result.exit_code == 0, text + result.output


@each_page
def test_commands_that_are_only_mentioned_exist(page, tmp_path, monkeypatch):
    """This covers those in sentences and tables, and in blocks that cannot run here."""
    monkeypatch.chdir(tmp_path)
    for name in ("prompts.txt", "prompts.jsonl", "sums.jsonl", "batch.jsonl", "request.json"):
        Path(name).touch()
    text = page.read_text()
    typed = [block for block in blocks(text) if block.language in ("console", "sh")]
    commands = inline_code(text) + [step.command for block in typed for step in steps(block)]
    for command in commands:
        if found := re.match(r"(?:\w+=\S+ )?sidecar (\S+ .+?)(?: 2?>.*| &)?$", command):
            parsed(shlex.split(found[1], comments=True))
        if found := re.match(r"make (\w+)", command):
            assert f"\n{found[1]}:" in (ROOT / "Makefile").read_text()
