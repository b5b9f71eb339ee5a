"""In front of a local engine, which is asked what it serves."""

from collections.abc import Callable

from sidecar.config.settings import Settings
from sidecar.effort.decision import Decision, Reason
from sidecar.effort.local import listing
from sidecar.effort.local.planner import LocalPlanner
from sidecar.effort.local.unmatched import unmatched_tables
from sidecar.engine.answers import Health, ProbeResult
from sidecar.engine.lookup import KEY_REFUSALS, MODELS
from sidecar.engine.snapshot import Snapshot
from sidecar.engine.timing import RENEW_AFTER, SHORTEST_PAUSE, Clock
from sidecar.engine.watcher import EngineWatcher, ProbeReport
from sidecar.hosted.planner import HostedPlanner
from sidecar.outcomes import Failure, Outcome
from sidecar.proxy.backend import Learning, ModelStatus, UpstreamStatus
from sidecar.proxy.exchange import Exchange
from sidecar.proxy.log import Log
from sidecar.proxy.metrics import Metrics
from sidecar.proxy.paths import Base
from sidecar.transport.connection import Reply
from sidecar.transport.upstream import LONGEST_REPLY, Upstream, end_to_end, parse_object

_STILL_LEARNING = (
    "This server limits reasoning effort, and is still finding out from the engine which levels "
    "this model has. Try again in a few seconds."
)


