"""For commands that ask an engine once: the proxy's own watcher, with no timer and no hurry."""

import asyncio
import contextlib
from typing import Self

from yarl import URL

from sidecar.effort.local.planner import LocalPlanner
from sidecar.engine import timing
from sidecar.engine.answers import Ending, ProbeResult
from sidecar.engine.keys import NO_KEY
from sidecar.engine.render_client import RenderClient
from sidecar.engine.snapshot import Question, Snapshot
from sidecar.engine.timing import Clock
from sidecar.engine.watcher import EngineWatcher, ProbeReport
from sidecar.errors import Unavailable
from sidecar.facts.engine import Engine
from sidecar.outcomes import Failure
from sidecar.transport.upstream import Upstream

GIVE_THE_KEY = "Set SIDECAR_API_KEY, or --api-key, to the engine's key."


class _StoppedClock(Clock):
    """One inspection is of one moment, so none of its answers grows old."""

    def now(self) -> float:
        return 0


class Inspection:
    """A context. Make it on the event loop."""

    def __init__(self, url: URL, planner: LocalPlanner, key: str, learns: bool = True) -> None:
        self._upstream = Upstream(url)
        self._key = (("Authorization", f"Bearer {key}"),) if key else NO_KEY
        self._watcher = EngineWatcher(self._upstream, planner, learns, self, _StoppedClock())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self._watcher.close()
        self._upstream.close()

    @property
    def planner(self) -> LocalPlanner:
        return self._watcher.planner

    async def look_up(self) -> Engine:
        """Raises Unavailable."""
        if await self._is_a_sidecar():
            raise Unavailable(
                f"{self._upstream.origin} is a sidecar, which changes the requests that would show "
                "what the engine does. Give --upstream the engine's own address."
            )
        result = await self._watcher.ask_now(None, self._key)
        snapshot = self._watcher.snapshot
        if result.ending is Ending.KEY_REFUSED:
            problem = "refused the key" if self._key else "wants a key"
            raise Unavailable(f"The engine {problem}. {GIVE_THE_KEY}")
        if snapshot.engine is None or not snapshot.engine.served:
            raise Unavailable(snapshot.contact.problem or "The engine is too busy. Try again.")
        return snapshot.engine

    async def _is_a_sidecar(self) -> bool:
        with contextlib.suppress(Failure, TimeoutError):  # the look-up will say what is wrong
            async with asyncio.timeout(timing.LOOK_UP_TIMEOUT):
                return await self._upstream.fetch("GET", "/sidecar/healthz", {}) == (200, b"ok\n")
        return False

    async def ask_about(self, name: str) -> ProbeResult | None:
        """Gives what its prompts showed; None if asking would load it.

        Where asking about budgets may generate a few tokens, that is done only if policy uses them.
        """
        probe = await self._answer(self._watcher.model_question(name))
        is_free = self.planner.profile.budgets.shown_by == "refusal"
        if is_free or self.planner.policies.use_budgets:
            await self._answer(self._watcher.budget_question(name))
        assert isinstance(probe, ProbeResult | None)
        return probe

    async def _answer(self, question: Question | None) -> object:
        if question is None:
            return None
        earlier = self._watcher.snapshot.result_of(question)
        return earlier or await self._watcher.ask_now(question, self._key)

    def client_for(self, name: str) -> RenderClient:
        return RenderClient(self._upstream, self.planner.profile, name, self._key)

    # What the watcher tells its observer. A command prints its own report.

    def knowledge_changed(self, before: Snapshot, after: Snapshot) -> None:
        pass

    def probed(self, report: ProbeReport) -> None:
        pass

    def crash(self, error: BaseException) -> None:
        raise error


def informed_planner(
    url: URL, planner: LocalPlanner, name: str, api_key: str, learns: bool
) -> tuple[LocalPlanner, tuple[str, ...]]:
    """`planner` as the proxy's would be for this model, and any remarks. Raises Unavailable."""

    async def ask() -> tuple[LocalPlanner, tuple[str, ...]]:
        with Inspection(url, planner, api_key, learns) as inspection:
            await inspection.look_up()
            probe = await inspection.ask_about(name)
            return inspection.planner, probe.remarks if probe else ()

    return asyncio.run(ask())
