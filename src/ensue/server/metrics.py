"""Prometheus metrics, and the middleware that times requests."""

import asyncio
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache

from prometheus_client import CollectorRegistry, Histogram, Metric, ProcessCollector, generate_latest, write_to_textfile
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ensue.server.service import Service
from ensue.server.workers import Worker
from ensue.workflows.outcomes import MAIN

_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_SHARING_SECONDS = 1


class _ServiceMetrics(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        service = self._service
        live_events = service.versions[MAIN].live_events
        dropped = service.list_log.dropped if service.list_log else 0
        yield CounterMetricFamily("ensue_events_accepted", "New events posted to this process.", service.accepted)
        yield CounterMetricFamily("ensue_model_loads", "Model files loaded.", service.loads)
        yield CounterMetricFamily("ensue_model_load_failures", "Model files refused.", service.failed_loads)
        yield CounterMetricFamily("ensue_lists_dropped", "Served lists that --log-lists did not store.", dropped)
        yield GaugeMetricFamily("ensue_live_events", "Events that the model file lacks.", live_events)
        yield GaugeMetricFamily("ensue_degraded", "1 while /health names a problem.", bool(service.problems))

        ages = GaugeMetricFamily(
            "ensue_model_age_seconds", "Time since the model file was written.", labels=["variant"]
        )
        for name, version in service.versions.items():
            ages.add_metric([name], time.time() - version.written)
        yield ages

        meaning = "Of the last 1,000 ids in requests and events, the share that the model file lacks."
        unknown = GaugeMetricFamily("ensue_unknown_id_share", meaning, labels=["side"])
        for side, share in service.unknown_ids.shares().items():
            unknown.add_metric([side], share)
        yield unknown


class Metrics(Collector):
    """A scrape reaches any one worker, so each leaves its own metrics in a file, and any of them reports all."""

    def __init__(self, service: Service) -> None:
        self._worker: Worker = service.worker
        self.registry = CollectorRegistry()
        self.registry.register(_ServiceMetrics(service))
        ProcessCollector(registry=self.registry)

    def text(self) -> bytes:
        if self._worker.folder is None:
            return generate_latest(self.registry)
        self._share()
        return generate_latest(self)

    def collect(self) -> Iterator[Metric]:
        """Every worker's metrics, with its number as a label."""
        merged: dict[str, Metric] = {}
        for path in sorted(self._worker.folder.glob("*.prom")) if self._worker.folder else ():
            for family in text_string_to_metric_families(path.read_text()):
                whole = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                for sample in family.samples:
                    whole.add_sample(sample.name, sample.labels | {"worker": path.stem}, sample.value)
        yield from merged.values()

    async def keep_sharing(self) -> None:
        while self._worker.folder is not None:
            with suppress(OSError):  # a full disk leaves the earlier figures in place
                self._share()
            await asyncio.sleep(_SHARING_SECONDS)

    def _share(self) -> None:
        write_to_textfile(f"{self._worker.folder}/{self._worker.number}.prom", self.registry)


class Timed:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry, paths: Collection[str]) -> None:
        labels = "method", "path", "status"
        seconds = Histogram("ensue_request_seconds", "Time to answer.", labels, registry=registry, buckets=_BUCKETS)
        self._app, self._paths, self._series = app, paths, cache(seconds.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status = time.perf_counter(), 500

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
            self._series(method, path, status).observe(time.perf_counter() - start)
