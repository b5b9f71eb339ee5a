"""What an engine said about itself, and the rows that describe where it bends the plain rule."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from sidecar.effort.facts import EFFORT, Scalar
from sidecar.effort.routes import Route, RouteName

EngineKind: TypeAlias = Literal["vllm", "sglang", "llamacpp"]


class Served(NamedTuple):
    """One entry of the engine's model list."""

    name: str
    checkpoint: str | None = None
    # Set for a LoRA adapter.
    parent: str | None = None


@dataclass(frozen=True)
class Engine:
    kind: EngineKind | None = None
    version: str | None = None
    served: tuple[Served, ...] = ()
    # None where the engine does not show it.
    has_parser: bool | None = None
    default_kwargs: Mapping[str, object] | None = field(default=None, hash=False)

    @cached_property
    def by_name(self) -> dict[str, Served]:
        return {entry.name: entry for entry in self.served}

    @cached_property
    def only_base(self) -> Served | None:
        """The base model, if every name that the engine serves leads to the same one."""
        bases = [entry for entry in self.served if entry.parent is None]
        return bases[0] if len({base.checkpoint or base.name for base in bases}) == 1 else None


def release(version: str | None) -> tuple[int, ...] | None:
    found = re.match(r"\d{1,6}(\.\d{1,6})+", version or "")
    numbers = tuple(map(int, found[0].split("."))) if found else ()
    # An untagged source build calls itself 0.0.0 or 0.1.dev, and is likelier new than ancient.
    return numbers if numbers >= (0, 2) else None


class Quirk(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One row of `registry/engines.toml`, which explains each key."""

    engine: EngineKind
    routes: tuple[RouteName, ...]
    why: str
    fix: str
    below: str | None = None
    encoder: str | None = None
    without_parser: bool = False
    with_default: bool = False
    streaming: bool = False
    kwargs: bool = False
    words: tuple[str, ...] = ()
    flags: dict[str, str] = {}
    switches: tuple[str, ...] = ()
    on: dict[str, Scalar] = {}
    off: dict[str, Scalar] = {}
    refuses_thinking: bool = False
    defaults_win: bool = False
    needs_null: bool = False

    def applies(self, engine: Engine, route: Route, encoder: str | None, streams: bool) -> bool:
        if self.engine != engine.kind or route.name not in self.routes:
            return False
        if self.encoder not in (None, encoder) or (self.streaming and not streams):
            return False
        if self.without_parser and engine.has_parser is not False:
            return False
        if self.with_default and EFFORT not in (engine.default_kwargs or {}):
            return False
        if self.below is None:
            return True
        running, fixed = release(engine.version), release(self.below)
        return running is not None and fixed is not None and running < fixed


def find_quirk(
    quirks: Iterable[Quirk],
    engine: Engine,
    route: Route,
    encoder: str | None,
    streams: bool = False,
) -> Quirk | None:
    return next((quirk for quirk in quirks if quirk.applies(engine, route, encoder, streams)), None)
