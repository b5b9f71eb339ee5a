"""launch and export against a real sidecar, with shell scripts in place of the agents."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.core import QWEN
from tests.support.process import free_port, run

KEY = "s3cret-key"
BUNDLED = '{"models": [{"tool_mode": "x", "base_instructions": "A"}, {"base_instructions": "B"}]}'


@pytest.fixture
async def command(engine, serve, cli, tmp_path):
    """Runs in this process, unless there is a script to stand in for the agent."""
    engine.key = KEY
    engine.metadata["/v1/models"]["data"][0]["max_model_len"] = 8192
    server = await serve(list_variants=True)

    async def start(*arguments, script=None, **variables):
        env = {
            "SIDECAR_URL": f"http://127.0.0.1:{server.port}/v1/",
            "SIDECAR_API_KEY": KEY,
            "PATH": str(tmp_path),
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
            **variables,
        }
        if script is None:
            return await asyncio.to_thread(cli, *arguments, env=env)
        (tmp_path / arguments[1]).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / arguments[1]).chmod(0o755)
        return await asyncio.to_thread(run, *arguments, env=env)

    return start


async def test_claude_gets_its_arguments_and_sets_the_exit_code(command):
    script = 'printf "%s\\n" "$ANTHROPIC_AUTH_TOKEN,$ANTHROPIC_API_KEY" "$@"; exit 7'
    arguments = ("launch", "claude", "--effort", "off", "--", "-p", "a b")
    result = await command(*arguments, script=script, ANTHROPIC_API_KEY="own")
    keys, flag, settings, *given = result.stdout.splitlines()
    assert (result.returncode, keys, flag, given) == (7, f"{KEY},", "--settings", ["-p", "a b"])
    assert json.loads(settings)["env"]["ANTHROPIC_MODEL"] == f"{QWEN}:none"
    assert KEY not in settings


SWITCHES = [
    f"CLAUDE_CODE_USE_{name}" for name in ("BEDROCK", "MANTLE", "ANTHROPIC_AWS", "NEXT_YEARS_CLOUD")
]
OWN_ENVIRONMENT = {
    **dict.fromkeys(SWITCHES, "1"),
    "ANTHROPIC_UNIX_SOCKET": "own.sock",
    "ANTHROPIC_DEFAULT_FABLE_MODEL": "own",
    "CLAUDE_CODE_USE_POWERSHELL_TOOL": "1",
}


def variables_in(output):
    """The variables that `env` printed, less the empty ones."""
    pairs = (line.partition("=") for line in output.splitlines())
    return {name: value for name, _, value in pairs if value}


def assert_only_the_sidecar_is_left(variables):
    assert not variables.keys() & {*SWITCHES, "ANTHROPIC_UNIX_SOCKET"}
    assert variables["ANTHROPIC_DEFAULT_FABLE_MODEL"] == QWEN
    assert variables["CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"] == "1"
    assert variables["CLAUDE_CODE_USE_POWERSHELL_TOOL"] == "1"


async def test_launch_leaves_claude_no_other_provider(command):
    result = await command("launch", "claude", script="/usr/bin/env", **OWN_ENVIRONMENT)
    assert_only_the_sidecar_is_left(variables_in(result.stdout))


async def test_an_export_leaves_claude_no_other_provider(command):
    script = (await command("export", "claude")).stdout + "env"
    env = {"PATH": os.defpath, **OWN_ENVIRONMENT}
    output = subprocess.check_output(["bash", "-euc", script], env=env, text=True)
    assert_only_the_sidecar_is_left(variables_in(output))


async def test_launch_leaves_opencode_no_other_provider_but_an_export_does(command):
    result = await command("launch", "opencode", script='printf %s "$OPENCODE_CONFIG_CONTENT"')
    config = json.loads(result.stdout)
    assert config["enabled_providers"] == ["sidecar"]
    assert config["agent"]["build"] == config["agent"]["title"] == {"model": f"sidecar/{QWEN}"}
    exported = json.loads((await command("export", "opencode")).stdout)
    assert not exported.keys() & {"enabled_providers", "agent"}


@pytest.mark.parametrize(
    ("upper", "lower", "expected"),
    [("a.test, b.test", "a.test", "a.test,b.test,127.0.0.1"), ("", "*", "*")],
)
async def test_an_agent_reaches_the_sidecar_without_a_proxy(command, upper, lower, expected):
    own = {"http_proxy": f"http://127.0.0.1:{free_port()}", "NO_PROXY": upper, "no_proxy": lower}
    result = await command("launch", "opencode", script='echo "$NO_PROXY $no_proxy"', **own)
    assert result.stdout.split() == [expected, expected]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGPIPE])
async def test_a_signal_is_the_agents(command, number):
    script = f"echo $PPID; kill -{int(number)} $$"
    result = await command("launch", "opencode", script=script)
    assert (result.returncode, int(result.stdout)) == (-number, os.getpid())


async def test_codex_gets_a_catalog(command):
    script = f"""[ "$1" = debug ] && echo '{BUNDLED}' || printf '%s\\n' "$@" """
    result = await command("launch", "codex", script=script)
    settings = tomllib.loads(result.stdout.replace("--config=", ""))
    (entry,) = json.loads(Path(settings["model_catalog_json"]).read_text())["models"]
    assert (entry["slug"], entry["context_window"]) == (QWEN, 8192)
    assert entry["base_instructions"].startswith("B\n") and KEY not in result.stdout


async def test_codex_starts_without_a_catalog_if_it_lends_no_prompt(command):
    result = await command("launch", "codex", script='echo "$@"')
    assert result.returncode == 0 and "model_catalog_json" not in result.stdout
    assert "starts without the model's tiers" in result.stderr


@pytest.mark.parametrize("client", ["claude", "codex", "opencode", "pi", "litellm"])
async def test_an_export_names_the_key(command, client):
    result = await command("export", client)
    assert (result.exit_code, result.stderr) == (0, "")
    assert QWEN in result.stdout and "8192" in result.stdout
    assert "SIDECAR_API_KEY" in result.stdout and KEY not in result.stdout


@pytest.mark.parametrize("client", ["codex", "pi"])
async def test_an_export_says_once_that_the_key_variable_is_needed(engine, command, client):
    engine.key = None
    result = await command("export", client, SIDECAR_API_KEY="")
    assert "needs SIDECAR_API_KEY set" in result.stderr
    assert "needs SIDECAR_API_KEY set" not in result.stdout


async def test_a_level_that_is_no_tier_gets_a_note(command):
    result = await command("export", "codex", "--effort", "high")
    assert tomllib.loads(result.stdout)["model_reasoning_effort"] == "high"
    assert "its tiers are none, low, medium, xhigh" in result.stderr


def assert_one_line(result, code, words):
    assert (result.exit_code, result.stdout) == (code, "")
    assert result.stderr.removesuffix("\n").isprintable()
    assert words in result.stderr and KEY not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "key", "code", "words"),
    [
        ("launch codex", KEY, 3, "codex is not on PATH. Install it: npm install -g @openai/codex"),
        ("export pi", "", 3, "wants a key (401). Set SIDECAR_API_KEY"),
        ("export pi", KEY + "x", 3, "refused the key (401). Set SIDECAR_API_KEY"),
        ("export pi", KEY + "\nx", 2, "no header can hold"),
        ("export pi --model qwen", KEY, 2, f"is not served. Did you mean '{QWEN}'?"),
        ("export pi --effort lwo", KEY, 2, "is not a level. Did you mean 'low'?"),
        ("export pi --url 127.0.0.1:1", KEY, 2, "--url: write it like"),
        ("export pi --url http://127.0.0.1:x", KEY, 2, "--url: write it like"),
        (f"export pi --url http://me:{KEY}@127.0.0.1:1", KEY, 2, "put any key in SIDECAR_API_KEY"),
    ],
)
async def test_bad_input(command, arguments, key, code, words):
    assert_one_line(await command(*arguments.split(), SIDECAR_API_KEY=key), code, words)


@pytest.mark.parametrize(
    ("listing", "code", "words"),
    [
        (
            {"data": [{"id": "a"}, {"id": "\x1b[2J"}]},
            2,
            r"'a', '\x1b[2J'. Choose one with --model.",
        ),
        ({"data": []}, 3, "lists no model. Is the engine still loading?"),
        (404, 3, "answered 404 with no model list. Check --url."),
        (503, 3, "answered 503. Is the engine up?"),
    ],
)
async def test_a_list_that_gives_no_one_model(command, engine, listing, code, words):
    engine.metadata["/v1/models"] = listing
    assert_one_line(await command("export", "pi"), code, words)


def test_no_sidecar(cli):
    result = cli("export", "pi", "--url", f"http://127.0.0.1:{free_port()}")
    assert_one_line(result, 3, "(Connection refused). Start one with `sidecar serve`")


def test_nothing_slow_is_imported():
    code = "import sys, sidecar.cli.launch, sidecar.cli.export; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"aiohttp", "rich", "transformers"} & set(modules)
