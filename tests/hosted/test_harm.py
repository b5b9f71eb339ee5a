"""What a vendor accepts arrives as it was, and no spelling passes a ceiling.

The accepted forms are written out from the vendors' SDK types and documents, not from the registry.
"""

import functools
import itertools
import json
import random
from typing import get_args

import pytest
from anthropic.types import Model
from openai.types.shared import ReasoningEffort

from sidecar.config.dialects import load_dialects
from sidecar.facts.routes import ROUTES
from tests.effort.test_properties import SPELLINGS, merged
from tests.support.core import (
    CHAT,
    LEVELS,
    MESSAGES,
    RESPONSES,
    planner_for,
    rewrite,
    rewrite_bytes,
)
from tests.support.examples import scaled

ANY = "openai-compatible"
PATHS = {"chat": CHAT, "responses": RESPONSES, "messages": MESSAGES}
OPENAI_WORDS = " ".join(get_args(get_args(ReasoningEffort)[0]))
CLAUDE_IDS = [id_ for part in get_args(Model) for id_ in get_args(part)]


def at(path, *values):
    """One form for each value, or each word, of the field at this dotted path."""
    forms = [
        word for value in values for word in (value.split() if isinstance(value, str) else [value])
    ]
    for key in reversed(path.split(".")):
        forms = [{key: form} for form in forms]
    return forms


def both(one, other):
    """Each alone, and each pair."""
    return [merged(a, b) for a, b in itertools.product([{}, *one], [{}, *other])]


def word(text):
    return at("reasoning_effort", text)


def effort(text):
    return at("output_config.effort", text)


def typed(text):
    return at("thinking.type", text)


def reasoning(text):
    return at("reasoning.effort", text)


def on_both_routes(provider, ids, text):
    summary = at("reasoning.summary", "auto")
    return [
        (provider, CHAT, ids, word(text)),
        (provider, RESPONSES, ids, both(reasoning(text), summary)),
    ]


BUDGETS = [{"thinking": {"type": "enabled", "budget_tokens": n}, "max_tokens": n + 1} for n in (1024, 31999)]  # fmt: skip
THREE, FIVE = "low medium high", "low medium high xhigh max"
ADAPTIVE = [*typed("adaptive"), {"thinking": {"type": "adaptive", "display": "omitted"}}]
COLD, QWEN_SWITCH = [{"temperature": 0}], at("enable_thinking", True, False)
GOOGLE = "extra_body.google.thinking_config."
DEEPSEEK_WORDS = f"minimal {FIVE} ultra"

