"""Settings from flags, SIDECAR_* variables and one TOML file, in that order of strength."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from yarl import URL

from sidecar.config import values
from sidecar.config.callers import callers_from, check_reachable, key_hashes
from sidecar.config.files import level_or_auto, read_toml
from sidecar.effort.ask import KWARGS
from sidecar.effort.callers import NO_CALLERS, OTHER, Caller, Callers
from sidecar.effort.policy import TABLE_KEYS, Policy, Table
from sidecar.errors import SettingsError, choices_hint
from sidecar.facts.dial import Level

PREFIX = "SIDECAR_"
LOCAL_UPSTREAM = URL("http://127.0.0.1:8000")
# Kubernetes injects these for every Service, such as SIDECAR_PORT=tcp://... for one named sidecar.
_SERVICE_LINK = re.compile(r".*_SERVICE_(HOST|PORT).*|.*_PORT_\d+_.*|\w+_PORT=(tcp|udp|sctp)://.*")


class Option(NamedTuple):
    """How a setting is written, as a flag, a variable and a key alike."""

    parse: Callable[[object, str], object]
    # None for a flag that takes no value.
    metavar: str | None
    help: str
    repeats: bool = False
    reloads: bool = True
    local_only: bool = False


def _setting(
    parse: Callable[[object, str], object],
    metavar: str | None,
    meaning: str,
    default: str | None = None,
    **traits: bool,
) -> Any:
    """`default` is as a user would write it. Without one, a setting is empty or None."""
    option = Option(parse, metavar, meaning + f" Default: {default}." * bool(default), **traits)
    if option.repeats:
        return field(default_factory=lambda: parse((), ""), metadata={"option": option})
    return field(default=default and parse(default, ""), metadata={"option": option})


_fixed = partial(_setting, reloads=False)
_local = partial(_setting, local_only=True)


@dataclass(frozen=True)
class Settings:
    upstream: URL | None = _fixed(
        values.upstream,
        "URL",
        f"The engine's URL, with or without /v1. Default: {LOCAL_UPSTREAM}, or the provider's URL.",
    )
    host: str = _fixed(values.host, "HOST", "Address to listen on.", "127.0.0.1")
    port: int = _fixed(values.port, "PORT", "Port to listen on.", "8100")
    engine: str | None = _local(
        values.engine,
        "NAME",
        "What the upstream is: vllm, sglang, llamacpp, sglang-router or smg. A running engine "
        "is recognised without this.",
        reloads=False,
    )
    provider: str | None = _fixed(
        values.text,
        "NAME",
        "The hosted API to use, such as deepseek or openai-compatible. Default: recognised from "
        "the upstream's host.",
    )
    catalog: Path | None = _setting(
        values.path, "FILE", "A models.dev catalogue, which says what levels hosted models take."
    )
    alias: Mapping[str, str] = _local(
        values.aliases,
        "NAME=MODEL",
        "Say which model of `sidecar models` is served as NAME.",
        repeats=True,
    )
    template: Path | None = _local(
        values.path, "PATH", "Read the levels from this chat template, which the engine uses."
    )
    registry: tuple[Path, ...] = _local(
        values.paths, "DIR", "A folder of your own model entries.", repeats=True
    )
    no_learn: bool | None = _setting(
        values.boolean,
        None,
        "Recognise models by name alone, and never ask the engine to render a prompt.",
    )
    map: Mapping[Level, Level | None] = _setting(
        values.level_map, "LEVEL=LEVEL", "Treat the first level as the second.", repeats=True
    )
    default_effort: Level | None = _setting(
        level_or_auto, "LEVEL", "The level for requests that name none."
    )
    force_effort: Level | None = _setting(
        level_or_auto, "LEVEL", "The level for every request, whatever it asks for."
    )
    max_effort: Level | None = _setting(
        level_or_auto, "LEVEL", "The highest level that a request may get."
    )
    bound_thinking: bool | None = _local(
        values.boolean, None, "Give each level a budget of thinking tokens."
    )
    budget: Mapping[Level, int | None] = _local(
        values.budgets,
        "LEVEL=TOKENS",
        "How many tokens a level may think for, under --bound-thinking or --max-effort.",
        repeats=True,
    )
    wrap_up: str | None = _local(
        values.sentence,
        "TEXT",
        "The sentence that ends a thought which has used up its budget. An empty text sends none.",
    )
    defaults: Mapping[str, Any] = _local(
        values.body_fields,
        "FIELD=VALUE",
        "Fill in this field where a request leaves it out.",
        repeats=True,
    )
    thinking_defaults: Mapping[str, Any] = _local(
        values.body_fields, "FIELD=VALUE", "Like --defaults, for requests that think.", repeats=True
    )
    off_defaults: Mapping[str, Any] = _local(
        values.body_fields,
        "FIELD=VALUE",
        "Like --defaults, for requests with thinking off.",
        repeats=True,
    )
    maker_sampling: bool | None = _local(
        values.boolean,
        None,
        "Fill in the sampling settings that the model's maker advises, with thinking on or off.",
    )
    caller_header: str | None = _setting(
        values.header_name,
        "NAME",
        "A header that names the caller's [callers.NAME] table. Only your gateway may set it.",
    )
    list_variants: bool | None = _local(
        values.boolean,
        None,
        "Add an id such as MODEL:low to /v1/models for each level that a model has.",
    )
    mirror_reasoning: bool | None = _setting(
        values.boolean, None, "Put a chat reply's thought in both reasoning and reasoning_content."
    )
    merge_system_messages: bool | None = _setting(
        values.boolean,
        None,
        "Always join leading system messages, and turn later ones into user messages.",
    )
    no_repair: bool | None = _setting(
        values.boolean, None, "Do not repair messages that the engine would refuse or damage."
    )
    expose: tuple[str, ...] = _setting(
        values.exposed_paths,
        "PATH",
        "Also serve this path to other machines and gateways.",
        repeats=True,
    )
    max_body: int = _setting(
        values.size, "SIZE", "The largest request body to accept for rewriting.", "128MiB"
    )
    max_buffered: int = _setting(
        values.size, "SIZE", "The most memory for all request bodies held at once.", "1GiB"
    )
    client_timeout: float = _fixed(
        values.timeout, "SECONDS", "How long a client may stay idle, stall or not read.", "30"
    )
    drain: float = _setting(
        values.seconds, "SECONDS", "How long open requests get to finish at shutdown.", "300"
    )
    log_format: str = _fixed(values.log_format, "FORMAT", "The log's format: text or json.", "text")
    # The policy keys of each `[models.NAME]` and `[served.NAME]` table.
    models: Mapping[str, Table] = field(default_factory=dict)
    served: Mapping[str, Table] = field(default_factory=dict)
    callers: Callers = NO_CALLERS
    # Where each setting came from, for errors that only show once the registry is loaded.
    origins: Mapping[str, str] = field(default_factory=dict)

    def caller_named(self, name: str | None) -> Caller:
        """For a command's --caller."""
        if name is None or name.lower() == OTHER.name:
            return OTHER
        if (caller := self.callers.by_name.get(name.lower())) is None:
            hint = "Give the file that has it with --config."
            if self.callers.by_name:
                hint = choices_hint(name, self.callers.by_name, "callers")
            raise SettingsError(f"--caller: the settings have no [callers.{name}] table. {hint}")
        return caller

    @property
    def policy(self) -> Policy:
        return Policy(**{key: getattr(self, key) for key in POLICY_KEYS})


