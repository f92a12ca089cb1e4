"""Makes the registry of a daemon's metrics."""

import prometheus_client as prometheus
from prometheus_client.registry import Collector


def new_registry(*collectors: Collector) -> prometheus.CollectorRegistry:
    prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
    registry = prometheus.CollectorRegistry()
    prometheus.ProcessCollector(registry=registry)
    for each in collectors:
        registry.register(each)
    return registry