ACCEPTED = [
    ("anthropic", MESSAGES, " ".join(CLAUDE_IDS), [*both(effort(THREE), COLD), *at("output_config.effort", None)]),
    ("anthropic", MESSAGES, "claude-fable-5 claude-mythos-5-1 claude-opus-5-6", both(effort(FIVE), ADAPTIVE)),
    ("anthropic", MESSAGES, "claude-sonnet-5-5", both(effort(THREE), typed("between_tools adaptive"))),
    ("anthropic", MESSAGES, "claude-opus-5 claude-haiku-5-5", both(effort(THREE), typed("disabled adaptive"))),
    ("anthropic", MESSAGES, "claude-opus-4-7 claude-opus-4-8", both(effort(FIVE), ADAPTIVE + typed("disabled"))),
    ("anthropic", MESSAGES, "claude-opus-4-6", both(effort(f"{THREE} max"), ADAPTIVE + BUDGETS + typed("disabled"))),
    ("anthropic", MESSAGES, "claude-opus-4-5-20251101", both(effort(THREE), BUDGETS)),
    ("anthropic", MESSAGES, "claude-sonnet-4-5 claude-3-7-sonnet-20250219", BUDGETS + typed("disabled")),
    ("deepseek", CHAT, "deepseek-v4-pro deepseek-flash", both(word(DEEPSEEK_WORDS), typed("enabled disabled"))),
    ("deepseek", MESSAGES, "deepseek-v4-pro", both(effort(DEEPSEEK_WORDS), typed("enabled disabled") + BUDGETS)),
    ("deepseek", RESPONSES, "deepseek-v4-flash", reasoning(f"none {DEEPSEEK_WORDS}")),
    ("deepseek", CHAT, "deepseek-reasoner", typed("enabled")),
    ("minimax", CHAT, "MiniMax-M3", typed("adaptive disabled")),
    ("minimax", MESSAGES, "MiniMax-M3 MiniMax-M2.7", typed("adaptive disabled") + BUDGETS),
    ("minimax", RESPONSES, "MiniMax-M3 MiniMax-M2.7", reasoning(f"none minimal {THREE}")),
    *on_both_routes("minimax", "MiniMax-M3.1-Flash-Preview", FIVE),
    *on_both_routes("openrouter", "z-ai/glm-5.3", OPENAI_WORDS),
    ("openrouter", CHAT, "x/y", both(reasoning(OPENAI_WORDS) + at("reasoning.max_tokens", 500), at("reasoning.enabled", True))),
    ("openrouter", MESSAGES, "anthropic/claude-opus-4.7 z-ai/glm-5.3", both(effort(FIVE), ADAPTIVE + BUDGETS)),
    *on_both_routes("ollama", "qwen3.8:27b", f"none {THREE} max"),
    ("ollama", CHAT, "gpt-oss:20b", reasoning(f"none {THREE}")),
    ("groq", CHAT, "qwen/qwen3-32b", word("none default")),
    ("groq", CHAT, "qwen/qwen3.8-27b", word(f"none default {THREE}")),
    *on_both_routes("groq", "openai/gpt-oss-120b", THREE),
    ("zai", CHAT, "glm-5.3", both(word("low high max"), [*typed("enabled"), {"thinking": {"type": "enabled", "clear_thinking": False}}])),
    ("zai", CHAT, "glm-5.2", both(word("high max"), typed("enabled disabled"))),
    ("zai", CHAT, "glm-4.5-air glm-5.1", typed("enabled disabled")),
    ("dashscope", CHAT, "qwen3.6-plus qwen3.8-max deepseek-v4-pro", both(at("thinking_budget", 50, 30000), QWEN_SWITCH)),
    ("dashscope", CHAT, "glm-5.3", both(at("thinking_budget", 50, 30000) + word("low high max"), at("enable_thinking", True))),
    ("dashscope", CHAT, "qwen3.8-max", both(word("low medium xhigh"), QWEN_SWITCH)),
    ("dashscope", CHAT, "qwen4-max", word("none low high xhigh")),
    ("moonshot", CHAT, "kimi-k3", word("low high max")),
    ("moonshot", CHAT, "kimi-k2.6", typed("enabled disabled")),
    ("moonshot", CHAT, "kimi-k2.7-code", [{"thinking": {"type": "enabled", "keep": "all"}}]),
    ("gemini", CHAT, "gemini-2.5-flash", word(f"none minimal {THREE}") + at(GOOGLE + "thinking_budget", -1, 0, 800)),
    ("gemini", CHAT, "models/gemini-2.5-pro", word(f"minimal {THREE}") + at(GOOGLE + "thinkingBudget", -1, 800)),
    ("gemini", CHAT, "gemini-3.8-flash gemini-4-neon", word(THREE) + at(GOOGLE + "thinking_level", "low HIGH")),
    *on_both_routes("xai", "grok-3-mini grok-4.5", "low high"),
    *on_both_routes("xai", "grok-4.3 grok-4.5 grok-4.7", f"{THREE} xhigh"),
    *on_both_routes("xai", "grok-4.3", f"none {THREE}"),
    *on_both_routes("openai", "o3 o4-mini-2025-04-16", THREE),
    *on_both_routes("openai", "gpt-5-pro gpt-5.1-pro gpt-5.2-pro", "high"),
    *on_both_routes("openai", "gpt-5-mini", f"minimal {THREE}"),
    *on_both_routes("openai", "gpt-5.1", f"none {THREE}"),
    *on_both_routes("openai", "gpt-5.4 gpt-5.6 gpt-6-sol", f"none {THREE} xhigh"),
    ("openai", RESPONSES, "gpt-5.6-sol gpt-6-astra", reasoning(FIVE)),
    ("openai", CHAT, "gpt-4o", at("reasoning_effort", None)),
    ("xai", CHAT, "grok-4-fast-non-reasoning", [{}]),
    ("moonshot", CHAT, "kimi-k2-0905-preview", [{}]),
    ("minimax", CHAT, "MiniMax-M2.7", [{}]),
    ("mistral", CHAT, "mistral-small-2603 magistral-small-latest mistral-vibe-cli-fast", word("none high")),
    ("mistral", CHAT, "zai-glm-5-2", word(f"none minimal {FIVE}")),
    ("mistral", CHAT, "zai-glm-5-3 deepseek-v4-1-flash-1017", word("low high max")),
    ("mistral", CHAT, "mistral-large-4 mistral-5", word("low high")),
]  # fmt: skip


