"""Prometheus metrics. No label holds a caller's text, so no caller can add a series."""

from collections import Counter
from collections.abc import Callable, Iterator
from operator import attrgetter
from time import perf_counter
from typing import NamedTuple

import prometheus_client as prometheus
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from sidecar.engine.lookup import KEY_REFUSALS
from sidecar.engine.watcher import ProbeReport
from sidecar.errors import printable
from sidecar.outcomes import Outcome
from sidecar.proxy.exchange import Exchange
from sidecar.proxy.series import PlainCounter, PlainHistogram
from sidecar.proxy.tallies import RequestKind, Tallies

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# The engine refused the key, was down, or was still being asked, so its model may well be known.
_COULD_NOT_ASK = (*KEY_REFUSALS, 502, 503)

_FIRST_BYTE_BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_REPLY_BUCKETS = (0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 60, 120, 300, 600, 1200)
_REWRITE_BUCKETS = (0.00005, 0.0001, 0.00025, 0.001, 0.005, 0.025, 0.1, 1)


class _TalliedCounter(NamedTuple):
    # A field of `Tally`.
    name: str
    meaning: str
    labels: tuple[str, ...] = ("model", "tier", "caller")
    # A series appears once it is above zero, or else once this other field is.
    appears_with: str | None = None


_TALLIED_COUNTERS = (
    _TalliedCounter("requests", "Requests that render a template", RequestKind._fields),
    _TalliedCounter(
        "reasoning_tokens",
        "Thinking tokens, as replies report them",
        appears_with="replies_with_reasoning_count",
    ),
    _TalliedCounter(
        "output_tokens", "Output tokens, with those of thinking", appears_with="replies_with_usage"
    ),
    _TalliedCounter("replies_without_usage", "Replies that report no token counts"),
    _TalliedCounter(
        "replies_without_reasoning_count", "Replies that count their output but not their thinking"
    ),
    _TalliedCounter("unanswered_replies", "Replies that hit the limit mid-thought"),
    _TalliedCounter("budget_overruns", "Thoughts that were longer than their budget"),
)


class _TallyCollector(Collector):
    def __init__(self, tallies: Tallies) -> None:
        self._tallies = tallies

    def collect(self) -> Iterator[CounterMetricFamily]:
        # A model may go by the engine's name for it, which can hold anything.
        rows = [(kind._replace(model=printable(kind.model)), it) for kind, it in self._tallies]
        for name, meaning, labels, appears_with in _TALLIED_COUNTERS:
            sums: Counter[tuple[str, ...]] = Counter()
            labels_of = attrgetter(*labels)
            for kind, tally in rows:
                if getattr(tally, appears_with or name):
                    sums[labels_of(kind)] += getattr(tally, name)
            family = CounterMetricFamily(f"sidecar_{name}", meaning, labels=labels)
            for values, total in sums.items():
                family.add_metric(values, total)
            yield family


class Metrics:
    def __init__(self, open_requests: Callable[[], int], open_streams: Callable[[], int]) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self.tallies = Tallies()
        registry.register(_TallyCollector(self.tallies))

        def counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(f"sidecar_{name}", meaning, labels, registry=registry)

        def gauge(name: str, meaning: str, read: Callable[[], int]) -> None:
            prometheus.Gauge(f"sidecar_{name}", meaning, registry=registry).set_function(read)

        self._replies = PlainCounter("sidecar_replies", "All replies", ("route", "status"))
        registry.register(self._replies)
        self._unknown = counter("unknown_model_requests", "Requests for a model that is not known")
        errors = counter("upstream_errors", "Failed or cut exchanges", "kind")
        self._runs = counter("learning_runs", "Times that the engine was asked", "result")
        self._renders = counter("learning_renders", "Prompts that it was asked to render")
        self.reloads = counter("reloads", "Reloads of the settings", "result")
        self._upstream_errors = {
            outcome: errors.labels(outcome.removeprefix("upstream_"))
            for outcome in Outcome
            if outcome.blames_upstream
        }
        gauge("open_requests", "Requests under way", open_requests)
        gauge("open_streams", "Replies being streamed", open_streams)
        self._first_byte = PlainHistogram(
            "sidecar_time_to_first_byte_seconds",
            "From a request's arrival to the first byte of the upstream's reply body",
            ("route",),
            _FIRST_BYTE_BUCKETS,
        )
        self._reply_seconds = PlainHistogram(
            "sidecar_reply_seconds",
            "From a request's arrival to the end of a generated reply",
            ("model", "tier"),
            _REPLY_BUCKETS,
        )
        self._rewrite = PlainHistogram(
            "sidecar_rewrite_seconds",
            "Time spent parsing and rewriting a request body",
            (),
            _REWRITE_BUCKETS,
        )
        for histogram in (self._first_byte, self._reply_seconds, self._rewrite):
            registry.register(histogram)

    def count_dropped_lines(self, dropped: Callable[[], int]) -> None:
        class Dropped(Collector):
            def collect(self) -> list[CounterMetricFamily]:
                meaning = "Log lines lost because standard error did not take them"
                return [CounterMetricFamily("sidecar_log_lines_dropped", meaning, dropped())]

        self._registry.register(Dropped())

    def record(self, exchange: Exchange) -> None:
        route, decision, outcome = exchange.route_label, exchange.decision, exchange.outcome
        status = exchange.status
        self._replies.counts[route, status] += 1
        if decision is not None:
            words = decision.words
            tally = self.tallies.of(exchange, words, status)
            tally.requests += 1
            if decision.is_for_unknown_model and status not in _COULD_NOT_ASK:
                self._unknown.inc()
            if exchange.usage is not None:
                tally.add_reply(exchange.usage, decision.budget)
                seconds = perf_counter() - exchange.started
                self._reply_seconds.observe(seconds, (words.model, words.tier))
        if outcome.blames_upstream:
            self._upstream_errors[outcome].inc()
        if exchange.first_byte_seconds is not None:
            self._first_byte.observe(exchange.first_byte_seconds, (route,))
        if exchange.rewrite_seconds:
            self._rewrite.observe(exchange.rewrite_seconds)

    def record_learning(self, report: ProbeReport) -> None:
        identity = report.result.identity
        self._runs.labels(identity.basis if identity else "unknown").inc()
        self._renders.inc(report.renders)

    def exposition(self) -> bytes:
        return prometheus.generate_latest(self._registry)
