"""Prometheus metrics, and the middleware that times requests."""

from collections.abc import Collection, Iterator
from functools import cache
from time import perf_counter

from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ensue.server.service import Service

_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class _Facts(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        service = self._service
        yield CounterMetricFamily("ensue_events_accepted", "New events posted to this process.", service.accepted)
        yield CounterMetricFamily("ensue_model_loads", "Model files loaded.", service.loads)
        yield CounterMetricFamily("ensue_model_load_failures", "Model files refused.", service.failed_loads)
        yield GaugeMetricFamily("ensue_live_events", "Events that the model file lacks.", service.edition.live_events)
        yield GaugeMetricFamily("ensue_degraded", "1 while /health names a problem.", bool(service.problems))


def registry_of(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_Facts(service))
    ProcessCollector(registry=registry)
    return registry


class Timed:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry, paths: Collection[str]) -> None:
        labels = "method", "path", "status"
        seconds = Histogram("ensue_request_seconds", "Time to answer.", labels, registry=registry, buckets=_BUCKETS)
        self._app, self._paths, self._series = app, paths, cache(seconds.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            # Callers choose the method and path, and must not be able to make a series for each.
            known = scope["path"] in self._paths and scope["method"] in ("GET", "POST")
            method, path = (scope["method"], scope["path"]) if known else ("other", "other")
            self._series(method, path, status).observe(perf_counter() - start)
