"""Whether a running engine's prompts agree with a ladder, in few renders, and what follows."""

from dataclasses import replace
from typing import NamedTuple

from sidecar.effort.decision import show_fields
from sidecar.facts.dial import Level, word_for
from sidecar.facts.models import EFFORT, Basis, Fields, Ladder, Model
from sidecar.ladders import checks, cues
from sidecar.ladders.derivation import CONTROL_NOT_FOUND, Derived, defaults
from sidecar.ladders.prober import AGENT, NONSENSE, PLAIN, Prober


class Comparison(NamedTuple):
    # Signs that the ladder is wrong.
    faults: list[str]
    # Prompts that no tier has: the ladder may only be incomplete.
    gaps: list[str]


class Conclusion(NamedTuple):
    """With no ladder, requests are best left alone."""

    ladder: Ladder | None
    basis: Basis | None = None
    remarks: tuple[str, ...] = ()
    # The known ladder's tiers are not the engine's.
    disagrees: bool = False


def compare(model: Model, prober: Prober) -> Comparison:
    ladder = model.ladder
    if broken := checks.broken_tiers(ladder, prober, PLAIN):
        return Comparison(broken, [])
    prompts = checks.tier_prompts(ladder, prober, PLAIN)
    misplaced = checks.inverted_tiers(ladder, prompts) + checks.mislabelled_tiers(ladder, prompts)
    if misplaced:
        return Comparison(misplaced, [])
    return Comparison([], _gaps(model, prober))


def confirmed(ladder: Ladder, prober: Prober, conversation: str = PLAIN) -> Conclusion:
    """For a known ladder whose tiers hold. The default may be the engine's own."""
    if not ladder.tiers:
        return Conclusion(ladder, "verified")
    prompts = checks.tier_prompts(ladder, prober, conversation)
    thinking, default = defaults(prompts, ladder.switch, prober, conversation)
    seen = replace(ladder, thinking=thinking, default=default)
    if problems := _problems_elsewhere(ladder, prober, conversation):
        return Conclusion(seen, "assumed", problems)
    if ladder.resting_tier in (None, seen.resting_tier):
        return Conclusion(seen, "verified")
    tier = seen.resting_tier or "a prompt that matches none of the tiers"
    remark = f"A request with no level gets {tier}, and not {ladder.resting_tier}."
    return Conclusion(seen, "learned", (remark,))


def concluded(
    known: Model | None,
    against: Comparison,
    derived: Derived,
    prober: Prober,
) -> Conclusion:
    """For a model that is unknown, or whose prompts were not what its entry says.

    A template that prints any word gives a ladder too, whose `only_printed` tiers prove nothing.
    """
    remarks = (*against.faults, *against.gaps)
    disagrees = known is not None
    if derived.echoes or not derived.is_settled:
        # An echo makes every word look like a tier, so only an entry can say which ones are.
        remarks += derived.unsettled[:1]
        if known is not None and not against.faults:
            return Conclusion(known.ladder, "assumed", remarks, disagrees)
        if not derived.is_settled:
            return Conclusion(None, None, remarks, disagrees)
    elif not derived.ladder.tiers:
        remarks += tuple(note for note in derived.unsettled if note == CONTROL_NOT_FOUND)

    conversation = derived.conversation
    prompts = checks.tier_prompts(derived.ladder, prober, conversation)
    if known is not None and checks.tier_prompts(known.ladder, prober, conversation) == prompts:
        return confirmed(known.ladder, prober, conversation)
    remarks += _problems_elsewhere(derived.ladder, prober, conversation)
    return Conclusion(derived.ladder, "learned", remarks, disagrees)


def _problems_elsewhere(ladder: Ladder, prober: Prober, conversation: str) -> tuple[str, ...]:
    """Renders are scarce on an engine, so the plainest request and an agent's stand for all."""
    if not ladder.tiers:
        return ()
    usable = [name for name in (PLAIN, AGENT) if prober.render({}, name).prompt]
    return tuple(checks.broken_tiers(ladder, prober, conversation, usable))


def _gaps(model: Model, prober: Prober) -> list[str]:
    """Looks for prompts that no tier has: first with each level's word, then with other kwargs."""
    ladder, on = model.ladder, model.ladder.switch
    own_kwargs = {kwarg for fields in ladder.tiers.values() for kwarg in fields}
    effort_kwargs = [
        kwarg
        for kwarg in sorted(own_kwargs | {EFFORT})
        if _takes_level_words(kwarg, ladder) and not (model.echoes and kwarg in own_kwargs)
    ]
    expected = {None, *(prober.render(f).prompt for f in (*ladder.tiers.values(), {}, on))}
    gaps = []
    if effort_kwargs:
        # A lenient template's answer to nonsense is no tier of its own.
        expected.add(prober.render({**on, **dict.fromkeys(effort_kwargs, NONSENSE[0])}).prompt)
        for level in Level:
            kwargs: Fields = dict.fromkeys(effort_kwargs, word_for(level))
            if prober.render({**on, **kwargs}).prompt not in expected:
                gaps.append(f"{show_fields(kwargs)} gives a prompt that no tier has.")
    others = [name for name in prober.names if name not in own_kwargs and name not in effort_kwargs]
    if prober.group_prompts(others, on, PLAIN) - expected:
        gaps.append("A kwarg that no tier sends changes the prompt.")
    elif prober.render({}, AGENT).prompt:
        # A level word that did nothing above may still be read when there are tools.
        others += [kwarg for kwarg in effort_kwargs if kwarg not in own_kwargs]
        expected = {prober.render(f, AGENT).prompt for f in (*ladder.tiers.values(), {}, on)}
        if prober.group_prompts(others, on, AGENT) - expected - {None}:
            gaps.append(f"A kwarg that no tier sends changes the prompt with {AGENT}.")
    return gaps


def _takes_level_words(kwarg: str, ladder: Ladder) -> bool:
    if kwarg == EFFORT:
        return True
    is_sent_words = any(isinstance(fields.get(kwarg), str) for fields in ladder.tiers.values())
    return is_sent_words and cues.is_about_depth(kwarg)
