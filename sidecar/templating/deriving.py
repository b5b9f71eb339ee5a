"""Derives a ladder from a template: its syntax tree proposes, and rendering decides."""

import datetime
import re
from collections.abc import Iterator
from typing import NamedTuple

from sidecar.effort.dial import Level
from sidecar.effort.facts import EFFORT, Evidence, Fields, Ladder, Model, Thinking, find_switch
from sidecar.templating import cues
from sidecar.templating.controls import Dial, Switch, as_dial, as_switch
from sidecar.templating.probing import QUESTION, Probe, Sweep
from sidecar.templating.sandbox import Conversation

# Earlier turns are left out: kwargs such as `preserve_thinking` change only those.
_CONTEXTS = ("one user message", "a system message", "content in parts")
_MARKER = re.compile(r"\S{1,30}")


class Derived(NamedTuple):
    ladder: Ladder
    # The conversation in which the controls showed.
    context: str
    echoes: bool = False
    unsettled: tuple[str, ...] = ()

    def as_model(self, name: str, sha256: str) -> Model:
        how = "Derived by rendering the template; not reviewed."
        evidence = Evidence("derived", how, datetime.date.today(), (sha256,))
        return Model(name, self.ladder, evidence, echoes=self.echoes)


def derive(probe: Probe) -> Derived:
    contexts = [context for context in probe.contexts if context in _CONTEXTS] or probe.contexts
    first = _derive_in(probe, contexts[0])
    if first.ladder.tiers or len(contexts) == 1:
        return first
    second = _derive_in(probe, contexts[1])
    return second if second.ladder.tiers else first


def _derive_in(probe: Probe, context: str) -> Derived:
    switches = _find_switches([probe.sweep(name, {}, context) for name in probe.names], probe)
    on = {switch.kwarg: switch.on for switch in switches}
    off = {switch.kwarg: switch.off for switch in switches}
    # Effort may be read only while thinking is on, and thinking may be off by default.
    sweeps = [probe.sweep(name, on, context) for name in probe.names if name not in on]
    dials = [dial for sweep in sweeps if (dial := as_dial(sweep, probe.own_words))]
    dial = max(dials, key=lambda d: (not d.echoes, len(d.values), d.kwarg == EFFORT), default=None)

    tiers = _tiers(on, off, dial)
    prompts = {probe.render(fields, context).prompt: level for level, fields in tiers.items()}
    baseline = probe.render({}, context).prompt or ""
    default = prompts.get(probe.render(on, context).prompt)
    if default in (None, Level.OFF):
        levels = tiers.keys() - {Level.OFF}
        default = levels.pop() if len(levels) == 1 else None
    thinking = _thinking(tiers, prompts.get(baseline), baseline)
    extras = (dial and dial.extras) or next((s.extras for s in switches if s.extras), None)

    unsettled = [*(dial.unsettled if dial else ())]
    unsettled += _unexplained(sweep for sweep in sweeps if not dial or sweep.kwarg != dial.kwarg)
    if not tiers:
        unsettled += _without_controls(probe, baseline, thinking)
    ladder = Ladder(tiers, thinking, default, find_switch(tiers), extras)
    return Derived(ladder, context, bool(dial and dial.echoes), tuple(unsettled))


def _find_switches(sweeps: list[Sweep], probe: Probe) -> list[Switch]:
    """The main switch and its synonyms. All are sent, since an engine's parser may read any."""
    found = [switch for sweep in sweeps if (switch := as_switch(sweep, probe.own_words))]

    def strength(switch: Switch) -> tuple[int, bool, bool]:
        on, off = switch.prompts
        opens = cues.reply_opening(on) != cues.reply_opening(off)
        return cues.stance(on) - cues.stance(off), opens, cues.is_about_thinking(switch.kwarg)

    main = max(found, key=strength, default=None)
    return [switch for switch in found if main and switch.prompts == main.prompts]


def _tiers(on: Fields, off: Fields, dial: Dial | None) -> dict[Level, Fields]:
    tiers: dict[Level, Fields] = {Level.HIGH: on} if on and not dial else {}
    if dial:
        tiers = {level: {**on, dial.kwarg: value} for level, value in dial.values.items()}
    if off:
        tiers[Level.OFF] = off
    return dict(sorted(tiers.items()))


def _thinking(tiers: dict[Level, Fields], resting: Level | None, baseline: str) -> Thinking:
    if not tiers:
        return "on" if cues.stance(baseline) == cues.OPEN else "unknown"
    if resting is Level.OFF:
        return "off"
    return "varies" if resting is None and Level.OFF in tiers else "on"


def _unexplained(sweeps: Iterator[Sweep]) -> Iterator[str]:
    for sweep in sweeps:
        prompts = (sweep.when_true, sweep.when_false, *sweep.words.values())
        other = next((p for p in prompts if p is not None and p != sweep.baseline), None)
        if other is None or sweep.baseline is None:
            continue
        opens = cues.reply_opening(other) != cues.reply_opening(sweep.baseline)
        takes_levels = not sweep.echoes and sweep.words["high"] != sweep.fallback
        if opens or takes_levels or cues.is_about_thinking(sweep.kwarg):
            yield (
                f"{sweep.kwarg} changes the prompt too, in a way that rendering cannot place on "
                "the dial. It is passed on as the caller gives it."
            )


def _without_controls(probe: Probe, baseline: str, thinking: Thinking) -> Iterator[str]:
    if thinking == "unknown":
        yield "No kwarg controls thinking, and the prompt does not show whether the model reasons."
    markers = [t for t in probe.texts if _MARKER.fullmatch(t) and cues.is_about_thinking(t)]
    for marker in markers:
        message = {"role": "user", "content": f"{marker} {QUESTION}"}
        (result,) = probe.sandbox.render(Conversation([message]), [{}])
        if result.prompt and cues.stance(result.prompt) < cues.stance(baseline):
            yield f"{marker} in a message turns thinking off, but the sidecar never edits messages."
