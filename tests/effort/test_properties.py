import json

from hypothesis import given
from hypothesis import strategies as st

from sidecar.facts.engine import Engine
from sidecar.facts.routes import ROUTES
from tests.support.core import (
    ANY_ENGINE,
    LEVELS,
    SGLANG,
    VLLM,
    budget_spellings,
    level_spellings,
    planner_for,
    rewrite,
    rewrite_bytes,
    switch_spellings,
)

# Written out here, so that the product cannot widen what counts as a thinking field.
WHOLE = {"reasoning_effort", "thinking", "think", "enable_thinking", "thinking_budget"}
WHOLE |= {"thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_message"}
WITHIN = {
    "reasoning": {"effort", "enabled", "max_tokens"},
    "output_config": {"effort"},
    "custom_params": {"thinking_budget"},
    "chat_template_kwargs": {
        *("reasoning_effort", "enable_thinking", "thinking", "thinking_mode", "thinking_budget"),
        *("reasoning_strength", "low_effort", "medium_effort", "thinking_effort", "reasoning"),
    },
}

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=6,
)
others = st.dictionaries(
    st.sampled_from(["messages", "tools", "max_tokens", "summary", "format"]) | st.text(max_size=4),
    values,
    max_size=4,
)
SPELLINGS = [
    *(fields for word in (*LEVELS, "auto", None) for fields in level_spellings(word)),
    *switch_spellings(True, "adaptive"),
    *switch_spellings(False, "disabled"),
    *(fields for tokens in (-1, 0, 1024, 5000, 30000) for fields in budget_spellings(tokens)),
    {"thinking": {"type": "enabled", "budget_tokens": 1500}},
]
spellings = st.lists(st.sampled_from(SPELLINGS), max_size=3)
containers = st.sets(st.sampled_from([*WITHIN, "extra_body"]))
models = st.sampled_from(planner_for().index.models)
paths = st.sampled_from(sorted(ROUTES))
ENGINES = [ANY_ENGINE, VLLM, SGLANG, Engine("vllm", "0.21.0"), Engine("sglang", "0.5.16")]
engines = st.sampled_from(ENGINES)


def merged(one, other):
    both = isinstance(one, dict) and isinstance(other, dict)
    return {**one, **{k: merged(one.get(k), v) for k, v in other.items()}} if both else other


@st.composite
def requests(draw):
    body = {"messages": [], **draw(others)}
    for container in sorted(draw(containers)):
        body[container] = draw(others)
    for fields in draw(spellings):
        body = merged(body, fields)
    return body


def without_thinking(body):
    rest = {}
    for key, value in body.items():
        if key == "extra_body":
            value = without_thinking(value)
        elif key in WITHIN:
            value = {k: v for k, v in value.items() if k not in WITHIN[key]}
        if key not in WHOLE and (value or key not in (*WITHIN, "extra_body")):
            rest[key] = value
    return rest


def effective_tier(outcome, model):
    tier = outcome.told["tier"]
    if tier != "default":
        return tier
    switched_on = outcome.told["reason"] == "switched-on"
    return str(model.ladder.default if switched_on else model.ladder.resting_tier)


@given(requests(), models, paths, engines, st.sampled_from([{}, {"force_effort": "low"}]))
def test_nothing_but_thinking_fields_changes(body, model, path, engine, policy):
    sent = rewrite(body, model.name, path, engine, **policy).body
    # As text, because NaN is not equal to itself.
    expected = json.dumps(without_thinking({"model": model.name, **body}), sort_keys=True)
    assert json.dumps(without_thinking(sent), sort_keys=True) == expected


@given(requests(), models, paths, engines)
def test_rewriting_twice_gives_the_same_tier_as_once(body, model, path, engine):
    once = rewrite(body, model.name, path, engine)
    twice = rewrite_bytes(once.raw, path, engine)
    assert twice.refusal == once.refusal
    assert effective_tier(twice, model) == effective_tier(once, model)


def test_a_higher_level_never_gets_a_lower_tier():
    ladders = {model.ladder: model for model in planner_for().index.models}
    for model in ladders.values():
        for engine in ENGINES:
            for path in ("/v1/chat/completions", "/v1/responses", "/v1/messages"):
                outcomes = [rewrite({"think": level}, model.name, path, engine) for level in LEVELS]
                tiers = [outcome.told["tier"] for outcome in outcomes]
                ranks = [LEVELS.index(tier) for tier in tiers if tier != "default"]
                assert ranks == sorted(ranks), (model.name, engine, path)
                assert "off" not in tiers[1:]


def thinking_values(node, key=None):
    """Every value in a place that some client, engine or vendor takes effort from."""
    if isinstance(node, dict):
        for inner, value in node.items():
            if inner in WHOLE or inner in (
                *WITHIN,
                "extra_body",
                "budget_tokens",
                *WITHIN.get(key, ()),
            ):
                yield from thinking_values(value, inner)
            elif key in WHOLE and inner == "effort":
                yield inner, value
    else:
        yield key, node


def words_above(level):
    return LEVELS[LEVELS.index(str(level)) + 1 :]


@given(requests(), models, paths, engines, st.sampled_from(LEVELS[1:]))
def test_what_a_local_engine_is_sent_stays_under_a_ceiling(body, model, path, engine, ceiling):
    ladder, outcome = model.ladder, rewrite(body, model.name, path, engine, max_effort=ceiling)
    under = [tier for tier in ladder.levels if str(tier) not in words_above(ceiling)]
    if not under or outcome.refusal or outcome.told["reason"] in ("engine-limit", "cannot-cap"):
        return
    sent = [value for _, value in thinking_values(outcome.body)]
    assert not [value for value in sent if value in words_above(under[-1])]
    kwargs = outcome.body.get("chat_template_kwargs", {}).items()
    assert not [t for t in ladder.levels if t > under[-1] and ladder.tiers[t].items() <= kwargs]
    if ladder.thinking == "on" and ladder.default and ladder.default > under[-1]:
        assert sent or outcome.body["thinking"] == {"type": "disabled"}