OPTIONS: dict[str, Option] = {
    item.name: item.metadata["option"] for item in fields(Settings) if item.metadata
}
POLICY_KEYS = tuple(item.name for item in fields(Policy))
# The keys that each kind of table takes.
_TABLES = {
    "models": POLICY_KEYS,
    "served": POLICY_KEYS,
    "callers": ("keys", *POLICY_KEYS, "mirror_reasoning"),
}


def flag_name(key: str) -> str:
    return "--" + key.replace("_", "-")


def load_settings(flags: Mapping[str, object], environ: Mapping[str, str]) -> Settings:
    """`flags` holds only what was given, by the keys of OPTIONS, and perhaps `config`."""
    given: dict[str, Any] = {}
    origins: dict[str, str] = {}
    config = flags.get("config") or environ.get(PREFIX + "CONFIG")
    written = [key for key in flags if key != "config" and not _is_empty_level(key, flags[key])]
    layers = (
        *(_from_file(values.path(config, "--config")) if config else ()),
        *_from_environment(environ),
        *(_parsed(key, flags[key], flag_name(key)) for key in written),
    )
    for key, value, where in layers:
        # Tables merge key by key, so that one --alias does not hide the file's others.
        given[key] = {**given.get(key, {}), **value} if isinstance(value, dict) else value
        origins[key] = f"{origins[key]}, or {where}" if key == "alias" and key in origins else where
    settings = Settings(**given, origins=origins)
    check_reachable(settings.callers, settings.caller_header, origins.get("callers", ""))
    return settings


