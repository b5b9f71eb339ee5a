"""`GET /v1/models` and `/v1/models/ID`: the engine's own entries, with each ladder added."""

import json
from typing import Any

from sidecar.effort.engines import Engine
from sidecar.effort.identify import split_name
from sidecar.effort.listing import Entry, annotate
from sidecar.effort.rewrite import Rules
from sidecar.proxy.upstream import parse_object

LIST = "/v1/models"


def variant_asked_for(path: str, engine: Engine) -> str | None:
    """The `id:level` that `path` retrieves. The engine knows only the id, and only in its list."""
    model_id = path.removeprefix(LIST + "/")
    name = split_name(model_id)
    is_variant = name.suffix and model_id not in engine.by_name and name.base in engine.by_name
    return model_id if is_variant else None


def annotated(
    content: bytes, rules: Rules, engine: Engine, list_variants: bool, variant: str | None
) -> bytes | None:
    """The reply with ladders added; None if there is no such variant."""
    parsed = parse_object(content)
    data = parsed.get("data")
    if not isinstance(data, list):
        entry = annotate(parsed, rules, engine)[0]
        return None if variant else content if entry is parsed else json.dumps(entry).encode()
    groups: list[list[Any]] = [
        annotate(entry, rules, engine) if isinstance(entry, dict) else [entry] for entry in data
    ]
    if variant:
        found = (entry for group in groups for entry in group[1:] if entry["id"] == variant)
        wanted: Entry | None = next(found, None)
        return json.dumps(wanted).encode() if wanted else None
    entries = [entry for group in groups for entry in (group if list_variants else group[:1])]
    return content if entries == data else json.dumps({**parsed, "data": entries}).encode()
