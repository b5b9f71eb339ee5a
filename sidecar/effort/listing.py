"""The engine's model list, with each known model's ladder added to it."""

from typing import Any

from sidecar.effort.dial import Level
from sidecar.effort.engines import Engine
from sidecar.effort.facts import Ladder
from sidecar.effort.identify import split_name
from sidecar.effort.reading import AUTO, Ask
from sidecar.effort.resolving import Policy, resolve
from sidecar.effort.rewrite import Rules

Entry = dict[str, Any]


def annotate(entry: Entry, rules: Rules, engine: Engine) -> list[Entry]:
    """`entry` with OpenRouter's `reasoning` object, then one `id:level` variant for each tier."""
    name = entry.get("id")
    identity = rules.identify(name, engine) if isinstance(name, str) else None
    if identity is None:
        return [entry]
    ladder, policy = identity.model.ladder, rules.policy_for(identity.model.name)
    offered = _offered(ladder, policy)

    def described(model_id: str, ask: Ask) -> Entry:
        default = resolve(ask, ladder, policy).tier or ladder.resting_tier
        thinks = bool(offered) or ladder.thinking == "on"
        reasoning = {
            "supported_efforts": [_word(tier) for tier in reversed(offered)],
            "default_effort": default and _word(default),
            "mandatory": thinks and Level.OFF not in offered,
        }
        return {**entry, "id": model_id, "reasoning": reasoning}

    variants = [] if split_name(entry["id"]).suffix else offered
    return [
        described(entry["id"], AUTO),
        *(described(f"{name}:{tier}", Ask(tier)) for tier in variants),
    ]


def _offered(ladder: Ladder, policy: Policy) -> list[Level]:
    """The tiers that a request can get under this policy."""
    return sorted({tier for level in Level if (tier := resolve(Ask(level), ladder, policy).tier)})


def _word(tier: Level) -> str:
    return "none" if tier is Level.OFF else str(tier)