def send(fields, model, path=CHAT, **flags):
    """The outcome, and whether the bytes are the caller's."""
    raw = json.dumps({"model": model, "messages": [], **fields}, indent=1).encode()
    outcome = rewrite_bytes(raw, path, **flags)
    return outcome, outcome.raw == raw and not outcome.refusal


@pytest.mark.parametrize(("provider", "path", "ids", "forms"), ACCEPTED)
def test_an_accepted_form_is_unchanged(provider, path, ids, forms):
    for model, fields in itertools.product(ids.split(), forms):
        assert send(fields, model, path, provider=provider)[1], (model, fields)
        assert send(fields, model, path, provider=provider, max_effort="max")[1], (model, fields)


def test_the_accepted_forms_cover_every_row_that_is_no_guess():
    covered = {
        planner_for(provider=provider).dialect_for(id_, ROUTES[path].api).name
        for provider, path, ids, _ in ACCEPTED
        for id_ in ids.split()
    }
    assert {d.name for d in load_dialects() if d.knows and d.shape == "effort"} <= covered


UNKNOWN = [
    (ANY, "brand-new-model glm-5.9 glm-4.6v qwen3-vl-plus qwen5-max kimi-k4 deepseek-v5 minimax-m5"),
    ("deepseek", "deepseek-chat deepseek-v4-flash-vision-exp"),
    ("mistral", "mistral-large-5 codestral-latest magistral-medium-2509"),
    ("openai", "gpt-5.9 gpt-7 gpt-5.1-codex-max"),
    ("anthropic", "claude-opus-6 claude-sonnet-5-7 claude-fable-6"),
    ("gemini", "gemini-5-pro gemini-2.5-flash-image"),
    ("xai", "grok-5 grok-4.20"),
    ("groq", "moonshotai/kimi-k2-thinking"),
]  # fmt: skip
VENDORS_FORMS = [
    *word(f"{OPENAI_WORDS} default turbo"),
    *(*reasoning("none max"), *effort("xhigh"), *typed("enabled disabled auto"), *BUDGETS),
    *(*QWEN_SWITCH, *at("chat_template_kwargs.thinking", False), *at("thinking_budget", 99)),
]


@pytest.mark.parametrize(("provider", "ids"), UNKNOWN)
def test_a_model_that_is_not_known_keeps_the_callers_fields(provider, ids):
    for model, path, fields in itertools.product(ids.split(), PATHS.values(), VENDORS_FORMS):
        outcome, is_same = send(fields, model, path, provider=provider)
        assert (is_same, outcome.told["reason"]) == (True, "unknown-model"), (model, path, fields)


def one(*forms):
    return functools.reduce(merged, (form for (form,) in forms))


LOW = {"max_effort": "low"}


