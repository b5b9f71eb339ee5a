"""What comes back from asking the engine, as plain values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import Any, NamedTuple

from sidecar.effort.decision import show_fields
from sidecar.effort.local.identity import Identity
from sidecar.effort.local.wording import BASES
from sidecar.facts.engine import BudgetSupport, Engine, Served
from sidecar.facts.model_ids import LEARNED
from sidecar.facts.models import Fields
from sidecar.facts.repairs import MessageFacts
from sidecar.outcomes import Failure


class Ending(Enum):
    """How one attempt to ask the engine ended."""

    ANSWERED = auto()
    # The model list came, and one of the routes that describe the engine gave no answer.
    INCOMPLETE = auto()
    # The prompts are no longer those that the earlier answer rests on.
    CHANGED = auto()
    # The rest are no evidence about the engine.
    KEY_REFUSED = auto()
    NO_ROUTE = auto()
    FAILED = auto()
    TIMED_OUT = auto()
    UNREACHABLE = auto()


class Health(StrEnum):
    CHECKING = "checking"
    UP = "up"
    DOWN = "down"
    NO_MODELS = "no-models"


class Listing(NamedTuple):
    """The model list, with the last good answer of each route that describes the engine."""

    engine: Engine
    entries: tuple[Served, ...]
    details: Mapping[str, Any]


@dataclass(frozen=True)
class LookUpResult:
    ending: Ending
    health: Health
    # In words, unless the engine is up.
    problem: str | None = None
    listing: Listing | None = None
    # Something that differs each time that the engine starts, if it showed such a thing.
    start_mark: bytes | None = None
    # For the reply to a request, when the engine is unreachable.
    failure: Failure | None = field(default=None, compare=False)


@dataclass(frozen=True)
class ProbeResult:
    """What the engine's prompts showed of one model."""

    ending: Ending
    # After a failure, this is what the model's name says. None if its tiers are not known.
    identity: Identity | None = None
    remarks: tuple[str, ...] = ()
    # The tiers that its name led us to expect are not the engine's.
    disagrees: bool = False
    # Where the prompts were seen, whether through the native field, and each tier's prompt.
    route: str | None = None
    uses_native_field: bool = False
    prompts: tuple[tuple[Fields, str | None], ...] = ()
    # Which messages it refuses or damages. That may be known although its tiers are not.
    messages: MessageFacts | None = None

    @property
    def summary(self) -> str:
        """In words, for the log. It follows the model's name."""
        if self.identity is None:
            return " ".join(("is not a known model, and its levels were not found.", *self.remarks))
        model, basis = self.identity.model, self.identity.basis
        known_as = "not a known model" if model.name == LEARNED else model.name
        evidence = BASES[basis]
        tiers = "; ".join(f"{t}: {show_fields(fields)}" for t, fields in model.ladder.tiers.items())
        tiers = tiers or "it has none, so no level is sent"
        return " ".join((f"is {known_as}; {evidence} ({tiers}).", *self.remarks))


@dataclass(frozen=True)
class BudgetResult:
    """Whether the engine takes budgets of thinking tokens."""

    ending: Ending
    support: BudgetSupport = BudgetSupport()

    @property
    def summary(self) -> str:
        return f"{sorted(self.support.refused_fields)}, {self.support.is_enforced}"
