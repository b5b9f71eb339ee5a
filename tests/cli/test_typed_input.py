"""What people type or save by mistake gets the right result, or a message that names the cause."""

import asyncio
import json
import shlex

import pytest

from sidecar.compare.prompts import holds, read_prompts
from sidecar.config.files import shipped
from sidecar.errors import SettingsError
from tests.support.core import QWEN

REQUEST = {"model": QWEN, "messages": [{"role": "user", "content": "2+2?"}]}


@pytest.fixture
def request_file(tmp_path):
    (path := tmp_path / "request.json").write_text(json.dumps(REQUEST))
    return path


def test_a_default_in_a_flag_or_variable_may_be_a_list_or_an_object(cli, request_file):
    flag = ["--defaults", 'stop=["a", "b"],top_k=5']
    variable = {"SIDECAR_DEFAULTS": 'logit_bias={"1": 2, "3": 4}, user=batch,'}
    sent = json.loads(cli("rewrite", request_file, *flag, env=variable).stdout)
    filled = {"stop": ["a", "b"], "top_k": 5, "logit_bias": {"1": 2, "3": 4}, "user": "batch"}
    assert sent == REQUEST | filled


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--defaults", "stop=[END]"], "stop: '[END]' is not valid JSON"),
        (["--defaults", "stop=a,b"], "stop: 'a,b' is not valid JSON"),
        (["--defaults", 'stop=["a,b=c"]'], "is not valid JSON"),
        (["--host", "0.0.0.0:8100"], "write the address alone"),
        (["--host", "http://0.0.0.0"], "write the address alone"),
        (["--host", "[::1]:8100"], "write the address alone"),
    ],
)
def test_check_config_refuses_what_would_go_wrong_later(cli, flags, message):
    result = cli("check-config", *flags)
    assert result.exit_code == 2 and message in result.output


def test_check_config_shows_values_as_they_are_written(cli):
    flags = ["--bound-thinking", "--budget", "high=none", "--map", "max=auto", "--wrap-up", ""]
    result = cli("check-config", *flags, "--defaults", 'user="1"', "--host", "[::1]")
    assert result.output.splitlines()[2:] == [
        "host = ::1",
        "map = max=auto",
        "bound_thinking = true",
        "budget = high=none",
        'wrap_up = ""',
        'defaults = user="1"',
    ]


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("seed = 1", "defaults = { seed = ... }"),
        ("[callers.batch]\npriority = 10", "defaults = { priority = ... }"),
        ("chat_template_kwargs = { a = 1 }", "defaults = { chat_template_kwargs = ... }"),
        ('reasoning_effort = "low"', "Use default_effort"),
        ("enable_thinking = false", "Use default_effort"),
    ],
)
def test_a_requests_field_in_the_settings_gets_no_wild_guess(cli, tmp_path, line, advice):
    (path := tmp_path / "sidecar.toml").write_text(line)
    result = cli("check-config", path)
    assert result.exit_code == 2 and advice in result.output
    assert "Did you mean" not in result.output


@pytest.mark.parametrize(
    "words", [["check-template"], ["check-template", QWEN, "--template"], ["demo", "--template"]]
)
def test_a_template_under_a_home_folder_that_is_not_known(cli, words):
    result = cli(*words, "~no-such-user/chat.jinja")
    assert result.exit_code == 2 and "a home folder that is not known" in result.output


def test_the_advised_command_names_the_template_that_was_checked(cli, tmp_path):
    text = (shipped("templates") / "boolean-switch.jinja").read_text()
    (path := tmp_path / "my template.jinja").write_text(text + "{# mine #}")
    advice = cli("check-template", "Mine", "--template", path).output.splitlines()[-1]
    words = ["sidecar", "check-template", "Mine", "--template", str(path), "--emit"]
    assert shlex.split(advice.partition(": ")[2]) == words


def test_explain_refuses_a_whole_line_of_a_batch(cli, request_file):
    request_file.write_text(json.dumps({"url": "/v1/chat/completions", "body": REQUEST}))
    result = cli("explain", "--request", request_file)
    assert result.exit_code == 2 and "it is a line of a batch" in result.output


async def test_explain_says_when_the_engine_does_not_list_the_name(cli, engine):
    async def explain(name):
        return (await asyncio.to_thread(cli, "explain", name, "--upstream", engine.url)).output

    assert f"may refuse a request for it. Did you mean '{QWEN}'?" in await explain(QWEN[:-1])
    assert "lists no model" not in await explain(f"{QWEN}:low")


@pytest.mark.parametrize("lines", [["[", '"a",', '"b"', "]"], ['["a", "b"]']])
def test_an_array_of_prompts_is_not_sent_line_by_line(lines):
    with pytest.raises(SettingsError, match="one JSON array"):
        read_prompts(enumerate(lines, 1), None)


@pytest.mark.parametrize(
    ("expect", "right", "wrong"),
    [
        ("4", ["- 4", "3-4", "so--4"], ["-4", "x = -4", "\N{MINUS SIGN}4"]),
        ("-4", ["x = -4", "\N{MINUS SIGN}4"], ["4"]),
        ("cafe\N{COMBINING ACUTE ACCENT}", ["Café"], ["cafe"]),
    ],
)
def test_expect_heeds_a_sign_and_not_how_an_accent_is_stored(expect, right, wrong):
    assert [answer for answer in right + wrong if holds(answer, expect)] == right