@pytest.mark.parametrize(
    ("model", "path", "flags", "given", "sent", "told"),
    [
        ("claude-sonnet-4-6", MESSAGES, {}, one(effort("low"), COLD), None, "low low exact"),
        ("claude-opus-5", MESSAGES, {}, one(effort("low"), typed("disabled")), None, "off off exact"),
        ("claude-sonnet-4-5", MESSAGES, {}, {**BUDGETS[0], "max_tokens": 2000}, None, "low low exact"),
        ("deepseek-v4-pro", MESSAGES, {}, one(effort("max")), None, "max max exact"),
        ("deepseek-v4-flash", RESPONSES, {}, one(reasoning("none")), None, "off off exact"),
        ("deepseek-v4-pro", CHAT, {}, one(word("medium")), None, "medium high rounded-up"),
        ("gpt-5.4", CHAT, {}, one(word("turbo")), None, "custom default unconfirmed"),
        ("gpt-5.4", CHAT, {"default_effort": "low"}, {"reasoning_effort": 7}, None, "custom default unconfirmed"),
        ("gpt-5.4:low", CHAT, {}, one(word("turbo")), one(word("low")), "low low exact"),
        ("claude-opus-4-6", MESSAGES, {}, one(word("low"), COLD), one(effort("low"), COLD), "low low exact"),
        ("claude-opus-4-6", MESSAGES, {}, one(effort("xhigh")), one(effort("max")), "xhigh max rounded-up"),
        ("claude-opus-4-7", MESSAGES, {}, one(effort("low"), word("auto")), one(effort("low")), "low low exact"),
        ("claude-opus-5", MESSAGES, {}, one(effort("max"), typed("disabled")), one(typed("disabled")), "off off exact"),
        ("claude-opus-4-7", MESSAGES, LOW, one(effort("max"), COLD), one(effort("low"), COLD), "max low policy-ceiling"),
        ("claude-opus-4-7", MESSAGES, LOW, one(effort("max"), typed("disabled")), one(effort("low"), typed("disabled")), "off off policy-ceiling"),
        ("claude-opus-4-7", MESSAGES, {"force_effort": "high"}, one(effort("low")), one(effort("high")), "low high policy-force"),
        ("claude-sonnet-4-5", MESSAGES, LOW, BUDGETS[1], merged(BUDGETS[1], {"thinking": {"budget_tokens": 2048}}), "high low policy-ceiling"),
        ("deepseek-v4-pro", MESSAGES, LOW, BUDGETS[0], one(typed("enabled"), effort("low"), at("max_tokens", 1025)), "low low exact"),
        ("deepseek-v4-pro", CHAT, {"max_effort": "medium"}, one(word("medium")), one(word("low")), "medium low policy-ceiling"),
        ("deepseek-v4-pro-next", MESSAGES, LOW, one(at("thinking.budget_tokens", -1)), one(at("thinking.budget_tokens", 2048), typed("enabled"), effort("low")), "on low unknown-model"),
        ("qwen3-8b", CHAT, {}, {"think": "low", "thinking_budget": 30000}, {"enable_thinking": True, "thinking_budget": 30000}, "low high exact"),
        ("qwen3-8b", CHAT, LOW, {"think": "low", "thinking_budget": 30000}, {"enable_thinking": True, "thinking_budget": 2048}, "low low exact"),
        ("glm-5.2", CHAT, LOW, one(word("max")), one(word("high")), "max high cannot-cap"),
        ("glm-4.7", CHAT, LOW, one(typed("enabled")), None, "on high cannot-cap"),
        ("o3", CHAT, {"max_effort": "off"}, one(word("high")), one(word("low")), "high low cannot-cap"),
        ("new", CHAT, {}, one(word("maximum")), one(word("max")), "max default unknown-model"),
        ("glm-5.9", CHAT, {}, one(word("off")), one(typed("disabled")), "off off unknown-model"),
        ("new", CHAT, {"map": "high=low"}, one(reasoning("high")), one(reasoning("low")), "high low unknown-model"),
        ("new:off", CHAT, {}, {"enable_thinking": True}, {"enable_thinking": False}, "off off unknown-model"),
        ("new", CHAT, LOW, {"think": "high", "thinking_budget": 30000}, {"think": "low", "thinking_budget": 2048}, "high low unknown-model"),
        ("new", CHAT, {"max_effort": "medium"}, {"enable_thinking": True}, {"enable_thinking": True, "reasoning_effort": "medium"}, "on medium unknown-model"),
        ("new", CHAT, {"force_effort": "max"}, one(word("max")), None, "max default unknown-model"),
        ("codestral-latest", CHAT, LOW, one(word("high")), one(word("low")), "high low unknown-model"),
    ],
)  # fmt: skip
def test_what_is_sent_and_told(model, path, flags, given, sent, told):
    outcome, is_same = send(given, model, path, provider=ANY, **flags)
    assert is_same if sent is None else outcome.fields == sent
    assert " ".join(outcome.told.values()) == told