def _is_empty_level(key: str, value: object) -> bool:
    """`--max-effort "$UNSET"` must not lift the ceiling that the file sets."""
    return value == "" and OPTIONS[key].parse is level_or_auto


def _parsed(key: str, value: object, where: str) -> tuple[str, Any, str]:
    return key, OPTIONS[key].parse(value, where), where


def _from_environment(environ: Mapping[str, str]) -> Iterator[tuple[str, Any, str]]:
    known = {PREFIX + key.upper(): key for key in OPTIONS}
    for name, value in environ.items():
        if not name.startswith(PREFIX) or not value or _SERVICE_LINK.fullmatch(f"{name}={value}"):
            continue
        if name in known:
            yield _parsed(known[name], value, name)
        # Other programs use the prefix too, so only a near miss is taken for a mistake.
        elif near := get_close_matches(name.removeprefix(PREFIX).lower(), OPTIONS, 1, 0.8):
            raise SettingsError(f"{name} is not a setting. Did you mean {PREFIX}{near[0].upper()}?")


def _from_file(path: Path) -> Iterator[tuple[str, Any, str]]:
    for written, value in read_toml(path).items():
        where = f"{path}: {written}"
        key = _valid_key(written, (*OPTIONS, *_TABLES), where)
        if key in _TABLES:
            tables = _named_tables(value, "", key, where)
            yield key, callers_from(tables, where) if key == "callers" else dict(tables), where
            continue
        parsed = OPTIONS[key].parse(value, where)
        if isinstance(parsed, Path):
            parsed = path.parent / parsed
        elif key == "registry":
            parsed = tuple(path.parent / folder for folder in values.paths(value, where))
        yield key, parsed, where


def _named_tables(
    table: object, name: str, kind: str, where: str
) -> Iterator[tuple[str, dict[str, object]]]:
    if not isinstance(table, dict):
        example = "callers.interns" if kind == "callers" else f'{kind}."Qwen3.8-27B"'
        raise SettingsError(f"{where}: expected tables such as [{example}].")
    parsed: dict[str, object] = {}
    for written, value in table.items():
        is_a_key = _as_key(written) in (*TABLE_KEYS, "keys")
        if not name or (isinstance(value, dict) and not is_a_key and _holds_policy(value)):
            # TOML splits an unquoted [models.Qwen3.8-27B] at the dot.
            yield from _named_tables(value, f"{name}.{written}".lstrip("."), kind, where)
        else:
            here = f'{where}."{name}".{written}'
            key = _valid_key(written, _TABLES[kind], here)
            parsed[key] = (key_hashes if key == "keys" else OPTIONS[key].parse)(value, here)
    if name and (parsed or not table):
        yield name, parsed


def _holds_policy(table: Mapping[str, object]) -> bool:
    """Whether a nested table continues a model's name, and is not a misspelt `map`."""
    return not any(str(level) in table for level in Level)


def _as_key(written: str) -> str:
    return written.lower().replace("-", "_")


def _valid_key(written: str, valid: tuple[str, ...], where: str) -> str:
    key = _as_key(written)
    if key in OPTIONS and key not in valid:
        raise SettingsError(f"{where}: this cannot be set in a table. Move it above the tables.")
    if key in values.NUMBER_FIELDS or key == KWARGS:
        raise SettingsError(
            f"{where}: this is a field of a request, not a setting. To fill it in where a request "
            f"leaves it out, write defaults = {{ {key} = ... }}."
        )
    if key in values.THINKING_FIELDS and key not in valid:
        raise SettingsError(
            f"{where}: this is a field of a request, not a setting. Use default_effort for "
            "requests that name no level, max_effort for a ceiling, or force_effort for all."
        )
    if key not in valid:
        hint = choices_hint(key, valid, "keys here")
        raise SettingsError(f"{where}: there is no such key. {hint}")
    return key
