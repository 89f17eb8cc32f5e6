"""Prometheus metrics. Each replica counts its own, and whichever is scraped gathers them all."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector, generate_latest

PREFIX = "boldcast_serve"
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

Snapshot = tuple[str, list[Metric]]  # a replica's name and metrics


class ReplicaMetrics:
    """The metrics that every replica has. A subclass adds its own in its constructor."""

    def __init__(self, replica: str) -> None:
        self.replica, self.registry = replica, CollectorRegistry()
        ProcessCollector(PREFIX, registry=self.registry)
        self.batch_size = self.histogram("batch_size", "Requests that were worked on together", (1, 2, 4, 8, 16, 32))

    def counter(self, name: str, meaning: str, *labels: str) -> Counter:
        """Add a counter to this replica's metrics, and return it."""
        return Counter(name, meaning, labels, PREFIX, registry=self.registry)

    def gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        """Add a gauge to this replica's metrics, and return it."""
        return Gauge(name, meaning, labels, PREFIX, registry=self.registry)

    def histogram(self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
        """Add a histogram to this replica's metrics, and return it."""
        return Histogram(name, meaning, labels, PREFIX, registry=self.registry, buckets=buckets)

    def snapshot(self) -> Snapshot:
        """Return the replica's name and the current values of its metrics."""
        return self.replica, list(self.registry.collect())


class ApiMetrics(ReplicaMetrics):
    """The metrics of an API replica."""

    def __init__(self, replica: str) -> None:
        super().__init__(replica)
        self.requests = self.counter("requests", "Requests answered", "endpoint", "model", "status")
        self.errors = self.counter("errors", "Requests answered with a status of 400 or more", "status")
        self.latency = self.histogram("request_seconds", "Time to answer a request", SECONDS, "endpoint", "model")
        self.queue_depth = self.gauge("queue_depth", "Predictions that are admitted and not yet answered")
        self.loaded = self.gauge("loaded_versions", "1 for each model version in memory", "model", "version")
        self.loads = self.counter("model_loads", "Model versions read into memory")
        for status in (422, 500, 503):  # Prometheus sees no rise in a series that begins with its first error
            self.errors.labels(status)


class ExtractorMetrics(ReplicaMetrics):
    """The metrics of an extractor replica."""

    def __init__(self, replica: str) -> None:
        super().__init__(replica)
        self.queue_depth = self.gauge("extraction_queue_depth", "Uploads that wait for or are in extraction")
        self.loaded = self.gauge("loaded_networks", "Pretrained models in memory")
        self.seconds = self.counter("stimulus_seconds", "Seconds of uploaded stimuli that were extracted")


class CombinedMetrics:
    """Several replicas' metrics, told apart by a `replica` label."""

    def __init__(self, snapshots: Iterable[Snapshot]) -> None:
        self.families: dict[str, Metric] = {}
        for replica, metrics in snapshots:
            for metric in metrics:
                family = self.families.setdefault(metric.name, Metric(metric.name, metric.documentation, metric.type))
                for sample in metric.samples:
                    if not sample.name.endswith("_created"):
                        family.add_sample(sample.name, sample.labels | {"replica": replica}, sample.value)

    def collect(self) -> Iterable[Metric]:
        """Return the metric families, as Prometheus asks of a collector."""
        return self.families.values()

    def text(self) -> bytes:
        """Return the metrics in Prometheus's text format."""
        return generate_latest(self)
