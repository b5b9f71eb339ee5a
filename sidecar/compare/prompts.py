"""The lines of a prompts file, as chat requests that ask for no level of their own."""

import contextlib
import json
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from sidecar.effort.ask import thinking_fields
from sidecar.effort.local.budgets import OUTPUT_LIMITS, SPELLINGS
from sidecar.errors import BodyTooComplex, SettingsError
from sidecar.facts.models import NO_LADDER
from sidecar.facts.routes import CHAT, route_at
from sidecar.jsonbody.body import Body, close_object
from sidecar.jsonbody.members import as_members

_LIMIT_KEYS = tuple(key for (key,) in OUTPUT_LIMITS)
# An object, or an array of them, whether whole or broken. A prompt such as "{x} + 1?" is neither.
_BEGINS_AS_JSON = re.compile(r"""\s*(\[\s*)?\{\s*(["'][^"']*["']\s*:|$)""")
_SHAPES = 'Write {"prompt": "...", "expect": "..."}, a chat request or an OpenAI batch line.'
_THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
# The hyphen in "3-4" or "COVID-19" is no sign.
_NOT_AFTER_A_MINUS_SIGN = r"(?<!(?<![a-z0-9-])-)"


@dataclass(frozen=True)
class Prompt:
    line: int
    body: Mapping[str, Any]
    expect: str | None = None

    @property
    def output_limits(self) -> dict[str, int]:
        """Under the keys that the request uses."""
        return {key: self.body[key] for key in _LIMIT_KEYS if isinstance(self.body.get(key), int)}


def read_prompts(lines: Iterable[tuple[int, str]], max_tokens: int | None) -> list[Prompt]:
    """`lines` are numbered, and none is blank. Raises SettingsError, which names the line."""
    lines = list(lines)
    if _is_one_array("\n".join(text for _, text in lines)):
        raise SettingsError("it is one JSON array. Write one prompt, or one object, on each line.")
    # One JSON line decides for all, so that a broken one is not sent as the text of a prompt.
    is_json = any(_BEGINS_AS_JSON.match(text) for _, text in lines)
    prompts = []
    for number, text in lines:
        try:
            record = _parsed(text) if is_json else {"prompt": text.strip()}
            body = _with_limit(_without_thinking(_body_in(record)), max_tokens)
            prompts.append(Prompt(number, body, _expect_in(record)))
        except (SettingsError, BodyTooComplex) as error:
            raise SettingsError(f"line {number}: {error}") from error
    if not prompts:
        raise SettingsError("it holds no prompt. Write one on each line.")
    return prompts


def holds(answer: str, expect: str) -> bool:
    """Whether the answer has the text, and not just as a part of a longer word or number."""
    answer, expect = _normalised(answer), _normalised(expect)
    # Only Latin letters and digits, since some scripts put no space between words.
    before = r"(?<![a-z0-9])(?<!\d[.,](?=\d))" if re.match("[a-z0-9]", expect) else ""
    if expect[0].isdigit():
        before += _NOT_AFTER_A_MINUS_SIGN
    after = r"(?![a-z0-9])(?!(?<=\d)\.0*[1-9])" if re.match("[a-z0-9]", expect[-1]) else ""
    return re.search(before + re.escape(expect) + after, answer) is not None


def _normalised(text: str) -> str:
    # An accent may be a character of its own, and models often write a typographer's minus.
    text = unicodedata.normalize("NFC", text).replace("\N{MINUS SIGN}", "-")
    return _THOUSANDS_COMMA.sub("", " ".join(text.casefold().split()))


def _is_one_array(text: str) -> bool:
    try:
        return isinstance(json.loads(text), list)
    except (ValueError, RecursionError):
        return False


def _parsed(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(text), dict):
            return record
    raise SettingsError(
        "the file holds JSON, but this line is not one whole JSON object. "
        "Put one object on each line, as `jq -c` does."
    )


def _body_in(record: Mapping[str, Any]) -> dict[str, Any]:
    if "body" in record:
        if "url" in record and route_at(str(record["url"])) != CHAT:
            raise SettingsError("its url is not /v1/chat/completions. Give chat requests only.")
        record = record["body"] if isinstance(record["body"], dict) else {}
    if "messages" in record:
        if not isinstance(record["messages"], list) or not record["messages"]:
            raise SettingsError('"messages" is not a list of messages. ' + _SHAPES)
        # One reply is measured for each request, so `n` goes too.
        return {key: value for key, value in record.items() if key not in ("expect", "n")}
    if not isinstance(prompt := record.get("prompt"), str) or not prompt.strip():
        raise SettingsError('it has no "prompt" text and no "messages". ' + _SHAPES)
    # A misspelt "expect" or a "system" would otherwise be ignored, and the figures mislead.
    for key in sorted(record.keys() - {"prompt", "expect", "id"}):
        raise SettingsError(f'{json.dumps(key)} has no meaning beside "prompt". ' + _SHAPES)
    return {"messages": [{"role": "user", "content": prompt}]}


def _expect_in(record: Mapping[str, Any]) -> str | None:
    if (expect := record.get("expect")) is None:
        return None
    if isinstance(expect, list | dict):
        raise SettingsError('"expect" is not a text or a number. Give the one text to look for.')
    if isinstance(expect, float) and expect.is_integer():
        expect = int(expect)  # as a spreadsheet writes whole numbers
    return str(expect).strip() or None


def _without_thinking(request: Mapping[str, Any]) -> dict[str, Any]:
    """A level or a budget of the request's own would outrank the one that is being measured."""
    body = Body(as_members(request))
    fields = (field.path for field in thinking_fields(body, NO_LADDER))
    changes = body.changes((*fields, *SPELLINGS), {})
    return dict(json.loads(bytes(close_object({**body.members, **changes}))))


def _with_limit(body: dict[str, Any], max_tokens: int | None) -> dict[str, Any]:
    if max_tokens is None:
        return body
    return body | dict.fromkeys(body.keys() & _LIMIT_KEYS or ["max_tokens"], max_tokens)