@pytest.mark.parametrize("policy", ["max_effort", "force_effort"])
@pytest.mark.parametrize("model", ["gpt-5.4", "new"])
@pytest.mark.parametrize(
    "field", ["enable_thinking", "thinking.type", "reasoning", GOOGLE + "thinking_level"]
)
def test_a_field_that_cannot_be_read_lifts_no_limit(field, model, policy):
    fields = one(word("high"), at(field, [1]))
    assert send(fields, model, provider=ANY)[1]
    assert send(fields, model, provider=ANY, **{policy: "low"})[0].refusal.startswith(field + ": ")


ELSEWHERE = [
    *(*at(GOOGLE + "thinking_level", "high"), *at(GOOGLE + "thinking_budget", -1, 30000)),
    *at("google.thinkingConfig.thinkingLevel", "high"),
    *(*at("thinking_token_budget", 30000), *at("chat_template_kwargs.thinking_budget", 30000)),
    *(*COLD, *BUDGETS, *ADAPTIVE, *typed("between_tools")),
]
IN_ITEMS = {
    CHAT: {},
    MESSAGES: {
        "messages": [{"role": "system", "content": [], "output_config": {"effort": "max"}}],
        "fallbacks": [{"model": "claude-opus-4-6", "output_config": {"effort": "max"}, **BUDGETS[1]}],
    },
    RESPONSES: {"input": [{"type": "configuration_update", "reasoning": {"effort": "max"}}]},
}  # fmt: skip
ROWS = load_dialects()
# The row's own example, and a variant of it for which the row is only a guess.
MODELS = [(row, row.example + variant) for row in ROWS for variant in ("", "-next")]
NATIVE = [form for *_, forms in ACCEPTED for form in forms]


def cases(count):
    """For every row and route, `count` mixtures of up to three spellings, and a source of choices."""
    chance = random.Random(12)
    for (row, model), _ in itertools.product(MODELS, range(count)):
        pools = chance.choices([SPELLINGS, NATIVE, ELSEWHERE], k=chance.randint(0, 3))
        body = functools.reduce(merged, map(chance.choice, pools), {})
        yield row, model, body | chance.choice([{}, IN_ITEMS[PATHS[row.api]]]), chance


def where(row):
    return {"path": PATHS[row.api], "shape": row.shape, "provider": row.provider or ANY}


def leaves(node, key=None):
    if isinstance(node, dict):
        for inner, value in node.items():
            yield from leaves(value, key if inner == "max_tokens" and key == "reasoning" else inner)
    elif isinstance(node, list):
        for value in node:
            yield from leaves(value, key)
    else:
        yield key, node


def test_rewriting_twice_equals_rewriting_once():
    for row, model, body, chance in cases(scaled(10)):
        key = chance.choice([None, "max_effort", "force_effort", "default_effort"])
        options = where(row) | ({key: chance.choice(["off", "low", "medium"])} if key else {})
        once = rewrite(body, model, **options)
        # A bare "on" may become no field at all, which a default would then fill.
        again = where(row) if key == "default_effort" else options
        assert rewrite_bytes(once.raw, **again).raw == once.raw, (model, body, options)


def test_no_field_that_is_sent_exceeds_a_ceiling():
    for row, model, body, chance in cases(scaled(10)):
        ceiling = chance.choice(["low", "medium", "high"])
        above = {*LEVELS[LEVELS.index(ceiling) + 1 :], "ultra"}
        most_tokens = {"low": 2048, "medium": 8192}.get(ceiling)
        outcome = rewrite(body, model, **where(row), max_effort=ceiling)
        assert not outcome.refusal
        if outcome.told["tier"] in above:
            assert outcome.told["reason"] != "policy-ceiling"
        if row.knows and model == row.example and row.ladder.levels:
            above.discard(str(row.ladder.levels[0]))  # it may have no word so low
        for key, value in leaves(outcome.body):
            assert str(value).lower() not in above, (model, body, ceiling)
            if most_tokens and isinstance(value, int) and ("budget" in key or key == "reasoning"):
                assert 0 <= value <= most_tokens, (model, body, ceiling)
