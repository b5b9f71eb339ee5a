"""From what the engine showed to a result for each level, and findings that name their fix."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from sidecar.doctor.prompts import ApiPrompts
from sidecar.effort.decision import Decision, Reason
from sidecar.engine.render_client import RenderResult
from sidecar.facts.dial import Level
from sidecar.facts.engine import Engine
from sidecar.facts.models import EFFORT, Ladder, Model
from sidecar.facts.routes import TITLES, Api
from sidecar.ladders.checks import same_prompts

USE_TEMPLATE = (
    "If you did not intend that, start the engine with the model's own template. `sidecar serve` "
    "uses the levels that it reads from the engine. If it cannot read them, give it the engine's "
    "template with --template PATH."
)
_UPGRADE = "Upgrade the engine. If a gateway hides what it is, name it with --engine."
_ANY_WORD = "the template prints any word that it is given, so the model may lack those levels"


class LevelResult(NamedTuple):
    status: Literal["ok", "unconfirmed", "finding", "not checked"]
    tier: str
    why: str = ""


class Finding(NamedTuple):
    problem: str
    fix: str


@dataclass
class Diagnosis:
    """Of one served model."""

    render_routes: dict[Api, str | None] = field(default_factory=dict)
    results: dict[Api, dict[Level, LevelResult]] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def report(self, problem: str, fix: str = USE_TEMPLATE) -> None:
        if (problem, fix) not in self.findings:
            self.findings.append(Finding(problem, fix))

    def check_levels(self, apis: Mapping[Api, ApiPrompts], ladder: Ladder, engine: Engine) -> None:
        for api, seen in apis.items():
            for finding in _known_limits(api, seen, engine) if ladder.levels else ():
                self.report(*finding)
            self.render_routes[api] = seen.render_route
            self.results[api] = self._judge(api, seen, apis["chat"], _tiers(seen.decisions, ladder))

    def doubt_printed_words(self, model: Model) -> None:
        """A prompt of its own confirms no tier, if the template would print any word there."""
        if not model.unproven_tiers:
            return
        proven = {str(tier) for tier in model.ladder.tiers.keys() - model.unproven_tiers}
        for results in self.results.values():
            for level, result in results.items():
                if result.status == "ok" and result.tier not in proven:
                    results[level] = LevelResult("unconfirmed", result.tier, _ANY_WORD)

    def apply_policy(self, api: Api, decisions: Mapping[Level, Decision], ladder: Ladder) -> None:
        """Gives each level the result of the tier that the policy sends it to."""
        checked, tiers = self.results[api], _tiers(decisions, ladder)
        by_tier = {result.tier: result for result in reversed(checked.values())}
        for level, tier in tiers.items():
            if checked[level].tier != tier:
                unseen = LevelResult(
                    "not checked", tier, "your settings leave this level to the engine"
                )
                checked[level] = by_tier.get(tier, unseen)

    def _judge(
        self, api: Api, seen: ApiPrompts, chat: ApiPrompts, tiers: dict[Level, str]
    ) -> dict[Level, LevelResult]:
        results = {
            level: LevelResult(
                "finding", tiers[level], "the engine has no field for this level on this API"
            )
            for level in _out_of_reach(seen)
        }
        if not seen.prompts or _render_route_differs(seen):
            unseen = {
                level: LevelResult("not checked", tiers[level], seen.why_not_shown)
                for level in tiers
            }
            return unseen | results

        for level, rendered in seen.prompts.items():
            if rendered.error and level not in results:
                results[level] = LevelResult("finding", tiers[level], rendered.error)
                self.report(f"{TITLES[api]}: tier {tiers[level]} is rejected ({rendered.error}).")
        accepted = {level: it for level, it in seen.prompts.items() if level not in results}
        for one, other in same_prompts(accepted):
            if tiers[one] == tiers[other]:
                continue
            pair = f"tiers {tiers[one]} and {tiers[other]}"
            result = LevelResult("finding", "", f"{pair} give the same prompt")
            if _differ(chat.prompts.get(one), chat.prompts.get(other), like=accepted[one]):
                self.report(f"{TITLES[api]} ignores the level, although chat honours it.", _UPGRADE)
            elif accepted[one].prompt is not None:
                self.report(f"{TITLES[api]}: {result.why}.")
            else:
                why = f"the engine only counts these prompts' tokens, and {pair} have equally many"
                result = LevelResult("not checked", "", why)
            for level in (one, other):
                if level not in results or result.status == "finding":
                    results[level] = result._replace(tier=tiers[level])
        return {level: results.get(level, LevelResult("ok", tier)) for level, tier in tiers.items()}


def _tiers(decisions: Mapping[Level, Decision], ladder: Ladder) -> dict[Level, str]:
    resting = str(ladder.resting_tier or "default")
    sends_no_level = (Reason.LEFT_TO_DEFAULT, Reason.POLICY_MAP)
    return {
        level: resting if it.tier is None and it.reason in sends_no_level else it.tier_word
        for level, it in decisions.items()
    }


def _out_of_reach(seen: ApiPrompts) -> list[Level]:
    decisions = seen.decisions.items()
    return [level for level, decision in decisions if decision.reason is Reason.ENGINE_LIMIT]


def _render_route_differs(seen: ApiPrompts) -> bool:
    """In this release the route that shows prompts has a fault that the API itself has not."""
    quirk = seen.render_quirk
    return quirk is not None and quirk.when.below is not None and quirk is not seen.quirk


def _known_limits(api: Api, seen: ApiPrompts, engine: Engine) -> Iterator[Finding]:
    title, lost = TITLES[api], ", ".join(map(str, _out_of_reach(seen)))
    engines_default = (engine.default_kwargs or {}).get(EFFORT)
    if (quirk := seen.quirk) is not None:
        if any(decision.reason is Reason.UNCONFIRMED for decision in seen.decisions.values()):
            yield Finding(f"{title}: {quirk.why}, and some tiers cannot be confirmed.", quirk.fix)
        elif lost and quirk.effort.defaults_win and engines_default is not None:
            yield Finding(
                f"The engine's default {EFFORT} of {engines_default!r} overrides requests on "
                f"{title}.",
                f"Remove {EFFORT} from the engine's --default-chat-template-kwargs, and use "
                "`sidecar serve --default-effort` instead.",
            )
        elif lost:
            yield Finding(f"{title}: {quirk.why}, so {lost} cannot be reached.", quirk.fix)
        elif quirk.when.below:
            yield Finding(f"{title}: {quirk.why}.", quirk.fix)
    if seen.render_quirk and _render_route_differs(seen):
        yield Finding(f"{title}: {seen.render_quirk.why}.", seen.render_quirk.fix)


def _differ(one: RenderResult | None, other: RenderResult | None, like: RenderResult) -> bool:
    """Whether two prompts differ in a way that a route which shows only `like` would show too."""
    if one is None or other is None or one.error or other.error:
        return False
    return one.length != other.length or (like.prompt is not None and one != other)
