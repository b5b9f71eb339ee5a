"""One parser for each kind of setting. Each takes TOML's value or a flag's text, and its origin."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from yarl import URL

from sidecar.config.files import level, level_or_auto
from sidecar.config.registry import load_profiles
from sidecar.effort.ask import ENGINES_OWN, KWARGS, THINKING_KEYS
from sidecar.errors import SettingsError, choices_hint
from sidecar.facts.dial import Level
from sidecar.facts.models import HISTORY_KWARGS
from sidecar.facts.sampling import SAMPLING_FIELDS

_BOOLEANS = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}
_CALLERS_OWN = ("model", "messages", "input", "stream")
THINKING_FIELDS = {*THINKING_KEYS, *(pointer[0] for pointer in ENGINES_OWN if len(pointer) == 1)}
_THINKING_KWARG = re.compile("think|reason|effort", re.I)
NUMBER_FIELDS = (
    *SAMPLING_FIELDS,
    *("frequency_penalty", "repetition_penalty", "max_tokens", "priority", "seed"),
)
# A value may be a JSON list or object, so only a comma before the next FIELD= ends it.
_BETWEEN_FIELDS = r",(?=\s*(?:[\w.-]+\s*=|$))"
_SIZE_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30}
_TIME_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}


def text(value: object, where: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise SettingsError(f"{where}: expected some text in quotes, not {value!r}.")
    return value.strip()


def sentence(value: object, where: str) -> str:
    """Text that may be empty."""
    return "" if isinstance(value, str) and not value.strip() else text(value, where)


def path(value: object, where: str) -> Path:
    if "\0" in (written := text(value, where)):
        raise SettingsError(f"{where}: {value!r} is not a path. Check its backslashes.")
    try:
        return Path(written).expanduser()
    except RuntimeError as error:
        problem = f"{value!r} begins with a home folder that is not known"
        raise SettingsError(f"{where}: {problem}. Write the whole path.") from error


def host(value: object, where: str) -> str:
    """An IPv6 address is often written as in a URL."""
    name = text(text(value, where).removeprefix("[").removesuffix("]"), where)
    # An IPv6 address has at least two colons.
    if "/" in name or name.count(":") == 1 or "]" in name:
        raise SettingsError(
            f"{where}: write the address alone, like 0.0.0.0, with no http:// and no port. "
            "The port is a setting of its own."
        )
    return name


def paths(value: object, where: str) -> tuple[Path, ...]:
    return tuple(path(item, where) for item in _items(value, where))


def boolean(value: object, where: str) -> bool:
    if (found := _BOOLEANS.get(str(value).strip().lower())) is None:
        raise SettingsError(f"{where}: {value!r} is not a boolean. Use true or false.")
    return found


def port(value: object, where: str) -> int:
    if not re.fullmatch(r"[0-9]{1,5}", str(value).strip()) or int(str(value)) > 65535:
        raise SettingsError(f"{where}: {value!r} is not a port. Use a number up to 65535.")
    return int(str(value))


def size(value: object, where: str) -> int:
    found = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([kmg]?)i?b?", str(value).strip().lower())
    if not found or (amount := int(float(found[1]) * _SIZE_UNITS[found[2]])) < 1:
        raise SettingsError(f"{where}: {value!r} is not a size. Write it like 4096 or 128MiB.")
    return amount


def seconds(value: object, where: str) -> float:
    found = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?([smh]?)", str(value).strip().lower())
    if not found:
        raise SettingsError(f"{where}: {value!r} is not a time. Write seconds, such as 30.")
    return float(found[1]) * _TIME_UNITS[found[2]]


def timeout(value: object, where: str) -> float:
    if not (amount := seconds(value, where)):
        raise SettingsError(f"{where}: 0 would refuse every request. Write seconds, such as 30.")
    return amount


def one_of(value: object, where: str, valid: tuple[str, ...]) -> str:
    word = text(value, where).lower()
    if word not in valid:
        hint = choices_hint(word, valid, "choices")
        raise SettingsError(f"{where}: {value!r} is not known. {hint}")
    return word


def engine(value: object, where: str) -> str:
    return one_of(value, where, load_profiles().kinds)


def log_format(value: object, where: str) -> str:
    return one_of(value, where, ("text", "json"))


def upstream(value: object, where: str) -> URL:
    # The value is not repeated in an error, since it may hold a password.
    example = "Write it like http://127.0.0.1:8000."
    try:
        url = URL(text(value, where))
    except ValueError as error:
        raise SettingsError(f"{where}: the host or port is malformed. {example}") from error
    if url.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:%-]+", url.raw_host or ""):
        raise SettingsError(f"{where}: expected an http or https URL with a host. {example}")
    if url.user or url.password or url.query_string or url.fragment:
        raise SettingsError(
            f"{where}: the URL may hold no credentials, query or fragment; "
            f"each caller sends its own key. {example}"
        )
    return url


def exposed_paths(value: object, where: str) -> tuple[str, ...]:
    items = tuple(text(item, where) for item in _items(value, where))
    for item in items:
        if not item.startswith("/") or "*" in item[:-1]:
            raise SettingsError(f"{where}: {item!r} is not a path. Write /metrics or /prefix/*.")
    return items


def level_map(value: object, where: str) -> dict[Level, Level | None]:
    pairs = _pairs(value, where, "high=medium")
    return {level(word, where): level_or_auto(meaning, where) for word, meaning in pairs}


def budgets(value: object, where: str) -> dict[Level, int | None]:
    table: dict[Level, int | None] = {}
    for word, tokens in _pairs(value, where, "low=2048"):
        written = str(tokens).strip().lower().replace("_", "")
        if written != "none" and not re.fullmatch("0*[1-9][0-9]{0,8}", written):
            raise SettingsError(
                f"{where}: {tokens!r} is not a budget. Write a whole number of tokens, or none."
            )
        if (key := level(word, where)) is Level.OFF:
            raise SettingsError(
                f"{where}: off takes no budget. A model that cannot stop thinking gets the budget "
                "of minimal, so set that."
            )
        table[key] = None if written == "none" else int(written)
    return table


def body_fields(value: object, where: str) -> dict[str, object]:
    """Values for a request's fields. Each of `chat_template_kwargs` gets a key of its own."""
    if isinstance(value, dict):
        given = dict(value)
        if isinstance(kwargs := given.get(KWARGS), dict):
            given |= {f"{KWARGS}.{name}": item for name, item in kwargs.items()}
            del given[KWARGS]
    else:
        pairs = _pairs(value, where, "temperature=0.7", _BETWEEN_FIELDS)
        given = {key.strip(): _json_or_text(str(item), f"{where}: {key}") for key, item in pairs}
    for key, item in given.items():
        _check_default(key, item, f"{where}: {key}")
    return given


