"""The gate's counts, the pool's, and the replies', for Prometheus."""

import collections
import itertools
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fumehood.session.pool import SandboxPool
from fumehood.tools.gate import metrics

_DENIALS = ("denied", "rate_limited")


def new_registry(pool: SandboxPool) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Counts(pool))
    ProcessCollector(registry=registry)
    return registry


class CountReplies:
    def __init__(self, app: ASGIApp, *, registry: CollectorRegistry) -> None:
        self._app = app
        self._replies = Counter("fumehood_http_replies", "Replies, by status.", ["status"], registry=registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def counting(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._replies.labels(message["status"]).inc()
            await send(message)

        try:
            await self._app(scope, receive, counting)
        except Exception:
            self._replies.labels(500).inc()
            raise


class _Counts(Collector):
    def __init__(self, pool: SandboxPool) -> None:
        self._pool = pool

    def collect(self) -> Iterator[Metric]:
        series = metrics.snapshot()
        names = metrics.Labels._fields
        calls = CounterMetricFamily("fumehood_calls", "Cells and tool calls.", labels=names)
        durations = HistogramMetricFamily(
            "fumehood_call_duration_seconds", "How long they took.", labels=names
        )
        for labels, each in series.items():
            calls.add_metric(labels, each.calls)
            buckets = zip(
                map(floatToGoString, metrics.BUCKETS), itertools.accumulate(each.buckets), strict=True
            )
            durations.add_metric(labels, list(buckets), each.seconds)
        yield from (calls, durations)
        yield from _by_tool(series)
        sandboxes = GaugeMetricFamily("fumehood_pool", "Sandboxes, and callers waiting.", labels=["state"])
        for state, count in self._pool.counts().items():
            sandboxes.add_metric([state], count)
        yield sandboxes


def _by_tool(series: dict[metrics.Labels, metrics.Series]) -> Iterator[Metric]:
    meanings = {
        "failures": "Calls that neither succeeded, nor were denied or cancelled.",
        "denials": "Calls that the policy or a person refused.",
        "cache_hits": "Calls answered from the cache.",
        "retries": "Further tries of idempotent tools.",
    }
    sums: dict[str, collections.Counter[str]] = {name: collections.Counter() for name in meanings}
    for (tool, _, outcome), each in series.items():
        sums["failures"][tool] += each.calls * (outcome not in ("ok", "cancelled", *_DENIALS))
        sums["denials"][tool] += each.calls * (outcome in _DENIALS)
        sums["cache_hits"][tool] += each.cached
        sums["retries"][tool] += each.retries
    for name, meaning in meanings.items():
        family = CounterMetricFamily(f"fumehood_{name}", meaning, labels=["tool"])
        for tool, count in sums[name].items():
            family.add_metric([tool], count)
        yield family
