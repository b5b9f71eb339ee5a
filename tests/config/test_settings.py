import json
from pathlib import Path

import pytest

from sidecar.config.settings import load_settings
from sidecar.facts.dial import Level

CLEAN = """\
upstream = "http://127.0.0.1:9000/v1"
default_effort = "low"
map = { high = "medium" }

[alias]
"prod-3.8" = "Qwen3.8-27B"

[models."Qwen3.8-27B"]
max_effort = "medium"
map = { max = "low" }
"""


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (path := tmp_path / "sidecar.toml").write_bytes(text.encode(encoding))
        return path

    return write


def tiers(cli, model, *flags):
    result = cli("explain", model, "--json", *flags)
    assert result.exit_code == 0, result.output
    return " ".join(row["tier"] for row in json.loads(result.output)["levels"].values())


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace('"low"', '" LOW"').replace("high", "High"),
        CLEAN.replace("_effort", "-effort"),
        CLEAN.replace('"prod-3.8"', "prod-3.8").replace(
            'models."Qwen3.8-27B"', "models.Qwen3.8-27B"
        ),
        CLEAN.replace('models."Qwen3.8-27B"', 'models."qwen/qwen3.8-27b-fp8"'),
        CLEAN.replace('models."Qwen3.8-27B"', 'models."prod-3.8"'),
        CLEAN.replace('{ high = "medium" }', '["high=medium"]'),
    ],
)
def test_a_file_as_people_save_and_type_it(cli, config, text):
    assert (
        tiers(cli, "prod-3.8", "--config", config(text))
        == "low off low low medium medium medium low"
    )
    assert tiers(cli, "GLM-5.3", "--config", config(text)) == "low low low low high high max max"


def test_flags_beat_variables_which_beat_the_file(config):
    path = config('port = 1\ndrain = 1\nmax_effort = "low"\nmap = ["high=low", "max=low"]')
    environ = {"SIDECAR_CONFIG": str(path), "SIDECAR_PORT": "2", "SIDECAR_DRAIN": "2m"}
    settings = load_settings({"port": "3", "map": ("high=medium",)}, environ)
    assert (settings.port, settings.drain, settings.max_effort) == (3, 120, Level.LOW)
    assert settings.map == {Level.HIGH: Level.MEDIUM, Level.MAX: Level.LOW}
    assert load_settings({"max_effort": "auto"}, environ).max_effort is None


@pytest.mark.parametrize("key", ["default_effort", "force_effort", "max_effort"])
def test_only_auto_lifts_a_level_of_the_file_and_an_empty_flag_does_not(config, key):
    path = str(config(f'{key} = "low"'))
    assert getattr(load_settings({"config": path, key: ""}, {}), key) is Level.LOW
    assert getattr(load_settings({"config": path, key: "auto"}, {}), key) is None


def test_paths_in_a_file_are_relative_to_it(config):
    path = config('registry = "mine"\ntemplate = "/abs/t.jinja"')
    settings = load_settings({"config": str(path)}, {})
    assert (settings.registry, str(settings.template)) == ((path.parent / "mine",), "/abs/t.jinja")


