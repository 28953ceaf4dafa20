"""The server's Prometheus metrics: cells and tool calls, the pool, and HTTP replies."""

import functools

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fumehood_sandbox.runtime.pool import Pool

_DENIALS = ("denied", "rate_limited")
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0, 300.0)


class ServerMetrics:
    """Counts the calls that pass the gates of this server's sessions."""

    def __init__(self, pool: Pool) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        labels = ["tool", "origin", "outcome"]
        self._calls = Counter("fumehood_calls", "Cells and tool calls.", labels, registry=registry)
        self._durations = Histogram(
            "fumehood_call_duration_seconds",
            "How long they took.",
            labels,
            buckets=_BUCKETS,
            registry=registry,
        )
        self._failures, self._denials, self._cache_hits, self._retries = (
            Counter(f"fumehood_{name}", meaning, ["tool"], registry=registry)
            for name, meaning in [
                ("failures", "Calls that neither succeeded, nor were denied or cancelled."),
                ("denials", "Calls that the policy or a person refused."),
                ("cache_hits", "Calls answered from the cache."),
                ("retries", "Further tries of idempotent tools."),
            ]
        )
        self.replies = Counter("fumehood_http_replies", "Replies, by status.", ["status"], registry=registry)
        sandboxes = Gauge("fumehood_pool", "Sandboxes, and callers waiting.", ["state"], registry=registry)
        for state in pool.counts():
            sandboxes.labels(state).set_function(functools.partial(lambda key: pool.counts()[key], state))
        self.stored = Gauge(
            "fumehood_sandboxes", "The sandboxes of HTTP and MCP.", ["state"], registry=registry
        )
        self.snapshots = Gauge("fumehood_snapshots", "The callers' snapshots.", registry=registry)
        self.sleep_failures = Counter(
            "fumehood_sleep_failures",
            "Sandboxes that could not be saved, or did not wake with their variables.",
            ["step"],
            registry=registry,
        )
        for step in ("save", "wake"):
            self.sleep_failures.labels(step)

    def count(
        self, tool: str, origin: str, outcome: str, seconds: float, *, cached: bool = False, retries: int = 0
    ) -> None:
        """Count a cell or a call that has ended."""
        self._calls.labels(tool, origin, outcome).inc()
        self._durations.labels(tool, origin, outcome).observe(seconds)
        self._failures.labels(tool).inc(outcome not in ("ok", "cancelled", *_DENIALS))
        self._denials.labels(tool).inc(outcome in _DENIALS)
        self._cache_hits.labels(tool).inc(cached)
        self._retries.labels(tool).inc(retries)


class MetricsMiddleware:
    """Counts the HTTP replies by status."""

    def __init__(self, app: ASGIApp, *, metrics: ServerMetrics) -> None:
        self._app, self._replies = app, metrics.replies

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
