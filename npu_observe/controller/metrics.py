"""Answers a scrape of the controller, from memory."""

import gzip
from collections.abc import Sequence

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.openmetrics.exposition import generate_latest as generate_openmetrics

from npu_observe import __version__
from npu_observe.controller.caches import ClusterCaches
from npu_observe.controller.election import LeaderElection
from npu_observe.controller.leader import LeaderClient, Reconciler
from npu_observe.metrics.exposition import Family, Form, MetricWriter

BUILD = Family("npu_controller_build_info", "Always 1. Names the version of the controller.")
LEADER = Family("npu_controller_leader", "1 if this process holds the Lease.")
CURRENT = Family("npu_controller_cache_current", "1 if the cache follows the API server now.")
OBJECTS = Family("npu_controller_cached_objects", "Objects in the cache.")
WRITES = Family("npu_controller_writes_total", "Writes to the API server, other than Events and the Lease.")
ERRORS = Family("npu_controller_reconcile_errors_total", "Steps that failed and will be tried again.")


class ControllerMetrics:
    """Only the leader exports the series about the cluster, so that a sum counts each group once."""

    def __init__(
        self,
        caches: ClusterCaches,
        election: LeaderElection,
        client: LeaderClient,
        reconcilers: Sequence[Reconciler],
    ) -> None:
        self._caches = caches
        self._election = election
        self._client = client
        self._reconcilers = reconcilers
        self._process = CollectorRegistry()
        ProcessCollector(registry=self._process)

    def scrape(self, form: Form) -> bytes:
        writer, is_leader = MetricWriter(None), self._election.is_leader
        writer.add(BUILD, 1, version=__version__)
        writer.add(LEADER, is_leader)
        for name, informer in self._caches.informers.items():
            writer.add(CURRENT, informer.current, cache=name)
            writer.add(OBJECTS, len(informer.cache) if informer.current else None, cache=name)
        for result, count in self._client.writes.items():
            writer.add(WRITES, count, result=result)
        for each in self._reconcilers:
            writer.add(ERRORS, each.errors, reconciler=each.name)
            if is_leader and not self._caches.not_current:
                each.write_metrics(writer)
        # OpenMetrics ends with a mark, which the library's part brings.
        generate = generate_openmetrics if form.openmetrics else generate_latest
        page: bytes = writer.encode(form.openmetrics) + generate(self._process)
        return gzip.compress(page, 1) if form.gzipped else page