class LocalBackend:
    def __init__(
        self,
        planner: LocalPlanner,
        upstream: Upstream,
        settings: Settings,
        log: Log,
        metrics: Metrics,
        clock: Clock,
    ) -> None:
        self.base = Base(upstream.origin, upstream.root)
        self._upstream, self._log = upstream, log
        self._tables_warned_of: set[str] = set()
        observer = _Observer(log, metrics, on_new_models=self._warn_of_unmatched_tables)
        self._watcher = EngineWatcher(upstream, planner, not settings.no_learn, observer, clock)

    @property
    def planner(self) -> LocalPlanner:
        return self._watcher.planner

    def start(self) -> None:
        self._watcher.start()

    def close(self) -> None:
        self._watcher.close()

    def configure(self, settings: Settings, planner: LocalPlanner | HostedPlanner) -> None:
        assert isinstance(planner, LocalPlanner)
        self._watcher.configure(planner, not settings.no_learn)
        self._tables_warned_of.clear()  # whoever reloads is reading the log now
        self._warn_of_unmatched_tables()

    def _warn_of_unmatched_tables(self) -> None:
        tables = unmatched_tables(self.planner)
        for table in tables:
            if table.name not in self._tables_warned_of:
                self._log.unmatched_table(table)
        self._tables_warned_of = {table.name for table in tables}

    async def send(self, exchange: Exchange) -> Reply:
        watcher, name, headers = self._watcher, exchange.model_name, exchange.request.headers
        planner = watcher.planner_if_ready(name) or await self._prepare(exchange, name)
        decision = self._decide(exchange, name, planner)
        if decision.budget is not None:
            await watcher.prepare_budget(name, headers)
            if watcher.planner is not planner:
                decision = self._decide(exchange, name, watcher.planner)
        del decision  # it may hold a repaired copy of the messages, and the reply is minutes away
        reply = await exchange.send(self._upstream)
        assert exchange.decision is not None
        watcher.note_reply(name, reply.status, had_budget=exchange.decision.budget is not None)
        # With a key that the engine refuses, nothing could be asked about the model either.
        if reply.status not in KEY_REFUSALS:
            self._warn_of_gaps(exchange.decision, name, exchange.route_label)
        return reply

    def _warn_of_gaps(self, decision: Decision, name: str, route: str) -> None:
        if decision.is_for_unknown_model:
            only_base = self.planner.engine.only_base
            self._log.unknown_model(only_base.name if only_base else name)
        if decision.reason is Reason.CANNOT_CAP:
            self._log.cannot_cap(decision.model, route)
        elif not decision.is_enforced:
            self._log.budget_not_enforced(decision.model, route)

    async def _prepare(self, exchange: Exchange, name: str) -> LocalPlanner:
        try:
            await self._watcher.prepare(name, exchange.request.headers, exchange.caller)
        except Failure:
            exchange.decide(self.planner)  # a 400 is still a 400, and the 502 gets its header
            raise
        return self.planner

    def _decide(self, exchange: Exchange, name: str, planner: LocalPlanner) -> Decision:
        """Raises Failure, rather than let a request past a limit that can soon be applied."""
        decision = exchange.decide(planner)
        if decision.is_for_unknown_model and exchange.route and exchange.route.generates:
            # Until the models are listed, any model's table may turn out to be this one's.
            planner, is_listed = exchange.caller.planner(planner), bool(planner.engine.served)
            is_bound = planner.policy(None, name).binds if is_listed else planner.policies.bind
            if is_bound and self._watcher.expects_to_learn(name, exchange.request.headers):
                exchange.decision = Decision(Reason.UNKNOWN_MODEL, asked=decision.asked)
                raise Failure(Outcome.MODELS_UNKNOWN, _STILL_LEARNING)
        return decision

    async def list_models(self, exchange: Exchange) -> Reply:
        exchange.route_label = "models"
        await self._watcher.prepare(None, exchange.request.headers)
        planner = exchange.caller.planner(self.planner)
        variant = listing.as_variant(exchange.path.removeprefix(MODELS + "/"), planner)
        headers = end_to_end(exchange.request.headers)
        for name in ("Accept-Encoding", "Content-Length"):
            headers.popall(name, None)
        target = self.base.upstream_path(MODELS) if variant else exchange.target
        reply = await self._upstream.send("GET", target, headers)
        content = await reply.peek(LONGEST_REPLY) if reply.status == 200 else None
        listed, with_variants = parse_object(content or b""), bool(exchange.settings.list_variants)
        if listed and (body := listing.annotated(listed, planner, with_variants, variant)):
            reply.replace_body(body)
        return reply

    def note_failure(self, failure: Failure) -> None:
        self._watcher.note_failure(failure)

    async def status(self) -> UpstreamStatus:
        # Each look-up is a few lines in the engine's log, so the page does not cause many.
        await self._watcher.check_health(max_age=RENEW_AFTER)
        await self._watcher.check_models()
        contact = self._watcher.snapshot.contact
        return UpstreamStatus(contact.health, contact.problem, contact.keys.is_needed)

    def model_status(self, name: str) -> ModelStatus:
        watcher, snapshot = self._watcher, self._watcher.snapshot
        if (question := watcher.model_question(name)) is None:
            key = self.planner.model_key(name)
            is_unloaded = key is not None and not self.planner.engine.is_running(key.instance)
            return ModelStatus(Learning.NOT_LOADED if is_unloaded else Learning.NEVER)
        if question not in snapshot.inquiries:
            return ModelStatus(Learning.NOT_ASKED)
        result = snapshot.result_of(question)
        if result is None and snapshot.needs_key(question):
            return ModelStatus(Learning.NEEDS_KEY)
        remarks = result.remarks if isinstance(result, ProbeResult) else ()
        is_asking = result is None or watcher.expects_to_learn(name, {})
        return ModelStatus(Learning.ASKING if is_asking else Learning.ASKED, remarks)

    async def problem(self) -> str | None:
        await self._watcher.check_health(max_age=SHORTEST_PAUSE)
        contact = self._watcher.snapshot.contact
        if contact.health is Health.CHECKING:
            return "The engine has not answered yet."
        if contact.health is Health.NO_MODELS and self.planner.engine.kind is None:
            return None  # some gateways serve requests and have no model list
        return contact.problem


class _Observer:
    """Tells the log and the metrics what the watcher finds."""

    def __init__(self, log: Log, metrics: Metrics, on_new_models: Callable[[], None]) -> None:
        self._log, self._metrics, self._on_new_models = log, metrics, on_new_models

    def knowledge_changed(self, before: Snapshot, after: Snapshot) -> None:
        if after.engine is not None and after.engine.served and after.engine != before.engine:
            self._log.engine(after.engine)
            self._on_new_models()
        contact = after.contact
        if contact.health is Health.NO_MODELS and before.contact.health is not Health.NO_MODELS:
            self._log.event("warning", contact.problem or "")
        for question in after.inquiries:
            refused = after.budget_support(question).refused_fields
            if refused and refused != before.budget_support(question).refused_fields:
                self._log.budgets_refused(refused)

    def probed(self, report: ProbeReport) -> None:
        self._metrics.record_learning(report)
        self._log.learning(report)

    def crash(self, error: BaseException) -> None:
        self._log.crash(error)