def test_the_variables_that_kubernetes_injects_are_ignored():
    injected = {
        "SIDECAR_PORT": "tcp://10.0.0.1:8100",
        "SIDECAR_PORT_8100_TCP_PORT": "8100",
        "SIDECAR_SERVICE_HOST": "10.0.0.1",
        "SIDECAR_UPSTREAM_PORT": "tcp://10.0.0.2:80",
        "SIDECAR_IMAGE": "another program's",
    }
    assert load_settings({}, injected) == load_settings({}, {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('max_efort = "low"', "max_efort: there is no such key. Did you mean 'max_effort'?"),
        ('max_effort = "meduim"', "max_effort: 'meduim' is not a level. Did you mean 'medium'?"),
        ('map = { hihg = "low" }', "map: 'hihg' is not a level. Did you mean 'high'?"),
        (
            '[models."Qwen3.8-72B"]',
            "'Qwen3.8-72B' is not a known model. See `sidecar models`.",
        ),
        (
            '[models."GLM-5"]\nforce = "low"',
            "force: there is no such key. Did you mean 'force_effort'?",
        ),
        ('[models."GLM-5"]\nport = 1', "port: this cannot be set in a table."),
        ("[models.GLM-5]\n[models.glm-5-fp8]", "GLM-5 has a table already."),
        ('[models]\nmax_effort = "low"', "expected tables such as"),
        (
            '[alias]\nprod = "Kimi-K25"',
            "prod: 'Kimi-K25' is not a known model. Did you mean 'Kimi-K2.5'?",
        ),
        ('provider = "antropic"', "provider: 'antropic' is not known. Did you mean 'anthropic'?"),
        ('catalog = "~no-such-user/x.json"', "a home folder that is not known"),
        (f'max_body = "{"9" * 400}"', "is not a size"),
        ('[alias]\na = "GLM-5"\n[models.a]\n[served.A]', "A has a table already."),
        ('budget = { low = "many" }', "'many' is not a budget."),
        ("budget = { low = 1.5 }", "1.5 is not a budget."),
        ("budget = { low = 9000 }", "low would get 9000 tokens, and medium only 8192."),
        ("[models.GLM-5.budget]\nxhigh = 100", "high would get 24576 tokens, and xhigh only 100."),
        ('provider = "openai"\n[models.o3]\nbound_thinking = true', "this is for a local engine"),
        ("port = 99999", "port: 99999 is not a port."),
        ('max_body = "big"', "max_body: 'big' is not a size."),
        ("expose = 5", "expose: expected a list"),
        ("max_effort = low", "is not valid TOML"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_nearest_valid_word(cli, config, text, message):
    result = cli("check-config", "--config", config(text))
    assert result.exit_code == 2
    assert message in result.output and "sidecar.toml" in result.output


def test_a_file_that_cannot_be_read(cli, config, tmp_path):
    assert "Save it as UTF-8" in cli("check-config", config(CLEAN, "utf-16")).output
    assert "No such file" in cli("check-config", tmp_path / "absent.toml").output


def test_a_misspelt_variable(cli):
    result = cli("check-config", env={"SIDECAR_MAX_EFORT": "low"})
    assert (
        result.output
        == "Error: SIDECAR_MAX_EFORT is not a setting. Did you mean SIDECAR_MAX_EFFORT?\n"
    )


@pytest.mark.parametrize(
    "url",
    [
        "localhost:8000",
        "ftp://x",
        "http://",
        "http://x:port",
        "http://[::1",
        "http://a b",
        "http://me:s3cret@x",
        "http://x/?key=s3cret",
    ],
)
def test_a_malformed_upstream(cli, url):
    result = cli("check-config", "--upstream", url)
    assert result.exit_code == 2
    assert result.output.startswith("Error: --upstream: ") and "s3cret" not in result.output


@pytest.mark.parametrize(
    ("flags", "printed"),
    [
        ([], "upstream = http://127.0.0.1:8000\n"),
        (["--upstream", "http://localhost:11434/v1"], "upstream = http://localhost:11434/v1\n"),
        (["--upstream", "https://open.bigmodel.cn/api/paas/v4"], "(zai)"),
        (["--provider", "Groq"], "upstream = https://api.groq.com/openai/v1 (groq)"),
        (["--provider", "openai-compatible"], "has no URL of its own. Add --upstream."),
        (["--provider", "openai", "--engine", "vllm"], "--engine: this is for a local engine"),
        (["--catalog", "api.json"], "--catalog: a catalogue is for hosted APIs."),
    ],
)
def test_local_or_hosted(cli, flags, printed):
    assert printed in cli("check-config", *flags).output


def test_the_files_of_the_first_release_mean_the_same(cli):
    flags = (
        "--config",
        Path(__file__).with_name("released") / "format-1" / "sidecar.toml",
        "--offline",
    )
    assert tiers(cli, "prod", *flags) == "low off low low medium medium medium medium"
    assert tiers(cli, "GLM-5.3-Flash", *flags) == "low low low low high max max max"
    assert tiers(cli, "Flag-Model", *flags) == "low off low low high high high high"
    assert tiers(cli, "Number-Model", *flags) == "low off low low medium medium high high"
    settings = load_settings({"config": str(flags[1])}, {})
    assert (settings.max_body, settings.client_timeout) == (64 * 2**20, 60)
    assert (settings.expose, settings.log_format) == (("/metrics",), "json")


def test_the_file_of_the_release_with_budgets_means_the_same(cli):
    path = Path(__file__).with_name("released") / "format-1-budgets" / "sidecar.toml"
    flags = ("--config", path, "--offline")
    assert tiers(cli, "prod", *flags) == "medium off low low medium medium medium medium"
    assert tiers(cli, "cheap", *flags) == "low off low low low low low low"
    levels = json.loads(cli("explain", "prod", "--json", *flags).output)["levels"]
    assert (levels["medium"]["budget"], levels["high"]["budget"]) == (4096, None)
    settings = load_settings({"config": str(path)}, {})
    assert settings.no_learn and settings.mirror_reasoning and settings.merge_system_messages
    assert str(settings.served["legal-lora"]["force_effort"]) == "low"


def test_budgets_from_a_file_a_variable_and_a_table(cli, config):
    path = config(
        'bound_thinking = true\nbudget = { low = 1500 }\n[models.GLM-5.3.budget]\nhigh = "none"'
    )

    def budgets(model):
        result = cli(
            "explain", model, "--json", "--config", path, env={"SIDECAR_BUDGET": "medium=4000"}
        )
        return [row["budget"] for row in json.loads(result.output)["levels"].values()]

    assert budgets("Qwen3.8-27B") == [None, None, 1024, 1500, 4000, 24576, None, None]
    assert budgets("GLM-5.3") == [None, 1024, 1024, 1500, 4000, None, None, None]


def test_a_models_table_for_a_served_name_points_to_served(cli, config):
    result = cli("check-config", config('[models.prod]\nmax_effort = "low"'))
    assert result.exit_code == 2 and 'write [served."prod"]' in result.output