def _json_or_text(written: str, where: str) -> object:
    try:
        return json.loads(written)
    except ValueError as error:
        # Such as a list whose quotes the shell has taken off, which must not be sent as text.
        if re.search(r'[\[\]{}",]', written):
            raise SettingsError(
                f"{where}: {written!r} is not valid JSON. Write it like 0.7 or "
                """'["a", "b"]', with single quotes for the shell."""
            ) from error
        return written.strip()


def _check_default(key: str, value: object, where: str) -> None:
    kwarg = key.removeprefix(KWARGS + ".")
    if key == KWARGS or not re.fullmatch(r"\w+", kwarg):
        raise SettingsError(
            f"{where}: this is not the name of a field. Write it like temperature = 0.7."
        )
    if key in _CALLERS_OWN:
        raise SettingsError(f"{where}: only the caller can set this field. Remove it.")
    is_thinking_kwarg = _THINKING_KWARG.search(kwarg) and kwarg not in HISTORY_KWARGS
    if key in THINKING_FIELDS or (kwarg != key and is_thinking_kwarg):
        raise SettingsError(
            f"{where}: this field controls thinking. Use default_effort, or bound_thinking and "
            "budget, which know each model's own fields."
        )
    if key in NUMBER_FIELDS and (isinstance(value, bool) or not isinstance(value, int | float)):
        raise SettingsError(
            f"{where}: {value!r} is not a number. Write it like 0.7, with no quotes."
        )
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise SettingsError(f"{where}: JSON has no such value. Put it in quotes.") from error


def header_name(value: object, where: str) -> str:
    name = text(value, where)
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise SettingsError(f"{where}: {value!r} is not a header name. Write it like X-Team.")
    return name


def aliases(value: object, where: str) -> dict[str, str]:
    pairs = _pairs(value, where, "prod=Qwen3.8-27B")
    return {text(name, where).lower(): text(model, where) for name, model in pairs}


def _items(value: object, where: str, separator: str = ",") -> list[object]:
    """A TOML list, a repeated flag, or text with commas."""
    if not isinstance(value, str | list | tuple):
        raise SettingsError(f"{where}: expected a list, not {value!r}.")
    items: list[object] = []
    for item in [value] if isinstance(value, str) else value:
        items += re.split(separator, item) if isinstance(item, str) else [item]
    return [item for item in items if str(item).strip()]


def _pairs(
    value: object, where: str, example: str, separator: str = ","
) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            if isinstance(inner, dict):  # TOML splits an unquoted `qwen3.8` at the dot
                yield from ((f"{key}.{rest}", v) for rest, v in _pairs(inner, where, example))
            else:
                yield key, inner
        return
    for item in _items(value, where, separator):
        left, equals, right = text(item, where).partition("=")
        if not equals or not right.strip():
            raise SettingsError(f"{where}: {item!r} is not a pair. Write it like {example}.")
        yield left, right
