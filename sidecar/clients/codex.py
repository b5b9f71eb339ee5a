"""Codex, which is set up through keys of its `config.toml`."""

import contextlib
import json

import tomlkit
from tomlkit.items import Item

from sidecar.clients.models import KEY_VARIABLE, ClientModel
from sidecar.clients.quoting import double_quoted
from sidecar.errors import printable
from sidecar.facts.dial import WORDS

LIST_BUNDLED = ("debug", "models", "--bundled")
# The borrowed prompt expects a freeform tool, which Codex does not give to other models.
_PATCH_NOTE = """

Here `apply_patch` is a shell command, not a tool. Give it the patch on standard input:

apply_patch <<'EOF'
*** Begin Patch
*** Update File: path/to/file
@@
-old line
+new line
*** End Patch
EOF
"""


def export(url: str, model: ClientModel) -> str:
    document = tomlkit.document()
    document.update({key: _literal(value) for key, value in _settings(model).items()})
    provider = {key: _literal(value) for key, value in _provider(url).items()}
    document["model_providers"] = {"sidecar": provider}
    return tomlkit.dumps(document)


def arguments(url: str, model: ClientModel, catalog_path: str | None) -> list[str]:
    settings = _settings(model)
    settings |= {f"model_providers.sidecar.{key}": value for key, value in _provider(url).items()}
    if catalog_path:
        settings["model_catalog_json"] = catalog_path
    return [f"--config={key}={_literal(value).as_string()}" for key, value in settings.items()]


def instructions_in(bundled: bytes) -> str | None:
    """A catalog entry must carry a system prompt, so one is borrowed from Codex's own catalog."""
    with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
        for entry in json.loads(bundled)["models"]:
            # A `tool_mode` marks a prompt that is written for OpenAI's code-running tools.
            if entry.get("base_instructions") and not entry.get("tool_mode"):
                return str(entry["base_instructions"])
    return None


def catalog(model: ClientModel, instructions: str) -> str:
    descriptions = dict.fromkeys(model.tiers, "A tier of this model")
    if model.effort:
        # Codex would replace a level that is not listed.
        descriptions.setdefault(model.effort, "Left to the sidecar to round")
    levels = sorted(descriptions, key=lambda word: WORDS[word] or 0)
    entry = {
        "slug": model.id,
        "display_name": printable(model.id),
        "description": "Served through the sidecar",
        "default_reasoning_level": model.default,
        "supported_reasoning_levels": [
            {"effort": level, "description": descriptions[level]} for level in levels
        ],
        "context_window": model.context_length,
        "base_instructions": instructions + _PATCH_NOTE,
        "include_skills_usage_instructions": True,
        # Codex refuses a catalog that lacks any of the rest.
        "shell_type": "shell_command",
        "visibility": "list",
        "supported_in_api": True,
        "priority": 1,
        "support_verbosity": False,
        "truncation_policy": {"mode": "bytes", "limit": 10000},
        "experimental_supported_tools": [],
    }
    return json.dumps({"models": [entry]})


def _settings(model: ClientModel) -> dict[str, str | int]:
    settings = {
        "model": model.id,
        "model_provider": "sidecar",
        "model_reasoning_effort": model.effort,
        "model_context_window": model.context_length,
    }
    return {key: value for key, value in settings.items() if isinstance(value, str | int)}


def _provider(url: str) -> dict[str, str]:
    return {"name": "sidecar", "base_url": f"{url}/v1", "env_key": KEY_VARIABLE}


def _literal(value: str | int) -> Item:
    # By itself tomlkit leaves C1 controls bare, and writes ESC in a way that TOML 1.0 lacks.
    return tomlkit.value(double_quoted(value)) if isinstance(value, str) else tomlkit.item(value)
