"""Entries of the engine's model list, with each known model's ladder added to them."""

import json
from functools import lru_cache
from typing import Any, NamedTuple

from sidecar.effort.ask import Ask
from sidecar.effort.local.identity import Identity
from sidecar.effort.local.planner import LocalPlanner
from sidecar.effort.policy import Policy
from sidecar.facts.dial import WORDS, Level, word_for
from sidecar.facts.model_ids import split_name
from sidecar.facts.routes import CHAT

Entry = dict[str, Any]


def as_variant(model_id: str, planner: LocalPlanner) -> str | None:
    """`model_id`, if it is an `id:level`. The engine knows only the id, and only in its list."""
    (base, suffix), served = split_name(model_id), planner.engine.by_name
    is_variant = suffix and model_id not in served and base in served
    return model_id if is_variant and planner.identify(model_id) else None


def annotated(
    listed: Entry, planner: LocalPlanner, with_variants: bool, variant: str | None
) -> bytes | None:
    """The reply for a list, one entry or one variant; None if there is nothing to add."""
    entries = listed.get("data")
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        result = annotate(listed, planner)
    elif variant:
        base: Entry = next((e for e in entries if e.get("id") == split_name(variant).base), {})
        result = annotate({**base, "id": variant}, planner)
    else:
        data = []
        for entry in entries:
            data.append(annotate(entry, planner))
            data += variants(entry, planner) if with_variants else ()
        result = {**listed, "data": data}
    return None if result == listed else json.dumps(result).encode()


def annotate(entry: Entry, planner: LocalPlanner) -> Entry:
    """`entry` with OpenRouter's `reasoning` object, if its model is known."""
    known = _known(entry, planner)
    return entry if known is None else {**entry, "reasoning": known.reasoning}


def variants(entry: Entry, planner: LocalPlanner) -> list[Entry]:
    """One `id:level` entry for each tier, apart from those that the engine serves itself."""
    known = _known(entry, planner)
    if known is None or split_name(entry["id"]).suffix:
        return []
    ids = (f"{entry['id']}:{tier}" for tier in known.offered)
    served = planner.engine.by_name
    return [annotate({**entry, "id": id_}, planner) for id_ in ids if id_ not in served]


class _Known(NamedTuple):
    # The tiers that a chat request can get from this engine, under this policy.
    offered: list[Level]
    reasoning: Entry


def _known(entry: Entry, planner: LocalPlanner) -> _Known | None:
    if not isinstance(name := entry.get("id"), str):
        return None
    if name not in planner.engine.by_name:  # a caller may have made it up
        return _work_out(name, planner)
    remembered = _remembered_by(planner)
    if name not in remembered:
        remembered[name] = _work_out(name, planner)
    return remembered[name]


# Working out thousands of LoRAs holds up every open stream, so it is done once for each planner.
@lru_cache(maxsize=8)
def _remembered_by(_planner: LocalPlanner) -> dict[str, _Known | None]:
    return {}


def _work_out(name: str, planner: LocalPlanner) -> _Known | None:
    if (identity := planner.identify(name)) is None:
        return None
    policy = planner.policy(identity.model, name)
    return _known_as(planner, identity, policy, split_name(name).suffix)


# Thousands of LoRAs share one answer.
@lru_cache(maxsize=64)
def _known_as(
    planner: LocalPlanner, identity: Identity, policy: Policy, suffix: str | None
) -> _Known:
    placer = planner.tier_placer(identity, CHAT)
    offered = sorted(filter(None, {placer.choose(Ask(level), policy).tier for level in Level}))
    asked = Ask(WORDS[suffix or "auto"])
    default = placer.choose(asked, policy).tier or placer.ladder.resting_tier
    thinks = bool(offered) or placer.ladder.thinking == "on"
    reasoning = {
        "supported_efforts": [word_for(tier) for tier in reversed(offered)],
        "default_effort": default and word_for(default),
        "mandatory": thinks and Level.OFF not in offered,
    }
    return _Known(offered, reasoning)
