"""The whole of `check-template` but its printing: find, derive, check."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from sidecar.config import values
from sidecar.errors import Unavailable
from sidecar.facts.dial import Level
from sidecar.facts.model_ids import ModelIndex
from sidecar.facts.models import Model
from sidecar.ladders.derivation import Derived, derive
from sidecar.ladders.prober import Prober
from sidecar.ladders.traits import with_traits
from sidecar.ladders.verdict import Verdict, check, check_tool_template, unchecked
from sidecar.template.sandbox import Sandbox
from sidecar.template.sources import FILE_NAMES, Template, from_path
from sidecar.template.target import find_template, is_path

Status = Literal["verified", "partly verified", "failed", "not settled", "not verified"]

_ECHO = (
    "The template prints any word that it is given. Rendering shows that each tier reaches the "
    "prompt, but only the registry says that the model knows it."
)
_TOOL_TEMPLATE = "Requests with tools have a template of their own, and were rendered through it."
_STAND_IN = "This is one of the sidecar's own stand-in templates, which verify nothing."


@dataclass(frozen=True)
class Request:
    target: str
    template: Path | None = None
    revision: str | None = None
    offline: bool = False
    ignore_registry: bool = False


@dataclass(frozen=True)
class Report:
    # The registry's facts, or those derived; None if there is neither an entry nor a template.
    model: Model | None
    verdict: Verdict
    template: Template | None = None
    # What the template itself shows.
    derived: Model | None = None
    unsettled: tuple[str, ...] = ()
    # Why nothing could be verified.
    obstacle: str | None = None
    # False if the ladder itself is in doubt.
    is_settled: bool = True

    @property
    def is_derived(self) -> bool:
        if self.model is None or self.derived is None:
            return False
        return self.model.ladder is self.derived.ladder

    @property
    def status(self) -> Status:
        if self.obstacle:
            return "not verified"
        if self.verdict.problems:
            return "failed"
        if not self.is_settled:
            return "not settled"
        return "partly verified" if self.model and self.model.unproven_tiers else "verified"

    def only(self, level: Level) -> "Report":
        rows = {asked: row for asked, row in self.verdict.rows.items() if asked is level}
        return replace(self, verdict=replace(self.verdict, rows=rows))


def report_on(request: Request, index: ModelIndex) -> Report:
    target = request.target
    if is_path(target):
        target = str(values.path(target, "TARGET").absolute())
    named = index.find(target)
    known = None if request.ignore_registry else named
    try:
        if request.template is not None:
            template = from_path(request.template, request.revision)
        else:
            template = find_template(target, named, index, request.revision, request.offline)
    except Unavailable as error:
        return Report(known, unchecked(known.ladder) if known else Verdict({}), obstacle=str(error))

    cited = known is not None and template.is_among(known.evidence.sha256)
    with Sandbox(template.text, template.origin, template.tool_text) as sandbox:
        prober = Prober(sandbox)
        # A separate template for tools gets a check of its own below.
        found = derive(prober, also_with_tools=template.tool_text is None)
        derived = _described(found, template, target, named)
        if known and cited and known.evidence.grade != "derived" and not found.is_settled:
            # The entry has other evidence about this very file, which outranks a guess.
            found = Derived(known.ladder, found.conversation, found.echoes)
        sandbox.renew()
        model = with_traits(known or derived, prober)
        verdict = check(model, prober, found)
        unsettled = found.unsettled
        if known and found.is_settled and not known.unproven_tiers:
            # An entry settles what rendering left open, apart from which words an echo was taught.
            unsettled = (_ECHO,) * found.echoes
        if template.tool_text is not None:
            sandbox.renew()
            problems, left_open = check_tool_template(model, prober)
            notes = (*verdict.notes, _TOOL_TEMPLATE)
            verdict = replace(verdict, problems=(*verdict.problems, *problems), notes=notes)
            unsettled = (*left_open, *unsettled)
            found = found._replace(is_settled=found.is_settled and not left_open)
    if known and known.evidence.sha256 and not cited:
        note = "This file differs from the ones that the entry was checked against."
        verdict = replace(verdict, notes=(*verdict.notes, note))
    obstacle = _STAND_IN if template.is_stand_in else None
    return Report(model, verdict, template, derived, unsettled, obstacle, found.is_settled)


def _described(found: Derived, template: Template, target: str, named: Model | None) -> Model:
    """The derived facts, under the name that an entry for them should have."""
    derived = found.as_model(_name_for(target), template.sha256)
    if named:
        return replace(named, ladder=derived.ladder, evidence=derived.evidence, echoes=found.echoes)
    return replace(derived, repo=target if "/" in target and not is_path(target) else None)


def _name_for(target: str) -> str:
    path = Path(target)
    if path.name in FILE_NAMES:
        path = path.parent
    if path.parent.name == "snapshots":
        path = path.parent.parent
    ending = r"(-\d{5}-of-\d{5})?\.(jinja2?|j2|json|gguf)$"
    name = re.sub(ending, "", path.name.rpartition("--")[2], flags=re.I)
    return re.sub(r"[^A-Za-z0-9.+_-]+", "-", name).strip("-._+")[:128] or "model"
